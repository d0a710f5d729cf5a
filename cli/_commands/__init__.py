"""One module for each command. Only the one that is asked for is imported.

Each has a docstring, which is its help, `EXAMPLES`, `configure(parser)` and
`run(arguments, registry) -> status`.
"""
