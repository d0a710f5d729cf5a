"""List the mounts, the schemes that are built in, and those that installed packages add."""

import argparse
from importlib.util import find_spec
from typing import Any

from ...fs import CkptlensError, MountInfo, Registry
from ...fs._internal import BUNDLED, installed_plugins, not_installed
from .._options.common import add_json
from .._output.tables import print_table
from .._output.terminal import Cell, complain, print_json, say

EXAMPLES = """
ckptlens mounts
ckptlens mounts --config team.toml --mount scratch=/data/scratch --json
"""

_ALWAYS_THERE = ("file", "http", "https", "hf", "memory")


def configure(parser: argparse.ArgumentParser) -> None:
    add_json(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    mounts = [_mount(registry, mount) for mount in registry.mounts()]
    schemes = _schemes()
    if arguments.json:
        print_json({"mounts": mounts, "schemes": schemes})
        return 0
    if mounts:
        print_table(("MOUNT", "TARGET", "ACCESS", "OPTIONS"), map(_mount_row, mounts), "<<<<")
    else:
        say("No mounts. Add one with --mount NAME=URL, or under [mounts] in the config file.")
    say()
    print_table(("SCHEME", "FROM", "STATUS"), map(_scheme_row, schemes), "<<<")
    for entry in mounts + schemes:
        if entry["problem"] and not _is_extra(entry):
            complain(entry["problem"], "warning")
    return 0


def _mount(registry: Registry, mount: MountInfo) -> dict[str, Any]:
    """Describe a mount and any fault in it, without contacting remote storage."""
    uri, problem = f"{mount.scheme}://", None
    try:
        root = registry._root_of(registry._mount_named(mount.scheme))
        if root.backend.is_local and not root.auto_mkdir:
            registry.locate(uri).stat()
    except CkptlensError as error:
        problem = str(error)
    return {"uri": uri, **mount._asdict(), "problem": problem}


def _schemes() -> list[dict[str, Any]]:
    found: list[tuple[str, str, str | None]] = [(s, "built in", None) for s in _ALWAYS_THERE]
    for scheme, (module, _, extra) in BUNDLED.items():
        is_there = find_spec("paramiko" if extra == "sftp" else module) is not None
        problem = None if is_there else str(not_installed(scheme, extra))
        found.append((scheme, f"ckptlens[{extra}]", problem))
    found += installed_plugins()
    return [dict(zip(("scheme", "source", "problem"), entry, strict=True)) for entry in found]


def _mount_row(mount: dict[str, Any]) -> list[Cell]:
    access: Cell = "writable" if mount["writable"] else "read-only"
    if mount["problem"]:
        access = ("unusable", "red")
    return [(mount["uri"], "bold"), mount["target"], access, ", ".join(mount["options"])]


def _is_extra(entry: dict[str, Any]) -> bool:
    return str(entry.get("source")).startswith("ckptlens[")


def _scheme_row(scheme: dict[str, Any]) -> list[Cell]:
    status: Cell = ("ready", "green")
    if scheme["problem"]:
        status = ("not installed", "dim") if _is_extra(scheme) else ("unusable", "red")
    return [f"{scheme['scheme']}://", scheme["source"], status]
