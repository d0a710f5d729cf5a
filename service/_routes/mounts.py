"""The mounts, which anyone may list and only an administrator may change."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response

from ...fs import MountInfo
from .. import _models as models
from .._access import require_admin
from .._problems import Problem
from .._service import TheService
from .parameters import API

router = APIRouter(prefix=API, tags=["Mounts"])

_Scheme = Annotated[str, Path(pattern="^[a-z][a-z0-9+.-]{0,63}$", description="Without `://`.")]


async def _admin_only(request: Request, service: TheService) -> None:
    require_admin(request.scope, service.settings)


@router.get("/mounts")
async def mounts(service: TheService) -> models.Mounts:
    """The schemes that URIs can start with."""
    return models.Mounts(mounts=list(map(_shown, service.registry.mounts())))


@router.put(
    "/mounts/{scheme}",
    dependencies=[Depends(_admin_only)],
    responses={201: {"model": models.Mount, "description": "The mount is new"}},
)
async def mount(
    request: Request,
    response: Response,
    service: TheService,
    scheme: _Scheme,
    body: models.NewMount,
) -> models.Mount:
    """Add or replace a mount, until the service stops. It takes the admin token."""
    request.scope["ckptlens.notes"]["mount"] = scheme
    if not await service.mount_changes.change(scheme, body.model_dump()):
        response.status_code = 201
    for each in service.registry.mounts():
        if each.scheme == scheme:
            return _shown(each)
    raise Problem(409, "unknown_scheme", f"{scheme}:// was removed as soon as it was added.")


@router.delete("/mounts/{scheme}", dependencies=[Depends(_admin_only)], status_code=204)
async def unmount(request: Request, service: TheService, scheme: _Scheme) -> None:
    """Remove a mount, until the service stops. It takes the admin token."""
    request.scope["ckptlens.notes"]["mount"] = scheme
    await service.mount_changes.change(scheme, None)


def _shown(mount: MountInfo) -> models.Mount:
    uri = f"{mount.scheme}://"
    return models.Mount(
        scheme=mount.scheme, uri=uri, backend=mount.backend, writable=mount.writable
    )
