"""One module per `tpv-oom` command, each with `add_arguments(parser)` and `run(args)`."""
