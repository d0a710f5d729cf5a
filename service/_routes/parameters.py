"""What several routes share: their prefix, query parameters, and the link to the next page."""

from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, Query, Request
from pydantic import AfterValidator

from ...checkpoint._opening.request import OpenRequest, Viewing, ViewName, viewing_of
from .._state.service import InjectedService

API = "/api/v1"
PAGE_SIZE = 1000
MAX_PAGE_SIZE = 100_000

# A form sends `include=` for an empty field.
Texts = Annotated[tuple[str, ...], AfterValidator(lambda texts: tuple(filter(None, texts)))]
Uri = Annotated[str, Query(min_length=1, description="A path on a mount: `models://run/ckpt-900`.")]
Name = Annotated[str, Query(description="A variable's name.")]
Slice = Annotated[str, Query(description="A NumPy index, such as `0:2,::4`.")]
Include = Annotated[Texts, Query(description="Keep only names that match a glob.")]
Exclude = Annotated[Texts, Query(description="Leave out names that match a glob.")]
Offset = Annotated[int, Query(ge=0, description="How many entries to skip.")]
Limit = Annotated[int, Query(ge=1, description=f"Entries a page. {MAX_PAGE_SIZE:,} are the most.")]

UNCHANGED: dict[int | str, dict[str, Any]] = {
    304: {"description": "`If-None-Match` holds the current ETag"}
}


async def _viewing(
    service: InjectedService,
    view: Annotated[
        ViewName, Query(description="`model` joins, dequantises and unwraps.")
    ] = "stored",
    base: Annotated[str, Query(description="The model to apply an adapter to.")] = "",
) -> Viewing:
    return viewing_of(view, service.registry.locate(base, confined=True) if base else None, None)


View = Annotated[Viewing, Depends(_viewing)]


async def _wanted(
    request: Request, service: InjectedService, uri: Uri, viewing: View
) -> OpenRequest:
    return service.request_for(request.scope, uri, viewing)


Wanted = Annotated[OpenRequest, Depends(_wanted)]
"""The checkpoint that the parameters `uri`, `view` and `base` name."""


def page_of(offset: int, limit: int) -> slice:
    return slice(offset, offset + min(limit, MAX_PAGE_SIZE))


def next_link(request: Request, page: slice, total: int) -> str | None:
    """Return the next page's path and query. It has no host, which a proxy may have changed."""
    if page.stop >= total:
        return None
    kept = [item for item in request.query_params.multi_items() if item[0] != "offset"]
    return f"{quote(request.scope['path'])}?{urlencode([*kept, ('offset', page.stop)])}"
