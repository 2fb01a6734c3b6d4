"""What we put in place of methods of Galaxy's runners: `every_runner` for all, and a file for each that needs more."""
