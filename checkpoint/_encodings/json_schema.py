"""Checks the structure of untrusted JSON, so that its reader can then index it freely.

A schema is written like the document that it describes:

    int, str, dict   a value of exactly that type       object    any value
    "C", None        that very value                    (a, b)    either of two schemas
    [item]           a list of such items               {"k": a}  an object; "k?" may be absent
"""

from typing import Any

from .._support.errors import CorruptCheckpoint


def check_json(value: Any, schema: object, what: str, name: str = "its JSON") -> None:
    """Raise unless `value` fits `schema`. `what` names the file, and `name` the value in it."""
    for option in schema if type(schema) is tuple else (schema,):
        if type(value) is type(option) is dict:
            for spelled, inner in option.items():
                if (key := spelled.removesuffix("?")) in value:
                    check_json(value[key], inner, what, key)
                elif key == spelled:
                    raise CorruptCheckpoint(f"{what}: {name} lacks the key {key!r}.")
            return
        if type(value) is type(option) is list:
            for item in value:
                check_json(item, option[0], what, name)
            return
        if option in (object, type(value), value):
            return
    raise CorruptCheckpoint(f"{what}: {name} holds the unexpected value {repr(value)[:100]}.")
