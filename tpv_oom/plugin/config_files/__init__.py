"""Read the admin's YAML files, within limits and with the line of each value. Nothing here needs Galaxy."""
