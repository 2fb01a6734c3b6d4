"""What tpv-oom does inside a Galaxy server.

`failure` has the way of a failure from top to bottom, and `pickup` the way of its retry. Both move a job through
`phases`, and reach Galaxy only through `host`, which `runner` installs.
"""
