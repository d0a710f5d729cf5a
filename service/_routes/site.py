"""The routes outside the API: health, metrics, the page and its files."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse

from ...fs._internal import VERSION
from .._state.service import InjectedService
from .._state.threads import in_own_thread
from .._support.replies import Reply, entity_tag
from .._support.schema import Document

router = APIRouter(tags=["Operation"])

# The system's own table is not asked: on some, .js is text/plain, which browsers will not run.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


class Health(Document):
    status: Literal["ok"]
    version: str


def load_static_files() -> dict[str, Reply]:
    """Read the page's files into memory, so that no path from a client is given to the disk."""
    folder = Path(__file__).parent.parent / "static"
    files = {}
    for path in folder.rglob("*.*"):
        if path.suffix in _MEDIA_TYPES:
            body = path.read_bytes()
            reply = Reply(body, entity_tag(body), _MEDIA_TYPES[path.suffix])
            files[path.relative_to(folder).as_posix()] = reply
    return files


@router.get("/healthz")
async def health() -> Health:
    """Whether the service answers. It asks nothing of storage, and needs no token."""
    return Health(status="ok", version=VERSION)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: InjectedService) -> Response:
    """Prometheus metrics, summed over the workers."""
    text = await in_own_thread(service.metrics.exposition)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def page(request: Request) -> Response:
    return await static(request, "index.html")


@router.get("/docs", include_in_schema=False)
async def docs(request: Request) -> Response:
    return await static(request, "docs.html")


@router.get("/static/{name:path}", include_in_schema=False)
async def static(request: Request, name: str) -> Response:
    files: dict[str, Reply] = request.app.state.static_files
    if name not in files:
        raise HTTPException(404)
    return files[name]
