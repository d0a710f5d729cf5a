"""What a checkpoint or a folder holds. No values are read."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...checkpoint._documents import listing as documents
from ...checkpoint._documents.folders import folder_document
from ...checkpoint._documents.listing import Document
from ...checkpoint._views.sorting import SortKey
from .. import _models as models
from .._open_checkpoints import Opened
from .._replies import Reply, encode_json, entity_tag
from .._service import Service, TheService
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
    given,
    next_link,
    page_of,
)

router = APIRouter(prefix=API, tags=["Listing"], responses=UNCHANGED)

_MEMORY_PER_JSON_BYTE = 8


@router.get("/checkpoint", response_model=models.CheckpointSummary)
async def checkpoint(request: Request, service: TheService, uri: Uri) -> Response:
    """The format, files, totals and metadata of a checkpoint."""

    def document(opened: Opened) -> Document:
        return _charged(service, opened, None, documents.checkpoint_document(opened.checkpoint))

    return await service.describe(request.scope, uri, document)


@router.get("/metadata", response_model=models.MetadataEntry)
async def metadata(
    request: Request,
    service: TheService,
    uri: Uri,
    key: Annotated[str, Query(description="A key of the checkpoint's `metadata`.")],
) -> Response:
    """One entry of the metadata in full, such as a vocabulary."""

    def document(opened: Opened) -> Document:
        return _charged(service, opened, key, documents.metadata_document(opened.checkpoint, key))

    return await service.describe(request.scope, uri, document)


@router.get("/variables", response_model=models.VariablePage)
async def variables(
    request: Request,
    service: TheService,
    uri: Uri,
    include: Include = (),
    exclude: Exclude = (),
    sort: Annotated[SortKey, Query(description="`size` is largest first; `-` reverses.")] = "name",
    offset: Offset = 0,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """Names, shapes, dtypes and stored sizes, a page at a time."""

    def document(opened: Opened) -> Document:
        chosen = opened.select(given(include), given(exclude), sort)
        page, total = page_of(offset, limit), len(chosen)
        rows = chosen.take(range(total)[page])
        found = documents.variables_document(rows, total, next_link(request, page, total))
        return found | {"variables": list(found["variables"])}

    return await service.describe(request.scope, uri, document)


@router.get("/variable", response_model=models.VariableEntry)
async def variable(request: Request, service: TheService, uri: Uri, name: Name) -> Response:
    """One variable's shape, dtype and stored size."""
    return await service.describe(
        request.scope, uri, lambda opened: documents.variable_document(opened.checkpoint[name])
    )


@router.get("/files", response_model=models.FolderPage)
async def files(
    request: Request, service: TheService, uri: Uri, offset: Offset = 0, limit: Limit = PAGE_SIZE
) -> Response:
    """A folder's entries, folders first, with checkpoints marked."""
    location = service.locate(request.scope, uri)

    def reply() -> Reply:
        page = page_of(offset, limit)
        document = folder_document(location, page)
        body = encode_json(document | {"next": next_link(request, page, document["total"])})
        return Reply(body, entity_tag(body))

    return await service.retrying(lambda: service.lane(location).run(reply))


def _charged(service: Service, opened: Opened, key: str | None, document: Document) -> Document:
    """Metadata is read when first asked for, and stays with the open checkpoint from then on."""
    if key not in opened.charged:
        service.checkpoints.charge(opened, key, _MEMORY_PER_JSON_BYTE * len(encode_json(document)))
    return document
