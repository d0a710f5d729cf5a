"""The routes that read whole checkpoints. Their jobs are limited, and end with their clients."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, Query, Request, Response
from starlette.types import Scope

from ... import checkpoint
from ...checkpoint._documents.diff import DiffResult
from ...checkpoint._documents.results import Result
from ...checkpoint._documents.scan import ScanResult
from ...checkpoint._documents.stats import StatsResult
from ...checkpoint._documents.verify import VerifyResult
from ...checkpoint._opening.request import OpenRequest, viewings_to_compare
from ...checkpoint._operations.diff.groups import Order
from ...checkpoint._operations.stats.stats import stats_in_columns
from .._state.open_checkpoints import OpenCheckpoint
from .._state.service import InjectedService, Service, mount_of, note_version
from .._state.threads import JobProgress
from .._support.replies import Reply, encode_json, header, preferred
from .notes import RequestNotes, Strict
from .parameters import API, UNCHANGED, Exclude, Include, Slice, Texts, Uri, View, Wanted
from .streams import NDJSON, ProgressLines

Body = TypeVar("Body", bytes, Reply)
"""What a job leaves its JSON as. A `Reply` is made on the job's thread, since it compresses."""

router = APIRouter(
    prefix=API,
    tags=["Operations"],
    responses={200: {"content": {NDJSON: {"schema": {"type": "string"}}}}},
)

_LIGHT_ELEMENTS = 1 << 20

_Stream = Annotated[bool, Query(description="Send NDJSON: progress lines, then the result.")]
_Finite = Annotated[bool, Query(description="Also look for NaN and infinities.")]
_AllowMasks = Annotated[bool, Query(description="Do not blame what looks like a mask.")]
_Tolerance = Annotated[float, Query(ge=0, allow_inf_nan=False)]


@router.get("/stats", response_model=StatsResult, responses=UNCHANGED)
async def stats(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    name: Annotated[tuple[str, ...], Query(description="Exact names. Default: all.")] = (),
    include: Include = (),
    exclude: Exclude = (),
    slice: Slice = "",
    histogram: bool = False,
    bins: Annotated[int, Query(ge=1, le=1000)] = 20,
    whole_bins: Annotated[bool, Query(description="For integers: edges on integers.")] = False,
    finite: Annotated[bool, Query(description="Name those with NaN or Inf.")] = False,
    allow_masks: _AllowMasks = False,
    stream: _Stream = False,
) -> Response:
    """min, max, mean, std, L2 norm and counts of NaN, infinities and zeros."""
    scope = request.scope

    async def run(
        opened: OpenCheckpoint, progress: JobProgress, finish: Callable[[bytes], Body]
    ) -> Body:
        def work() -> Body:
            result = stats_in_columns(
                opened.checkpoint,
                names=name,
                include=include,
                exclude=exclude,
                slice=slice,
                histogram=histogram,
                bins=bins,
                whole_bins=whole_bins,
                finite=finite,
                allow_masks=allow_masks,
                progress=progress,
                strict=strict,
            )
            return finish(encode_json(result._with_notes(notes)._lazy_json()))

        named = list(filter(None, map(opened.checkpoint.get, name)))
        service.checkpoints.will_read(opened, named or None)
        if name and sum(variable.size for variable in named) <= _LIGHT_ELEMENTS:
            return await service.pool(opened.request).run(work)
        return await service.run_job(scope, mount_of(opened.request), work)

    async def whole(opened: OpenCheckpoint, tag: str) -> Reply:
        reply = await run(opened, JobProgress(), lambda body: Reply(body, tag))
        service.cache_reply(scope, opened, reply)
        return reply

    if not _streams(scope, stream):
        return await service.answer(scope, wanted, whole)

    async def attempt(progress: JobProgress) -> bytes:
        note_version(scope, opened := await service.open(wanted))
        return await run(opened, progress, bytes)

    return ProgressLines(lambda progress: service.retrying(lambda: attempt(progress), wanted))


