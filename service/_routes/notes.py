"""Notes on a request itself. An unknown parameter is not refused, since clients may send extras."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request

from ...checkpoint import Incomplete
from ...checkpoint._support.names import near_names, suggestion
from ...checkpoint._support.notes import Caveat

_MAX_NAMED = 8
_MAX_NAME_LENGTH = 64


async def _request_notes(request: Request) -> list[str]:
    """Return a caveat for each query parameter that the route does not take."""
    known = _parameters(request.scope["route"].dependant)
    unknown = [name for name in request.query_params if name not in known][:_MAX_NAMED]
    return [
        Caveat(
            f"The unknown parameter {name!r} was ignored.{suggestion(near_names(name, known, 1))}"
        )
        for name in (name[:_MAX_NAME_LENGTH] for name in unknown)
    ]


def _parameters(dependant: Any) -> list[str]:
    nested = [name for each in dependant.dependencies for name in _parameters(each)]
    return [field.alias for field in dependant.query_params] + nested


RequestNotes = Annotated[list[str], Depends(_request_notes)]


async def _strictness(
    notes: RequestNotes,
    strict: Annotated[bool, Query(description="Answer 422 if anything went unexamined.")] = False,
) -> bool:
    if strict and notes:
        raise Incomplete(notes)
    return strict


Strict = Annotated[bool, Depends(_strictness)]
