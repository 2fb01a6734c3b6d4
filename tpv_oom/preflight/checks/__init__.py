"""Find mistakes in resubmit rules, without running any of a site's own code.

`review` runs the checks: `layout` for where things are written, `one_rule` for each rule alone, `ladders` for the
rules that each tool ends up with, and `handler_setup` for the handler and the runners.
"""
