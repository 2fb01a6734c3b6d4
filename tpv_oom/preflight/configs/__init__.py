"""Read job configs and TPV files as Galaxy and TPV read them, and remember the line of every value."""
