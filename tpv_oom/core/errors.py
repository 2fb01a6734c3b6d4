"""The error that an admin can mend."""


class InputError(Exception):
    """Bad input. The message, a line or two, names the file, the place and the fix."""
