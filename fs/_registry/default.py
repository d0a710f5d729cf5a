"""Builds registries from the config file, and keeps the one that is used by default."""

import os
from collections.abc import Iterable
from typing import Any

from .._cache.block_cache import BlockCache
from .._paths.addresses import redact, split_scheme
from .._paths.location import Location
from .._support.errors import CkptlensError, InvalidArgument
from .._support.fork import ForkSafeLock
from .._support.limits import Limits, limits
from .config import Config, MountConfig, load_config
from .mounts import Uri
from .registry import Registry
from .schemes import scheme_name, taken

_default: Registry | None = None
_lock = ForkSafeLock()  # Guards the making of _default.


def configured_registry(
    config: str | os.PathLike[str] | None = None, mounts: Iterable[str] = ()
) -> Registry:
    """Build a registry from a config file and from `NAME=URL` texts, which take precedence.

    The file's limits are applied to the whole process, except those set in the environment.
    """
    return registry_from(load_config(config), mounts)


def registry_from(config: Config, mounts: Iterable[str]) -> Registry:
    for name, value in config.limits.items():
        if not os.environ.get(getattr(Limits, name).variable):
            setattr(limits, name, value)
    cache = dict(config.cache)
    listing_seconds = cache.pop("listing_seconds", 0)
    try:
        registry = Registry(BlockCache(**cache), listing_seconds=listing_seconds)
    except InvalidArgument as error:
        raise InvalidArgument(f"{config.path}: [cache]: {error}") from None

    flags = [_split_flag(text) for text in mounts]
    replaced = {name for name, _ in flags}
    pending = [item for item in config.mounts.items() if item[0].lower() not in replaced] + flags
    while pending:  # A mount may be of another that is declared after it.
        waiting = sorted(name.lower() for name, _ in pending)
        ready = [item for item in pending if split_scheme(item[1].target)[0] not in waiting]
        name, mount = ready[0] if ready else pending[0]
        try:
            if not ready:
                registry._free_scheme(name)
                raise InvalidArgument(f"Mounts lead back to themselves: {', '.join(waiting)}.")
            registry._declare(name, mount)
        except CkptlensError as error:
            source = "--mount" if name in replaced else config.path
            raise type(error)(f"{source}: {error}") from None
        pending.remove((name, mount))
    return registry


def _split_flag(text: str) -> tuple[str, MountConfig]:
    name, equals, target = text.partition("=")
    name = name.removesuffix("://")
    if not equals or "/" in name:
        raise InvalidArgument(f"{redact(text)!r} is not a mount. Write NAME=URL or NAME=FOLDER.")
    return name.lower(), MountConfig(target, False, {})


def default_registry() -> Registry:
    """Return the registry that is used wherever none is given, made from the config file."""
    global _default
    if _default is None:
        with _lock:
            _default = _default or configured_registry()
    return _default


def mount(scheme: str, target: Uri | Location, writable: bool = False, **options: Any) -> None:
    """Add a mount to the default registry, and make its scheme known to fsspec."""
    from .plugins import fsspec_schemes

    if scheme_name(scheme) in fsspec_schemes():
        raise taken(scheme_name(scheme))
    default_registry().mount(scheme, target, writable, **options)
    _publish(scheme)


def register(scheme: str, filesystem: type) -> None:
    """Register a filesystem with the default registry, and make its scheme known to fsspec."""
    default_registry().register(scheme, filesystem)
    _publish(scheme)


def unmount(scheme: str) -> None:
    """Take a mount from the default registry, and from fsspec."""
    from .._adapter.filesystem import withdraw

    default_registry().unmount(scheme)
    withdraw(scheme_name(scheme))


def publish_mounts() -> None:
    """Make the config file's mounts known to fsspec, except under names that it uses already."""
    for known in default_registry().mounts():
        _publish(known.scheme)


def _publish(scheme: str) -> None:
    import fsspec

    from .._adapter.filesystem import filesystem_class
    from .plugins import fsspec_schemes

    if (name := scheme_name(scheme)) not in fsspec_schemes():
        fsspec.register_implementation(name, filesystem_class(default_registry(), name))
