"""The routes that say whether a checkpoint is the approved one, and whether it is safe to load."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ... import checkpoint
from ...checkpoint._documents.trust import AuditResult, FingerprintResult
from ...checkpoint._opening.request import Viewing
from .._state.service import InjectedService
from . import operations
from .notes import RequestNotes, Strict
from .operations import _on, _respond, _Stream
from .parameters import API, Exclude, Include, Texts, Uri, Wanted

router = APIRouter(prefix=API, tags=["Operations"], responses=operations.router.responses)


@router.get("/hash", response_model=FingerprintResult)
async def hash(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    include: Include = (),
    exclude: Exclude = (),
    stream: _Stream = False,
) -> Response:
    """A digest of each variable and one of the whole, the same in any format."""
    operation = _on(
        wanted,
        checkpoint.fingerprint,
        include=include,
        exclude=exclude,
        strict=strict,
    )
    return await _respond(request.scope, service, notes, stream, [wanted], operation)


@router.get("/audit", response_model=AuditResult)
async def audit(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    uri: Uri,
    allow: Annotated[Texts, Query(description="Globs of more dotted names to permit.")] = (),
    stream: _Stream = False,
) -> Response:
    """What loading a file, or any file below a folder, would call. A finding has status 200."""
    wanted = service.request_for(request.scope, uri, Viewing())
    operation = partial(checkpoint.audit, wanted.location, allow=allow, strict=strict)
    return await _respond(request.scope, service, notes, stream, [wanted], operation)
