"""Tells what in a folder would open as a checkpoint, for someone who is browsing it.

Names settle most of it. The rest takes a look at a file's first bytes or into a subfolder, and the
looks are rationed. So a mark may be missing from something that opens.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from ...fs import CkptlensError
from ...fs._internal import has_archive_ending, unpacked_name
from .._formats.base import Format
from .._formats.catalog import all_formats
from .._formats.discovery import Found, checkpoints_in, is_bystander
from .._formats.packed import PACKED, part_number
from .._formats.sniffing import sniff
from .._formats.target import Target
from .._support.errors import parsing
from .._support.file_roles import is_training_state
from .._support.shard_names import shard_name
from .allowance import Rationed
from .folders import find_by_name, find_ranks, only_checkpoint
from .ranks import JoinedRanks
from .ranks.finding import DCP_SHARD, LLAMA, NUMBERED, FoundSave

_LOCAL_LOOKS = 1000
_REMOTE_LOOKS = 12
_LOOKS_PER_SUBFOLDER = 3
_RANK = rf"{LLAMA}|{DCP_SHARD}|.*?zero_pp_rank_(\d{{1,9}})_.*"


class Share(NamedTuple):
    """A file's place in a checkpoint of several files."""

    kind: Literal["shard", "rank", "part", "file"]
    number: int | None = None
    total: int | None = None
    whole: str | None = None
    """The entry that opens all of it, or "" for the folder itself."""


class Mark(NamedTuple):
    format: str | None = None
    share: Share | None = None


class Marks(NamedTuple):
    own: str | None
    """The format that the folder itself opens as."""
    entries: dict[str, Mark]


def marks_of(folder: Rationed) -> Marks:
    """Mark a folder that has been listed, and its entries."""
    formats = list(all_formats())
    found = checkpoints_in(folder, formats, by_content=False)
    is_local = folder.location.is_local
    folder.allow(_LOCAL_LOOKS if is_local else _REMOTE_LOOKS)
    is_whole = any(each.entry is folder for each in found)
    entries = folder.entries or {}
    subfolders = [name for name, x in entries.items() if x.is_folder and not name.startswith(".")]

    doubts = _doubts(folder, found)
    is_sniffed = False
    if not is_whole and folder.can_afford(len(doubts)):
        with suppress(CkptlensError):
            found = checkpoints_in(folder, formats, by_content=True) if doubts else found
            is_sniffed = True
    # A remote subfolder may take any number of requests to list, so none is listed on a guess.
    may_descend = is_local and folder.can_afford(_LOOKS_PER_SUBFOLDER * len(subfolders))
    has_weights = not all(is_training_state(each.entry.name) for each in found)
    may_search = is_sniffed and (has_weights or may_descend or not subfolders)
    opened = found[0] if is_whole else _opened(folder, formats, may_search)

    names = dict(_formats_by_name(folder, found, formats))
    for name in subfolders if may_descend else ():
        with suppress(CkptlensError):
            names[name] = _name_of(_opened(folder.child(name), formats, True), formats)
    shares = dict.fromkeys(doubts if is_whole else (), Share("file", whole=""))
    if is_sniffed:
        shares |= _pointers(folder, _doubts(folder, found), formats)
    shares |= _shares(folder, found, opened)
    marks = {name: Mark(names.get(name), shares.get(name)) for name in names.keys() | shares}
    return Marks(_name_of(opened, formats), marks)


def _doubts(folder: Target, found: list[Found]) -> list[str]:
    """Name the files of which only the content can tell."""
    known = {name for each in found for name in (each.entry.name, *each.names)}
    return [
        name
        for name, entry in (folder.entries or {}).items()
        if not (entry.is_folder or name in known or name.startswith(".") or is_bystander(name))
    ]


def _pointers(
    folder: Target, names: list[str], formats: list[Format]
) -> Iterator[tuple[str, Share]]:
    """Yield the files that open a checkpoint beside them, as TensorFlow's `checkpoint` does."""
    for name in names:
        with suppress(CkptlensError), parsing(folder.url):
            if any(each.redirect(folder.child(name)) for each in formats):
                yield name, Share("file", whole=name)


