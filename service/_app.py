"""Puts the application together.

A request passes, in order: Observer (id, log, metrics), CORS if configured, Explainer (errors),
Gate (Host, token), Shortcut (replies that are ready), Connection (cancellation), and its route.
"""

from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route

from ..fs import Registry, default_registry
from ..fs._internal import VERSION
from . import _problems
from ._access import Gate, own_path
from ._connection import Connection
from ._logs import Log, log_request
from ._models import ProblemDocument
from ._observer import Observer
from ._routes import beside, listing, mounts, operations, tensor
from ._service import Service
from ._settings import Settings
from ._shortcut import Shortcut

_DESCRIPTION = """\
Look inside the checkpoints on this service's mounts.

Errors are RFC 9457 problem documents with a stable `code`. JSON is strict: non-finite numbers are \
the strings `"NaN"`, `"Infinity"` and `"-Infinity"`."""

_API_ROUTERS = listing.router, tensor.router, operations.router, mounts.router
_EXPOSED_HEADERS = (
    *("Content-Disposition", "ETag", "Retry-After"),
    *("X-Request-Id", "X-Tensor-Dtype", "X-Tensor-Shape"),
)


def create_app(registry: Registry | None = None, settings: Settings | None = None) -> FastAPI:
    """An application that serves the mounts of `registry`, and nothing else.

    The defaults are the default registry, and settings from the environment. It needs no lifespan
    events, so it can be mounted in another application: `app.mount("/ckpt", create_app(...))`.
    """
    service = Service(registry or default_registry(), settings or Settings(), None)
    return build_app(service, log_request)


def build_app(service: Service, log: Log) -> FastAPI:
    app = FastAPI(
        title="ckptlens",
        version=VERSION,
        description=_DESCRIPTION,
        docs_url=None,  # FastAPI's pages load their scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses=_problem_responses(),
    )
    app.state.ckptlens = service
    app.state.static_files = beside.load_static_files()

    # This only documents the token. Gate checks it, before any route is chosen.
    documented = [Depends(HTTPBearer(auto_error=False))] if service.settings.token else []
    for router in _API_ROUTERS:
        app.include_router(router, dependencies=documented)
    app.include_router(beside.router)
    _describe_problems(app)
    for kind in RequestValidationError, HTTPException:
        app.add_exception_handler(kind, _explain)

    app.add_middleware(Connection)
    app.add_middleware(Shortcut, service=service)
    app.add_middleware(Gate, settings=service.settings)
    app.add_middleware(_problems.Explainer)
    if service.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.settings.cors_origins,
            allow_headers=["Authorization", "If-None-Match", "X-Request-Id"],
            expose_headers=_EXPOSED_HEADERS,
        )
    app.add_middleware(Observer, metrics=service.metrics, log=log)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = HTTPException(405, headers={"Allow": _allowed_methods(request)})
    return _problems.as_problem(error, request.scope).response(request.scope)


def _allowed_methods(request: Request) -> str:
    """Starlette names only those of the first route with the path."""
    path = own_path(request.scope)
    methods = {
        method
        for router in _API_ROUTERS
        for route in router.routes
        if isinstance(route, Route) and route.path_regex.match(path)
        for method in route.methods or ()
    }
    return "GET, HEAD" if methods <= {"GET"} else ", ".join(sorted(methods))


def _problem_responses() -> dict[int | str, dict[str, Any]]:
    content = {_problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {
        "4XX": {"description": "The request or the checkpoint is at fault", "content": content},
        "5XX": {"description": "Storage failed, or the service is busy", "content": content},
    }


def _describe_problems(app: FastAPI) -> None:
    """FastAPI would file a response's model under application/json."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        schema["components"]["schemas"]["ProblemDocument"] = ProblemDocument.model_json_schema()
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
