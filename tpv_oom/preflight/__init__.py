"""Check a site's configs. A server imports only `checks`; the simulator is for the commands."""