def _opened(folder: Target, formats: list[Format], may_search: bool) -> Found | None:
    """Return what opening `folder` would choose, if it would, and if the looks suffice to tell."""
    with suppress(CkptlensError), parsing(folder.url):
        chosen = find_by_name(folder, formats.__iter__) or (
            only_checkpoint(folder, formats.__iter__, None)
            if may_search
            else find_ranks(folder, formats.__iter__)
        )
        return Found(*chosen) if chosen else None
    return None


def _name_of(opened: Found | None, formats: list[Format]) -> str | None:
    """Name the format as a listing would: an index or a set of ranks has that of its files."""
    if opened is None:
        return None
    reader, name = opened.format, opened.entry.name
    if isinstance(reader, JoinedRanks):
        layout = reader.save.layout
        return None if layout == "megatron" else "safetensors" if layout == "dcp" else "pytorch"
    if reader is PACKED:
        return _packed_format(name, formats)
    if reader.name == "shard-index":
        whole = re.sub(r"\.index(\.\w+)?\.json$", "", name).replace(".weights.json", ".h5")
        return _format_by_ending(whole, formats) or reader.name
    return reader.name


def _format_by_ending(name: str, formats: list[Format]) -> str | None:
    return next((each.name for each in formats if name.endswith(each.suffixes)), None)


def _packed_format(name: str, formats: list[Format]) -> str | None:
    """Name the format of the file inside a compressed one, or of the one that parts add up to."""
    whole = name.rpartition(".")[0] if part_number(name) else name
    inner = unpacked_name(whole)
    likely = _format_by_ending(inner, formats) if inner != name else None
    return likely or ("pytorch" if inner.endswith(".nemo") else None)


def _formats_by_name(
    folder: Target, found: Iterable[Found], formats: list[Format]
) -> Iterator[tuple[str, str | None]]:
    for name, entry in (folder.entries or {}).items():
        is_wrapped = part_number(name) == 1 or unpacked_name(name) != name or ".nemo" in name
        if is_wrapped and not entry.is_folder:
            yield name, _packed_format(name, formats)
    for each in found:
        if each.entry is not folder and each.format is not PACKED:
            yield each.entry.name, _settled(each, formats).name


def _settled(found: Found, formats: list[Format]) -> Format:
    """Tell whose a local `.ckpt` is, since TensorFlow and PyTorch both use that ending."""
    if found.entry.name.endswith(".ckpt") and found.entry.location.is_local:
        with suppress(CkptlensError), parsing(found.entry.url):
            return sniff(found.entry, formats) or found.format
    return found.format


def _shares(
    folder: Target, found: Iterable[Found], opened: Found | None
) -> Iterator[tuple[str, Share]]:
    """Yield the share of each file that has one. A later one for a name is the more exact."""
    for each in found:
        whole = "" if each.entry is folder else each.entry.name
        for name in each.names or [whole]:
            if (shard := shard_name(name)) and shard.is_one_of_several:
                yield name, Share("shard", shard.number, shard.total, whole if each.names else None)
            elif name != whole:
                yield name, Share("file", whole=whole)
    for name in folder.entries or ():
        if number := part_number(name):  # Any part opens them all.
            yield name, Share("part", number, int(name.lower().rpartition("of")[2]), name)
    if opened and isinstance(opened.format, JoinedRanks) and opened.format.save.folder is folder:
        yield from _rank_shares(opened.format.save)


def _rank_shares(save: FoundSave) -> Iterator[tuple[str, Share]]:
    ranks: dict[str, int] = {}
    for name in save.names:
        if save.layout == "numbered" and (match := re.fullmatch(NUMBERED, name)):
            ranks[name] = int(match[3])
        elif match := re.fullmatch(_RANK, name):
            ranks[name] = int(next(filter(None, match.groups())))
    for name in save.names if save.layout != "megatron" else ():
        # Names do not tell whether the last ranks are there, so no total is given.
        yield name, Share("rank" if name in ranks else "file", ranks.get(name), None, "")


def is_archive(name: str, mark: Mark) -> bool:
    """Tell whether a file is one to browse as a folder, unlike a checkpoint such as `a.pth.tar`."""
    return has_archive_ending(name) and (mark.format is None or name.endswith(".nemo"))
