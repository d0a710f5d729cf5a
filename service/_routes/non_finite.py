"""The route that says where a variable's NaN and Inf are, so that none need be searched by hand."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...checkpoint._engine.indexing import parse_slice
from ...checkpoint._operations.stats.locate import NonFinitePage, Sought, locate_non_finite
from .._state.open_checkpoints import OpenCheckpoint
from .._state.service import InjectedService, note_version
from . import operations
from .notes import RequestNotes, Strict
from .operations import _respond, _Stream
from .parameters import API, Name, Slice, Wanted

router = APIRouter(prefix=API, tags=["Values"], responses=operations.router.responses)


@router.get("/non-finite", response_model=NonFinitePage)
async def non_finite(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    name: Name,
    slice: Slice = "",
    kind: Annotated[Sought, Query(description="`inf` is either sign.")] = "any",
    start: Annotated[int, Query(ge=0, description="An earlier reply's `next_start`.")] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000, description="How many to find.")] = 100,
    stream: _Stream = False,
) -> Response:
    """The indexes of a variable's NaN and Inf, in order. Reading stops once there are enough."""
    index = parse_slice(slice)

    async def open_it() -> list[OpenCheckpoint]:
        opened = await service.open(wanted)
        note_version(request.scope, opened)
        service.checkpoints.will_read(opened, filter(None, [opened.checkpoint.get(name)]))
        return [opened]

    operation = partial(
        locate_non_finite,
        name=name,
        index=index,
        sought=kind,
        start=start,
        limit=limit,
        strict=strict,
    )
    return await _respond(request.scope, service, notes, stream, [wanted], operation, open_it)
