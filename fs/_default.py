"""Registries made from the config file, and the one that is used wherever none is given."""

import os
import threading
from collections.abc import Iterable

from ._addresses import redact, split_scheme
from ._config import Config, load_config
from ._errors import CkptlensError, InvalidArgument
from ._limits import Limits, limits
from ._registry import Registry

_default: Registry | None = None
_lock = threading.Lock()  # Guards the making of _default.


def configured_registry(
    config: Config | str | os.PathLike[str] | None = None, mounts: Iterable[str] = ()
) -> Registry:
    """A new registry from a config file and from `NAME=URL` texts, which take precedence.

    The file's limits are applied to the whole process, except those set in the environment.
    """
    if not isinstance(config, Config):
        config = load_config(config)
    for name, value in config.limits.items():
        if not os.environ.get(getattr(Limits, name).variable):
            setattr(limits, name, value)
    registry = Registry()

    flags = [_split_flag(text) for text in mounts]
    replaced = {name for name, _ in flags}
    pending = [
        *[(name, m.target, m) for name, m in config.mounts.items() if name.lower() not in replaced],
        *[(name, target, None) for name, target in flags],
    ]
    while pending:
        waiting = {name.lower() for name, _, _ in pending}
        entry = next((e for e in pending if split_scheme(e[1])[0] not in waiting), None)
        if entry is None:
            raise InvalidArgument(
                f"These mounts lead back to themselves: {', '.join(sorted(waiting))}."
            )
        pending.remove(entry)
        name, target, mount = entry
        if mount is None:
            registry._declare(name, target, False, {})
            continue
        try:
            if mount.problem:
                registry._declare_unusable(name, target, mount.problem)
            else:
                registry._declare(name, target, mount.writable, mount.options)
        except CkptlensError as error:
            raise type(error)(f"{config.path}: {error}") from None
    return registry


def _split_flag(text: str) -> tuple[str, str]:
    name, equals, target = text.partition("=")
    name = name.removesuffix("://")
    if not equals or "/" in name:
        raise InvalidArgument(f"{redact(text)!r} is not a mount. Write NAME=URL or NAME=FOLDER.")
    return name.lower(), target


def default_registry() -> Registry:
    """The registry that is used wherever none is given. It is made from the config file."""
    global _default
    if _default is None:
        with _lock:
            _default = _default or configured_registry()
    return _default
