"""Puts the application together from its state, middleware and routes."""

import sys
from collections.abc import Awaitable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..fs import Registry, default_registry
from ..fs._internal import VERSION
from ._middleware.access import own_path
from ._middleware.stack import MiddlewareStack
from ._routes import listing, mounts, non_finite, operations, site, tensor, tree, trust
from ._state.service import Service
from ._support import problems
from ._support.logs import Log, log_request
from ._support.settings import Settings

_DESCRIPTION = """\
Look inside the checkpoints on this service's mounts.

Errors are RFC 9457 problem documents with a stable `code`. JSON is strict: non-finite numbers are \
the strings `"NaN"`, `"Infinity"` and `"-Infinity"`."""

_API_ROUTERS = (
    listing.router,
    tree.router,
    tensor.router,
    operations.router,
    non_finite.router,
    trust.router,
    mounts.router,
)


def create_app(registry: Registry | None = None, settings: Settings | None = None) -> FastAPI:
    """Return an application that serves the mounts of `registry`, and nothing else.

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
    app.state.static_files = site.load_static_files()

    # This only documents the token. AccessControl checks it, before any route is chosen.
    documented = [Depends(HTTPBearer(auto_error=False))] if service.settings.token else []
    for router in _API_ROUTERS:
        app.include_router(router, dependencies=documented)
    app.include_router(site.router)
    _describe_problems(app)
    for kind in RequestValidationError, HTTPException:
        app.add_exception_handler(kind, _explain)
    app.add_middleware(MiddlewareStack, service=service, log=log)
    return app


def without_outer_layers(app: FastAPI) -> ASGIApp:
    """Return the application for a server that runs nothing else, entered at our middleware.

    FastAPI's layers around that take a seventh of a warm request's time. They answer errors, which
    ours has done by then, and report to OpenTelemetry, so they stay if that has been set up.
    """
    if "opentelemetry.sdk" in sys.modules:
        return app
    layer: Any = app.build_middleware_stack()
    while not isinstance(layer, MiddlewareStack):
        layer = layer.app
    enter: ASGIApp = layer.for_http

    def application(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["app"] = app
        return enter(scope, receive, send)

    return application


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = HTTPException(405, headers={"Allow": _allowed_methods(request)})
    return problems.as_problem(error, request.scope).response(request.scope)


def _allowed_methods(request: Request) -> str:
    """Return every method of the request's path. Starlette names only its first route's."""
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
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
    return {
        "4XX": {"description": "The request or the checkpoint is at fault", "content": content},
        "5XX": {"description": "Storage failed, or the service is busy", "content": content},
    }


def _describe_problems(app: FastAPI) -> None:
    """Add the problem document to the schema. FastAPI would file it under application/json."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        document = problems.ProblemDocument.model_json_schema()
        schema["components"]["schemas"]["ProblemDocument"] = document
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
