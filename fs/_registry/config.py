"""Reads and checks the config file. Every later release must open what this one does.

    [mounts.NAME]   target, writable, options
    [cache]         the block cache and its disk tier
    [limits]        any limit, by name
    [service]       checked by the service

`${VAR}` in any string is an environment variable, `${VAR:-text}` has a fallback, and `$${` is a
literal `${`. Messages name keys and never quote values, which may be secrets.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._paths.addresses import split_scheme
from .._support.errors import CkptlensError, InvalidArgument, translated
from .._support.limits import Limit, Limits
from .._support.units import parse_size
from .schemes import did_you_mean

_TABLES = ("mounts", "cache", "limits", "service")
_MOUNT_KEYS = ("target", "writable", "options")
_CACHE_SIZES = ("max_bytes", "block_size", "disk_max_bytes")
_CACHE_SECONDS = ("max_staleness", "listing_seconds")
_VARIABLE = r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?"


class MountConfig(NamedTuple):
    target: str
    writable: bool
    options: Mapping[str, Any]
    label: str | None = None
    """The target as it was written, if it has variables, which may be secrets."""
    problem: str | None = None
    """The message for a missing variable. Only work that uses this mount fails for it."""

    def __repr__(self) -> str:
        return "<MountConfig>"


class Config(NamedTuple):
    """A config file's tables, checked, with variables filled in and sizes as numbers."""

    path: str | None
    mounts: Mapping[str, MountConfig]
    cache: Mapping[str, Any]
    limits: Mapping[str, int]
    service: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"<Config {self.path!r}>"


class _UnsetVariable(InvalidArgument):
    pass


def _usual_path() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if not os.path.isabs(folder):  # A relative one would let the working folder bring a config.
        folder = os.environ.get("APPDATA", "") if os.name == "nt" else ""
    return os.path.join(folder or os.path.expanduser("~/.config"), "ckptlens", "config.toml")


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read `path`, else $CKPTLENS_CONFIG, else the one in the user config folder, if any."""
    name = os.fspath(path or os.environ.get("CKPTLENS_CONFIG", ""))
    if not name:
        name = _usual_path()
        if not (os.path.isabs(name) and os.path.exists(name)):
            return Config(None, {}, {}, {}, {})
    import tomllib
    from json import detect_encoding

    name = os.path.expanduser(name)
    with translated(name), open(name, "rb") as file:
        data = file.read()
    try:
        text = data.decode(detect_encoding(data))  # Windows tools write byte-order marks.
        return _checked(name, tomllib.loads(text))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"{name}: line {line} is not UTF-8. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArgument(
            f"{name}: is not valid TOML: {error}.{_likely_cause(text, str(error))}"
        ) from None
    except CkptlensError as error:
        raise InvalidArgument(f"{name}: {error}") from None


def _likely_cause(text: str, complaint: str) -> str:
    """Return advice on a TOML fault that is hard to see in an editor, if the line has one."""
    number = re.search(r"at line (\d+)", complaint)
    line = text.split("\n")[int(number[1]) - 1].removesuffix("\r") if number else ""
    if "\r" in line:
        return " Save it with LF or CRLF line endings."
    if odd := re.search("[\u00a0\u200b\ufeff\u2018\u2019\u201c\u201d]", line):
        return f" The line holds U+{ord(odd[0]):04X}. Type a plain space or quote in its place."
    return " Put a Windows path in 'single quotes'." if "\\" in line else ""


def _checked(path: str, document: dict[str, Any]) -> Config:
    _table(document, "the file", _TABLES)
    limit_names = [name for name, value in vars(Limits).items() if isinstance(value, Limit)]
    limits = _expanded(_table(document.get("limits", {}), "[limits]", limit_names), "limits")
    mounts = _table(document.get("mounts", {}), "[mounts]")
    return Config(
        path,
        {name: _mount(path, name, table) for name, table in mounts.items()},
        _cache(path, document.get("cache", {})),
        {name: _size(value, f"limits.{name}") for name, value in limits.items()},
        _expanded(_table(document.get("service", {}), "[service]"), "service"),
    )


def _table(value: Any, where: str, keys: Iterable[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidArgument(f"{where} must be a table.")
    for key in value if keys else ():
        if keys and key not in keys:
            raise InvalidArgument(
                f"{where} has an unknown key {key!r}.{did_you_mean(key.lower(), keys)} "
                f"It takes: {', '.join(keys)}."
            )
    return value


def _expanded(value: Any, where: str) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, where) for item in value]
    if not isinstance(value, str):
        return value

    def fill(match: re.Match[str]) -> str:
        name, fallback = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            raise InvalidArgument(f"{where} has a malformed ${{NAME}}. Write $${{ for a plain ${{.")
        # An empty secret would make some clients fall back on other credentials.
        text = os.environ.get(name) or fallback
        if text is None:
            raise _UnsetVariable(
                f"{where} needs the environment variable {name}, which is not set."
            )
        return text

    return re.sub(_VARIABLE, fill, value)


def _size(value: Any, where: str) -> int:
    try:
        return parse_size(int(value) if isinstance(value, float) and value.is_integer() else value)
    except InvalidArgument:
        raise InvalidArgument(f'{where} must be a size, such as 4096 or "512MiB".') from None


def _beside(config_path: str, path: str) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(config_path)), os.path.expanduser(path))


def _mount(path: str, name: str, value: Any) -> MountConfig:
    where = f"mounts.{name}"
    table = _table(value, f"[{where}]", _MOUNT_KEYS)
    target = table.get("target")
    if not isinstance(target, str) or not target.strip():
        raise InvalidArgument(f'[{where}] needs a target, such as target = "s3://bucket/folder".')
    if not isinstance(table.get("writable", False), bool):
        raise InvalidArgument(f"{where}.writable must be true or false, without quotes.")
    _table(table.get("options", {}), f"{where}.options")
    try:
        table = _expanded(table, where)
    except _UnsetVariable as error:
        return MountConfig(target, False, {}, target, str(error))
    label = None if table["target"] == target else target
    target = table["target"].strip()
    if not split_scheme(target)[0] and "://" not in target:
        target = _beside(path, target)
    return MountConfig(target, table.get("writable", False), table.get("options", {}), label)


def _cache(path: str, value: Any) -> dict[str, Any]:
    keys = (*_CACHE_SIZES, *_CACHE_SECONDS, "disk_path")
    table: dict[str, Any] = _expanded(_table(value, "[cache]", keys), "cache")
    for key, item in table.items():
        if key in _CACHE_SIZES:
            table[key] = _size(item, f"cache.{key}")
        elif key in _CACHE_SECONDS:
            if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(item)):
                raise InvalidArgument(f"cache.{key} must be a number of seconds.")
            table[key] = float(item)
        elif isinstance(item, str) and item:
            table[key] = _beside(path, item)
        else:
            raise InvalidArgument(f"cache.{key} must be the path of a folder.")
    return table
