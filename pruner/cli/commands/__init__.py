"""One module for each subcommand in `cli.COMMANDS`.

A module's docstring is its help text. It defines `EXAMPLE`, `add_arguments(parser)` and
`run_command(options)`, which returns the exit status.
"""
