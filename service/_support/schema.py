"""Derives the OpenAPI schema of a document from the `TypedDict` that describes it."""

from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel, ConfigDict, Field, create_model

from ...checkpoint._documents.table import Table


class Document(BaseModel):
    # The schema allows other fields, since a later version may add some.
    model_config = ConfigDict(extra="allow")


@cache
def model_of(kind: type) -> type[BaseModel]:
    """Build the model that documents a `TypedDict`. Replies are not passed through it.

    Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions, and importing
    that would slow `ckptlens ls` by a fifth.
    """
    hints = get_type_hints(kind, include_extras=True)
    fields: dict[str, Any] = {name: (_for_pydantic(hint), ...) for name, hint in hints.items()}
    return create_model(kind.__name__, __base__=Document, __doc__=kind.__doc__, **fields)


def _for_pydantic(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[_for_pydantic(arguments[0]), Field(description=arguments[1])]
    if origin in (list, Table):
        return list[_for_pydantic(arguments[0])]  # type: ignore[misc]
    if type(None) in arguments and is_typeddict(arguments[0]):
        return model_of(arguments[0]) | None
    return model_of(hint) if is_typeddict(hint) else hint
