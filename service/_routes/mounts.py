"""The mounts, which anyone may list and only an administrator may change."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from ...fs import MountInfo
from .._middleware.access import require_admin
from .._state.service import InjectedService
from .._support.problems import Problem
from .._support.schema import Document
from .notes import RequestNotes
from .parameters import API

router = APIRouter(prefix=API, tags=["Mounts"])

_Scheme = Annotated[str, Path(pattern="^[a-z][a-z0-9+.-]{0,63}$", description="Without `://`.")]


class Mount(Document):
    """A scheme that URIs can start with. What lies behind it is never told."""

    scheme: str
    uri: str
    backend: str = Field(description="The kind of storage, such as `file` or `s3`.")
    writable: bool = Field(description="For other users of the registry. The service never writes.")


class Mounts(Document):
    mounts: list[Mount]
    notes: list[str] = Field([], description="Only if the request had an unknown parameter.")


class NewMount(BaseModel):
    model_config = ConfigDict(extra="forbid")

    target: str = Field(min_length=1, description="A URL, a folder, or part of another mount.")
    writable: bool = False
    options: dict[str, Any] = Field({}, description="For the backend, such as credentials.")


async def _admin_only(request: Request, service: InjectedService) -> None:
    require_admin(request.scope, service.settings)


@router.get("/mounts", response_model_exclude_defaults=True)
async def mounts(service: InjectedService, notes: RequestNotes) -> Mounts:
    """The schemes that URIs can start with."""
    return Mounts(mounts=list(map(_shown, service.registry.mounts())), notes=notes)


@router.put(
    "/mounts/{scheme}",
    dependencies=[Depends(_admin_only)],
    responses={201: {"model": Mount, "description": "The mount is new"}},
)
async def mount(
    request: Request, response: Response, service: InjectedService, scheme: _Scheme, body: NewMount
) -> Mount:
    """Add or replace a mount, until the service stops. It takes the admin token."""
    request.scope["ckptlens.notes"]["mount"] = scheme
    if not await service.mount_changes.change(scheme, body.model_dump()):
        response.status_code = 201
    for each in service.registry.mounts():
        if each.scheme == scheme:
            return _shown(each)
    raise Problem(409, "unknown_scheme", f"{scheme}:// was removed as soon as it was added.")


@router.delete("/mounts/{scheme}", dependencies=[Depends(_admin_only)], status_code=204)
async def unmount(request: Request, service: InjectedService, scheme: _Scheme) -> None:
    """Remove a mount, until the service stops. It takes the admin token."""
    request.scope["ckptlens.notes"]["mount"] = scheme
    await service.mount_changes.change(scheme, None)


def _shown(mount: MountInfo) -> Mount:
    uri = f"{mount.scheme}://"
    return Mount(scheme=mount.scheme, uri=uri, backend=mount.backend, writable=mount.writable)
