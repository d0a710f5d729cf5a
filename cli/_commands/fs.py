"""Work with files on any scheme. A path may be a pattern, unless something has that very name."""

from __future__ import annotations

import argparse
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ...fs import InvalidArgument, IsAFolder, Location, NotFound, Registry
from ...fs._internal import carry_out, format_size, may_be_pattern, plan, stream
from .._options.common import add_json
from .._output.progress import progress_bar
from .._output.tables import print_table
from .._output.terminal import Cell, print_json, say

if TYPE_CHECKING:  # Only `ls` and `stat` import the checkpoint layer.
    from ...checkpoint._documents.folders import FolderEntry, FolderPage

EXAMPLES = """
ckptlens fs ls models://runs/42
ckptlens fs cat hf://openai-community/gpt2/config.json
ckptlens fs cp -r s3://bucket/run/step-900 ./local
ckptlens fs mv 'staging://*.safetensors' models://release/
ckptlens fs glob 'models://runs/*/ckpt-*.index'
"""


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = parser.add_subparsers(metavar="VERB", required=True)

    def verb(action: Callable[..., None]) -> argparse.ArgumentParser:
        added = verbs.add_parser(
            action.__name__.lstrip("_"), help=action.__doc__, description=action.__doc__
        )
        added.set_defaults(action=action)
        return added

    def flag(to: argparse.ArgumentParser, short: str, long: str, meaning: str) -> None:
        to.add_argument(short, long, action="store_true", help=meaning)

    ls, cat, cp, mv, rm, mkdir, stat, glob = map(
        verb, (_ls, _cat, _cp, _mv, _rm, _mkdir, _stat, _glob)
    )
    ls.add_argument("uri", metavar="URI", nargs="?", default=".")
    stat.add_argument("uri", metavar="URI")
    glob.add_argument("uri", metavar="PATTERN", help="with * ? [a-z] [^a] and **")
    for each in cat, cp, mv, rm, mkdir:
        each.add_argument("uris", metavar="URI", nargs="+")
    for each in cp, mv:
        each.add_argument("destination", metavar="DST", help="end it with / to mean a folder")
        flag(each, "-n", "--no-clobber", "skip files that the destination has already")
    for each in ls, cp, rm:
        flag(each, "-r", "--recursive", "go into folders")
    flag(rm, "-f", "--force", "ignore what is not there")
    flag(mkdir, "-p", "--parents", "make missing parents too; the folder may exist")
    for each in ls, stat, glob:
        add_json(each)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    arguments.action(arguments, registry)
    return 0


def _matches(
    registry: Registry, uris: Iterable[str], may_be_missing: bool = False
) -> list[Location]:
    found: list[Location] = []
    for uri in uris:
        location = registry.locate(uri)
        if not may_be_pattern(location):
            found.append(location._resolved())
        elif matches := registry.glob(uri):
            found += matches
        elif not may_be_missing:
            raise NotFound(f"{location.url}: nothing matches.")
    return list(dict.fromkeys(found))


def _when(seconds: float | None) -> str:
    return "-" if seconds is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _ls(arguments: argparse.Namespace, registry: Registry) -> None:
    """list a folder, with its checkpoints marked"""
    document = _folder_page(registry, arguments.uri, arguments.recursive)
    if arguments.json:
        print_json(document)
    else:
        rows = map(_folder_row, document["entries"])
        print_table(("NAME", "SIZE", "MODIFIED", "CHECKPOINT"), rows, "<><<")


def _folder_page(registry: Registry, uri: str, recursive: bool) -> FolderPage:
    from ...checkpoint._documents.folders import folder_document, folder_entry, folder_page

    asked = registry.locate(uri)
    found = [(location, location.stat()) for location in _matches(registry, [uri])]
    if is_named := found[0][0]._parts == asked._parts:
        asked = found[0][0]  # If it is in an archive, that has been read by now.
    if not is_named or not found[0][1].is_folder:
        named = [(at, info._replace(name=at.url)) for at, info in found]
    elif recursive:
        depth = len(asked._parts)
        named = [(at, info._replace(name="/".join(at._parts[depth:]))) for at, info in asked.walk()]
    else:
        return folder_document(asked)
    return folder_page(asked, [folder_entry(*each) for each in named])


