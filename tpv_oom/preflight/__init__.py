"""Check a site's configs. A server uses `configs` and `checks`; only the commands use `simulation`."""
