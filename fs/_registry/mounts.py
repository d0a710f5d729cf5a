"""Turns what a user asks to mount into a root spec that stands by itself."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._paths.addresses import absolute_path, redact, resolve_dots, split_scheme
from .._paths.location import Location
from .._paths.root import Root, RootSpec
from .._support.errors import AccessDenied, InvalidArgument, UnknownScheme
from .schemes import LOCAL, MOUNT_OPTIONS, RESERVED, did_you_mean, snapshot

Uri = str | os.PathLike[str]


class MountInfo(NamedTuple):
    """A description of a mount, without its secrets."""

    scheme: str
    target: str
    """The path or URL behind the mount, without credentials."""
    backend: str
    """The scheme of the target, such as `file` or `s3`."""
    writable: bool
    options: tuple[str, ...]
    """The names of the options, without their values."""


class Mount:
    """A mount whose root is built at first use, so that an unused mount costs no import."""

    def __init__(self, spec: RootSpec) -> None:
        self.spec = spec
        self.root: Root | None = None

    def info(self) -> MountInfo:
        spec = self.spec
        target = redact(spec.label or spec.target)
        if self.root and not spec.label and spec.start is not None:
            target = self.root.mapper.url(self.root.start)
        elif spec.below and not spec.label:
            target = "/".join([target.rstrip("/"), *spec.below])
        backend = split_scheme(spec.target)[0] or "file"
        options = tuple(sorted(spec.options))
        return MountInfo(str(spec.mount), target, backend, spec.writable, options)


def spec_for_uri(uri: str, options: Mapping[str, Any], registered: Mapping[str, type]) -> RootSpec:
    scheme = split_scheme(uri)[0]
    if not scheme and "://" in uri and not os.path.lexists(uri):
        raise UnknownScheme(
            f"{redact(uri)}: is neither a path nor a URL with one scheme. "
            "Chains with `::` are not supported."
        )
    return RootSpec(uri, snapshot(options), filesystem=registered.get(scheme))


def spec_for_target(
    name: str, target: Uri | Location, mounts: Mapping[str, Mount], registered: Mapping[str, type]
) -> RootSpec:
    """Return the spec of what is to be mounted as `name`.

    A mount of a mount takes over its target and options, and so outlives it.
    """
    if isinstance(target, Location):
        if target._confined:
            raise AccessDenied(f"{target.url}: a confined location cannot be mounted.")
        return target._root.spec._replace(start=target._parts, below=())
    text = os.fspath(target)
    if not text:
        raise InvalidArgument(f"{name}://: the target is empty.")
    if target in (*RESERVED, *mounts, *registered) and not os.path.lexists(text):
        text += "://"
    scheme, rest = split_scheme(text)
    if scheme == name:
        raise InvalidArgument(f"{name}://: a mount cannot be its own target.")
    if scheme not in mounts:
        return spec_for_uri(text, {}, registered)
    inner = mounts[scheme].spec
    if inner.is_alias:
        return inner._replace(target=inner.target + rest)
    below = resolve_dots(rest)
    if below is None:
        raise AccessDenied(f"{text}: the path leads out of the mount.")
    return inner._replace(below=inner.below + below)


def as_mount(spec: RootSpec, name: str, writable: bool, options: Mapping[str, Any]) -> RootSpec:
    """Return `spec` under the scheme `name`, with these rights and these options added."""
    if writable and not spec.writable and not spec.problem:
        raise AccessDenied(f"{name}://: cannot be writable, as {spec.mount}:// is read-only.")
    is_local = split_scheme(spec.target)[0] in LOCAL and not spec.problem
    for option, value in {**options, "writable": writable}.items():
        if option in ("writable", *MOUNT_OPTIONS):
            if not isinstance(value, bool):
                raise InvalidArgument(f"{name}://: {option} must be true or false.")
        elif is_local:
            raise InvalidArgument(
                f"{name}://: a local mount has no option {option!r}."
                + did_you_mean(option, ["writable", *MOUNT_OPTIONS])
            )
    if "writable" in options:
        raise InvalidArgument(f"{name}://: writable goes beside the target, not among the options.")
    return spec._replace(
        # A relative path must not follow the working folder, nor a worker's.
        target=absolute_path(spec.target) if is_local else spec.target,
        mount=name,
        writable=writable,
        options={**spec.options, **snapshot(options)},
        is_alias=spec.start is None and spec.target.endswith("://") and not is_local,
    )
