"""One module a subcommand, with `HELP`, `add_arguments(parser)` and `run(args) -> int`.

`crossrig --help` imports them all, so they import NumPy and gRPC only inside `run`.
"""
