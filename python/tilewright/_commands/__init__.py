"""The subcommands of `tilewright`, which `_cli` lists.

Each is a module whose docstring is its line of help, and which has two functions:
`configure(parser)` declares its arguments, and `execute(parser, given)` returns its exit status.
"""