def _folder_row(entry: FolderEntry) -> list[Cell]:
    is_folder = entry["is_folder"]
    return [
        (f"{entry['name']}/", "blue") if is_folder else entry["name"],
        "-" if is_folder else format_size(entry["size"]),
        _when(entry["modified"]),
        (entry["format"] or "", "cyan"),
    ]


def _cat(arguments: argparse.Namespace, registry: Registry) -> None:
    """write files to standard output"""
    for location in _matches(registry, arguments.uris):
        stream(location.open(), sys.stdout.buffer)


def _cp(arguments: argparse.Namespace, registry: Registry) -> None:
    """copy between any schemes; each file appears whole or not at all"""
    _transfer(arguments, registry, recursive=arguments.recursive, move=False)


def _mv(arguments: argparse.Namespace, registry: Registry) -> None:
    """move files or folders; a file is removed only once its copy is whole"""
    _transfer(arguments, registry, recursive=True, move=True)


def _transfer(
    arguments: argparse.Namespace, registry: Registry, recursive: bool, move: bool
) -> None:
    sources, into_folder = [], arguments.destination.endswith("/")
    for uri in arguments.uris:
        if recursive and uri.rstrip("/").rpartition("/")[2] == ".":  # What the folder holds.
            sources += [location for location, _ in registry.locate(uri)._entries()]
            into_folder = True
        else:
            sources += _matches(registry, [uri])
    work = plan(
        list(dict.fromkeys(sources)),
        registry.locate(arguments.destination),
        into_folder=into_folder,
        recursive=recursive,
        move=move,
    )
    done, total = 0, work.size
    lock = threading.Lock()  # Guards `done`.

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            done += count
            report(done, total)

    with progress_bar("moving" if move else "copying") as report:
        carry_out(work, overwrite=not arguments.no_clobber, progress=advance)


def _rm(arguments: argparse.Namespace, registry: Registry) -> None:
    """remove files, or with -r whole folders"""
    for uri in arguments.uris:
        if uri.rstrip("/").rpartition("/")[2] in (".", ".."):
            raise InvalidArgument(f"{registry.locate(uri).url}: `.` and `..` are never removed.")
    # Deepest first, since a pattern may match both a folder and what is in it.
    for location in reversed(_matches(registry, arguments.uris, arguments.force)):
        try:
            location.remove_tree() if arguments.recursive else location.remove()
        except IsAFolder as error:
            raise IsAFolder(f"{error} Remove it and all that it holds with -r.") from None
        except NotFound:
            if not arguments.force:
                raise


def _mkdir(arguments: argparse.Namespace, registry: Registry) -> None:
    """make folders"""
    for uri in arguments.uris:
        registry.locate(uri).mkdir(parents=arguments.parents)


def _stat(arguments: argparse.Namespace, registry: Registry) -> None:
    """show the kind, size and time of a file or folder"""
    location = registry.locate(arguments.uri)._resolved()
    info = location.stat()
    if arguments.json:
        from ...checkpoint._documents.folders import file_entry

        print_json(file_entry(location, info))
        return
    rows = [("uri", location.url), ("kind", "folder" if info.is_folder else "file")]
    if not info.is_folder:
        rows.append(("size", f"{format_size(info.size)} ({info.size:,} bytes)"))
    print_table(None, [*rows, ("modified", _when(info.modified))], "<<")


def _glob(arguments: argparse.Namespace, registry: Registry) -> None:
    """print the paths that match a pattern, if any"""
    urls = [location.url for location in registry.glob(arguments.uri)]
    if arguments.json:
        print_json({"matches": urls})
    else:
        for url in urls:
            say(url)
