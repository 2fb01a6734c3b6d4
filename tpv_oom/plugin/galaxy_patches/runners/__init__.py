"""What we change in Galaxy's runners: `every_runner` for all, and a module for each that knows more of a kill."""
