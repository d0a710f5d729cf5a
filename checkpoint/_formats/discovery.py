"""Finds the checkpoints in a folder, each once however many files it has."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from ...fs import AccessDenied, CkptlensError, FileChanged, StorageError
from ...fs._internal import parallel_each
from .._support.errors import CutShort, parsing
from .._support.file_roles import has_tensor_ending, is_draft
from .._support.order import natural_sorted
from .base import Format, list_with
from .packed import PACKED, part_number
from .sniffing import is_stand_in, last_resort, sniff, unrecognised
from .target import Target

# What lies beside checkpoints in numbers, and is not worth a request each to rule out.
_NEVER_CHECKPOINTS = (
    *(
        ".csv",
        ".json",
        ".jsonl",
        ".err",
        ".log",
        ".md",
        ".out",
        ".py",
        ".toml",
        ".txt",
        ".yaml",
        ".yml",
    ),
    *(".gif", ".jpeg", ".jpg", ".png", ".wav"),
)
_MAX_TRIED_BYTES = 8 << 20


class _Untold(Format):
    """Stands for the format of a file that is too damaged to tell."""

    name = ""

    def sniff(self, file: Target) -> bool:
        return False

    def open(self, target: Target) -> NoReturn:
        raise unrecognised(target, None)


UNTOLD = _Untold()


class Found(NamedTuple):
    format: Format
    """The likely format. Opening `entry` settles it."""
    entry: Target
    names: Collection[str] = ()
    """The entries of the folder that are part of it, if they are several."""


def checkpoints_in(
    folder: Target, formats: Iterable[Format], *, by_content: bool, damaged_too: bool = False
) -> list[Found]:
    """List the checkpoints directly in `folder`, in natural order, or the folder if it is one.

    A file with a checkpoint's usual ending counts unread, so that damaged ones are not passed
    over. With `by_content`, the other files are sniffed. With `damaged_too`, those count that may
    be checkpoints which are cut off or being written.
    """
    from .shard_index.spare import is_spare_index

    formats = list(formats)
    found: dict[str, Found] = {}
    covered: set[str] = set()
    for candidate in formats:
        with parsing(folder.url):
            groups = list(candidate.groups(folder))
        for group in groups:
            if group.entry is folder:
                return [Found(candidate, folder, group.names)]
            if group.entry.name not in covered:
                found[group.entry.name] = Found(candidate, group.entry, group.names)
                covered.update(group.names, [group.entry.name])

    def classify(name: str) -> None:
        likely = next((each for each in formats if name.endswith(each.suffixes)), None)
        if likely is None and by_content and not is_bystander(name):
            with suppress(AccessDenied):  # A name that leads out of its folder.
                likely = _sniff_quietly(folder.child(name), formats, damaged_too)
        if likely is not None:
            found[name] = Found(likely, folder.child(name))

    entries = folder.entries or {}
    names = [
        name
        for name, entry in entries.items()
        if not (entry.is_folder or name in covered or name.startswith("."))
    ]
    parts = dict.fromkeys(filter(part_number, names))
    if by_content:  # Any part opens them all, so the first stands for the rest.
        firsts = {name.rpartition(".")[0]: name for name in reversed(parts)}
        found |= {name: Found(PACKED, folder.child(name)) for name in firsts.values()}
    parallel_each(classify, [x for x in names if x not in parts], folder.location._io.small_width)
    if by_content and not found:  # Beside a checkpoint, one may be a copy of it.
        found = {x: Found(PACKED, folder.child(x)) for x in names if _is_packed_checkpoint(x)}
    return [found[x] for x in natural_sorted(found) if not is_spare_index(found[x].entry)]


def _is_packed_checkpoint(name: str) -> bool:
    from ...fs._internal import unpacked_name

    inner = unpacked_name(name)
    is_compressed = inner != name and (has_tensor_ending(inner) or inner == "model.tar")
    return is_compressed or name.endswith(".nemo")


def is_bystander(name: str) -> bool:
    return name.endswith(_NEVER_CHECKPOINTS) or ".tfevents." in name


def _is_worth_trying(file: Target) -> bool:
    """Tell a pickle that is small, or numbered like a step, from what may be a large data set."""
    return file.blob.size <= _MAX_TRIED_BYTES or any(map(str.isdigit, file.name))


def _sniff_quietly(file: Target, formats: list[Format], damaged_too: bool) -> Format | None:
    try:
        with parsing(file.url):
            if found := sniff(file, formats):
                return found
            is_suspect = damaged_too and has_tensor_ending(file.name)
            if is_suspect and _is_worth_trying(file) and (likely := last_resort(file, formats)):
                list_with(likely, file).close()  # Only reading a pickle tells if it has arrays.
                return likely
            is_suspect = is_suspect and (is_draft(file.name) or is_stand_in(file))
    except FileChanged:
        is_suspect = True
    except StorageError:
        raise  # Passing over it could make another checkpoint look like the only one.
    except CutShort:
        is_suspect = not file.name.endswith(".zip")
    except CkptlensError:
        is_suspect = False
    return UNTOLD if is_suspect and damaged_too else None
