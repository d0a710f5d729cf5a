"""The routes that list a checkpoint or a folder. No values are read."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ...checkpoint._documents import listing as documents
from ...checkpoint._documents.card import CheckpointSummary, with_model
from ...checkpoint._documents.folders import FolderPage, page_document
from ...checkpoint._views.sorting import SortKey
from .._state.open_checkpoints import OpenCheckpoint
from .._state.service import InjectedService, Service
from .._support.replies import Reply, encode_json, entity_tag
from .._support.schema import model_of
from .notes import RequestNotes
from .parameters import (
    API,
    PAGE_SIZE,
    UNCHANGED,
    Exclude,
    Include,
    Limit,
    Name,
    Offset,
    Uri,
    Wanted,
    next_link,
    page_of,
)

router = APIRouter(prefix=API, tags=["Listing"], responses=UNCHANGED)

_MEMORY_PER_JSON_BYTE = 8


@router.get("/checkpoint", response_model=model_of(CheckpointSummary))
async def checkpoint(
    request: Request, service: InjectedService, notes: RequestNotes, wanted: Wanted
) -> Response:
    """The model, format, files, totals and metadata of a checkpoint."""

    def reply(opened: OpenCheckpoint, tag: str) -> Reply:
        is_watched = opened.watch_config()
        document: Any = _metadata_document(service, None, opened)
        body = encode_json(documents.with_notes(document, notes))
        # config.json can change while the version of the weights does not, and a doubt may pass.
        summary = Reply(body, entity_tag(tag, body))
        if is_watched and not document["model"]["is_estimate"]:
            service.cache_reply(request.scope, opened, summary, opened.identity)
        return summary

    async def respond(opened: OpenCheckpoint, tag: str) -> Response:
        return await service.pool(opened.request).run(partial(reply, opened, tag))

    return await service.answer(request.scope, wanted, respond)


@router.get("/metadata", response_model=model_of(documents.MetadataEntry))
async def metadata(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    wanted: Wanted,
    key: Annotated[str, Query(description="A key of the checkpoint's `metadata`.")],
) -> Response:
    """One entry of the metadata in full, such as a vocabulary."""
    return await service.describe(
        request.scope, wanted, notes, partial(_metadata_document, service, key)
    )


@router.get("/variables", response_model=model_of(documents.VariablePage))
async def variables(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    wanted: Wanted,
    include: Include = (),
    exclude: Exclude = (),
    sort: Annotated[SortKey, Query(description="`size` is largest first; `-` reverses.")] = "name",
    offset: Offset = 0,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """Names, shapes, dtypes and stored sizes, a page at a time."""

    def document(opened: OpenCheckpoint) -> documents.VariablePage:
        chosen, on_selection = service.checkpoints.select(opened, include, exclude, sort)
        page, total = page_of(offset, limit), len(chosen)
        rows = chosen.take(range(total)[page])
        return documents.variables_document(
            rows, total, on_selection, next_link(request, page, total)
        )

    return await service.describe(request.scope, wanted, notes, document, limit)


@router.get("/variable", response_model=model_of(documents.VariableSummary))
async def variable(
    request: Request, service: InjectedService, notes: RequestNotes, wanted: Wanted, name: Name
) -> Response:
    """One variable's shape, dtype and stored size."""

    def document(opened: OpenCheckpoint) -> documents.VariableSummary:
        return documents.variable_document(opened.checkpoint, name)

    return await service.describe(request.scope, wanted, notes, document)


@router.get("/files", response_model=model_of(FolderPage))
async def files(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    uri: Uri,
    offset: Offset = 0,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """A folder's entries, folders first, with checkpoints marked."""
    location = service.locate(request.scope, uri)

    def reply() -> Reply:
        page = page_of(offset, limit)
        anew = not (offset and service.settings.revalidate_seconds)
        folder = service.folders.listed(location, anew=anew)
        document = documents.with_notes(page_document(folder, page), notes)
        body = encode_json(document | {"next": next_link(request, page, document["total"])})
        return Reply(body, entity_tag(body))

    return await service.retrying(lambda: service.pool(location).run(reply))


def _metadata_document(
    service: Service, key: str | None, opened: OpenCheckpoint
) -> Mapping[str, object]:
    """Return the summary or one key's entry, and count the metadata that now stays in memory."""
    found = opened.checkpoint
    document = with_model(found) if key is None else documents.metadata_document(found, key)
    if key not in opened.charged:
        service.checkpoints.charge(opened, key, _MEMORY_PER_JSON_BYTE * len(encode_json(document)))
    return document