@router.get("/diff", response_model=DiffResult)
async def diff(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    a: Uri,
    b: Uri,
    viewing: View,
    include: Include = (),
    exclude: Exclude = (),
    rtol: _Tolerance = 0,
    atol: _Tolerance = 0,
    rename: Annotated[Texts, Query(description="`OLD=NEW`, within A's names.")] = (),
    by_content: Annotated[bool, Query(description="Pair up variables that moved.")] = False,
    structure_only: Annotated[bool, Query(description="Read no values.")] = False,
    strip_prefix: Annotated[Texts, Query(description="Comes off either side's names.")] = (),
    sort: Order = "name",
    top: Annotated[int | None, Query(ge=1, description="Only those that changed most.")] = None,
    depth: Annotated[int | None, Query(ge=1, description="Parts of a group's name.")] = None,
    stream: _Stream = False,
) -> Response:
    """What changed between two checkpoints, in any formats."""
    sides = [service.request_for(request.scope, uri, viewing) for uri in (a, b)]
    viewings = viewings_to_compare(viewing, sides[0].location)
    sides = [side._replace(viewing=each) for side, each in zip(sides, viewings, strict=True)]

    async def open_both() -> list[OpenCheckpoint]:
        both = [await service.open(side) for side in sides]
        for opened in () if structure_only else both:
            service.checkpoints.will_read(opened)
        return both

    operation = partial(
        checkpoint.diff,
        include=include,
        exclude=exclude,
        rtol=rtol,
        atol=atol,
        rename=rename,
        by_content=by_content,
        structure_only=structure_only,
        strip_prefix=strip_prefix,
        sort=sort,
        top=top,
        depth=depth,
        view=viewing.view,
        base=viewing.base,
        strict=strict,
    )
    return await _respond(request.scope, service, notes, stream, sides, operation, open_both)


@router.get("/verify", response_model=VerifyResult)
async def verify(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    include: Include = (),
    exclude: Exclude = (),
    finite: _Finite = False,
    allow_masks: _AllowMasks = False,
    against: Annotated[str, Query(description="A lock file on a mount, to compare with.")] = "",
    stream: _Stream = False,
) -> Response:
    """Structure, sizes and every stored checksum. Damage is a finding, with status 200."""
    lock = service.registry.locate(against, confined=True) if against else None
    operation = partial(
        checkpoint.verify,
        wanted.location,
        against=lock,
        view=wanted.viewing.view if "view" in request.query_params else None,
        base=wanted.viewing.base,
        include=include,
        exclude=exclude,
        finite=finite,
        allow_masks=allow_masks,
        strict=strict,
    )
    return await _respond(request.scope, service, notes, stream, [wanted], operation)


@router.get("/scan", response_model=ScanResult)
async def scan(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    finite: _Finite = False,
    name: Annotated[tuple[str, ...], Query(description="Variables to give stats of.")] = (),
    drift: Annotated[bool, Query(description="Measure each step's movement.")] = False,
    include: Include = (),
    exclude: Exclude = (),
    stream: _Stream = False,
) -> Response:
    """Every checkpoint below a folder, in step order."""
    operation = _on(
        wanted,
        checkpoint.scan,
        finite=finite,
        drift=drift,
        names=name,
        include=include,
        exclude=exclude,
        strict=strict,
    )
    return await _respond(request.scope, service, notes, stream, [wanted], operation)


def _on(
    wanted: OpenRequest, operation: Callable[..., Result], **options: object
) -> Callable[..., Result]:
    """Bind an operation that opens its own input to the path, view and base that are wanted."""
    viewing = wanted.viewing
    return partial(operation, wanted.location, view=viewing.view, base=viewing.base, **options)


def _streams(scope: Scope, asked: bool) -> bool:
    return asked or preferred(header(scope, b"accept"), ["application/json", NDJSON]) == NDJSON


async def _respond(
    scope: Scope,
    service: Service,
    notes: list[str],
    stream: bool,
    used: list[OpenRequest],
    operation: Callable[..., Result],
    open_inputs: Callable[[], Awaitable[list[OpenCheckpoint]]] | None = None,
) -> Response:
    """Run `operation` as a job on what `open_inputs` gives. Both repeat if a file changes."""
    # A pair counts as a mount of its own, so that a stalled side takes no slot from the other.
    mounts = mount_of(*used)

    async def produce(progress: JobProgress, finish: Callable[[bytes], Body]) -> Body:
        async def attempt() -> Body:
            inputs = await open_inputs() if open_inputs else []

            def work() -> Body:
                result = operation(*(each.checkpoint for each in inputs), progress=progress)
                return finish(encode_json(result._with_notes(notes).to_json()))

            return await service.run_job(scope, mounts, work)

        return await service.retrying(attempt, *used)

    if _streams(scope, stream):
        return ProgressLines(lambda progress: produce(progress, bytes))
    return await produce(JobProgress(), Reply)
