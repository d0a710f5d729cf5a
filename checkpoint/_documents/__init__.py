"""The results that the library returns, the command line prints and the service sends.

Each is described once, and both its JSON and its OpenAPI schema come from that description. What
an operation returns is a dataclass. The rest are `TypedDict`s, which `ls` can afford to import,
and a string in a field's `Annotated` is its description in the schema.
"""
