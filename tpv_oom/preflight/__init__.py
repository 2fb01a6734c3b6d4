"""Read a site's configs, check them and simulate them, without a server."""
