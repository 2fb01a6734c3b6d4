"""Find mistakes in resubmit rules, without running any of a site's own code. `review` runs all the checks."""
