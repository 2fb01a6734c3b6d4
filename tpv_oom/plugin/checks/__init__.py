"""Find mistakes in a site's configs, without running any of its code. `review` runs all the checks."""
