"""The admin's commands, which run beside Galaxy. The plugin imports none of this."""
