"""Work that reads whole checkpoints. It is admitted up to a limit, and ends with its client."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Protocol, TypeVar

from fastapi import APIRouter, Query, Request, Response
from starlette.types import Scope

from ... import checkpoint
from ...checkpoint._documents import results
from ...fs import Location
from .._open_checkpoints import Opened
from .._replies import Reply, encode_json, header, preferred
from .._service import Service, TheService, mount_of
from .._streams import NDJSON, ProgressLines
from .._work import Watch
from .parameters import API, UNCHANGED, Exclude, Include, Uri, given

Encoded = TypeVar("Encoded")

router = APIRouter(
    prefix=API,
    tags=["Operations"],
    responses={200: {"content": {NDJSON: {"schema": {"type": "string"}}}}},
)

_LIGHT_ELEMENTS = 1 << 20

_Stream = Annotated[bool, Query(description="Send NDJSON: progress lines, then the result.")]
_Finite = Annotated[bool, Query(description="Also look for NaN and infinities.")]
_Tolerance = Annotated[float, Query(ge=0, allow_inf_nan=False)]


class _Result(Protocol):
    def to_json(self) -> dict[str, Any]: ...


@router.get("/stats", response_model=results.StatsResult, responses=UNCHANGED)
async def stats(
    request: Request,
    service: TheService,
    uri: Uri,
    name: Annotated[tuple[str, ...], Query(description="Exact names. Default: all.")] = (),
    include: Include = (),
    exclude: Exclude = (),
    histogram: bool = False,
    bins: Annotated[int, Query(ge=1, le=1000)] = 20,
    stream: _Stream = False,
) -> Response:
    """min, max, mean, std, L2 norm and counts of NaN, infinities and zeros."""
    scope = request.scope

    async def run(opened: Opened, watch: Watch, encode: Callable[[bytes], Encoded]) -> Encoded:
        def work() -> Encoded:
            result = checkpoint.stats(
                opened.checkpoint,
                names=name or None,
                include=given(include),
                exclude=given(exclude),
                histogram=histogram,
                bins=bins,
                progress=watch,
            )
            return encode(encode_json(result.to_json()))

        named = list(filter(None, map(opened.checkpoint.get, name)))
        service.checkpoints.will_read(opened, named or None)
        if name and sum(variable.size for variable in named) <= _LIGHT_ELEMENTS:
            return await service.lane(opened.location).run(work)
        return await watch.over(service.jobs.run(mount_of(opened.location), work))

    async def whole(opened: Opened, tag: str) -> Reply:
        reply = await run(opened, Watch(), lambda body: Reply(body, tag))
        service.remember(scope, opened, reply)
        return reply

    if not _streams(scope, stream):
        return await service.answer(scope, uri, whole)
    location = service.locate(scope, uri)

    async def attempt(watch: Watch) -> bytes:
        return await run(await service.open(location), watch, bytes)

    return ProgressLines(lambda watch: service.retrying(lambda: attempt(watch), location))


@router.get("/diff", response_model=results.DiffResult)
async def diff(
    request: Request,
    service: TheService,
    a: Uri,
    b: Uri,
    include: Include = (),
    exclude: Exclude = (),
    rtol: _Tolerance = 0,
    atol: _Tolerance = 0,
    rename: Annotated[tuple[str, ...], Query(description="`OLD=NEW`, within A's names.")] = (),
    by_content: Annotated[bool, Query(description="Pair up variables that moved.")] = False,
    structure_only: Annotated[bool, Query(description="Read no values.")] = False,
    stream: _Stream = False,
) -> Response:
    """What changed between two checkpoints, in any formats."""
    locations = [service.locate(request.scope, uri) for uri in (a, b)]

    async def prepare() -> Callable[[Watch], _Result]:
        first, second = [await service.open(location) for location in locations]
        for opened in () if structure_only else (first, second):
            service.checkpoints.will_read(opened)
        return lambda watch: checkpoint.diff(
            first.checkpoint,
            second.checkpoint,
            include=given(include),
            exclude=given(exclude),
            rtol=rtol,
            atol=atol,
            rename=given(rename),
            by_content=by_content,
            structure_only=structure_only,
            progress=watch,
        )

    return await _respond(request.scope, service, stream, locations, prepare)


@router.get("/verify", response_model=results.VerifyResult)
async def verify(
    request: Request,
    service: TheService,
    uri: Uri,
    include: Include = (),
    exclude: Exclude = (),
    finite: _Finite = False,
    stream: _Stream = False,
) -> Response:
    """Structure, sizes and every stored checksum. Damage is a finding, with status 200."""
    location = service.locate(request.scope, uri)

    async def prepare() -> Callable[[Watch], _Result]:
        return lambda watch: checkpoint.verify(
            location, include=given(include), exclude=given(exclude), finite=finite, progress=watch
        )

    return await _respond(request.scope, service, stream, [location], prepare)


@router.get("/scan", response_model=results.ScanResult)
async def scan(
    request: Request,
    service: TheService,
    uri: Uri,
    finite: _Finite = False,
    name: Annotated[tuple[str, ...], Query(description="Variables to give stats of.")] = (),
    include: Include = (),
    exclude: Exclude = (),
    stream: _Stream = False,
) -> Response:
    """Every checkpoint below a folder, in step order."""
    location = service.locate(request.scope, uri)

    async def prepare() -> Callable[[Watch], _Result]:
        return lambda watch: checkpoint.scan(
            location,
            finite=finite,
            names=name or None,
            include=given(include),
            exclude=given(exclude),
            progress=watch,
        )

    return await _respond(request.scope, service, stream, [location], prepare)


def _streams(scope: Scope, asked: bool) -> bool:
    return asked or preferred(header(scope, b"accept"), ["application/json", NDJSON]) == NDJSON


async def _respond(
    scope: Scope,
    service: Service,
    stream: bool,
    locations: list[Location],
    prepare: Callable[[], Awaitable[Callable[[Watch], _Result]]],
) -> Response:
    """`prepare` opens what the operation needs. Both are repeated if a file changes."""
    # A pair counts as a mount of its own, so that a stalled side takes no slot from the other.
    mounts = " ".join(sorted(set(map(mount_of, locations))))

    async def produce(watch: Watch, encode: Callable[[bytes], Encoded]) -> Encoded:
        async def attempt() -> Encoded:
            operate = await prepare()
            job = service.jobs.run(mounts, lambda: encode(encode_json(operate(watch).to_json())))
            return await watch.over(job)

        return await service.retrying(attempt, *locations)

    if _streams(scope, stream):
        return ProgressLines(lambda watch: produce(watch, bytes))
    return await produce(Watch(), Reply)
