"""Finds the checksums that a publisher gave for whole files, and tests the files against them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from ....fs import AccessDenied, CkptlensError, FailedPrecondition, InvalidArgument, NotFound
from ....fs._internal import expect_progress, parallel_map
from ..._documents.verify import Problem, PublishedChecksum
from ..._encodings.digests import GIT_BLOB, file_digests
from ..._formats.sniffing import diagnosis
from ..._formats.target import Target
from ..._support.errors import CorruptCheckpoint
from ..._support.names import some_names
from ..._support.notes import Caveat
from . import checksum_lists

# The folders in which stores name a file by its content: Hugging Face's and Ollama's, OCI's, LFS's.
_STORE = r"(^|/)(blobs|sha256|objects/../..)/[^/]+$"
_FILES_AT_ONCE = 4


class Claim(NamedTuple):
    file: Target
    algorithms: tuple[str, ...]
    digest: str
    source: str
    """Who says so: the name of a list, "its name", or "the Hub"."""
    is_certain: bool = True
    """False if the digest may be that of something else: an address, or another folder's file."""


class Outcome(NamedTuple):
    checksums: list[PublishedChecksum]
    problems: list[Problem]
    notes: list[str]


def check_published(files: Iterable[Target], folders: list[Target]) -> Outcome:
    """Test `files` against every checksum that is at hand.

    In `folders`, which are being verified as a whole, also test whatever else their lists name.
    """
    files = list(files)
    outcome = Outcome([], [], [])
    width = max((file.location._io.small_width for file in files), default=1)
    named = [*files, *(link for folder in folders for link in _links_in(folder))]
    claims = [claim for claim in parallel_map(_own_claim, named, width) if claim]
    homes = dict.fromkeys([*(file.parent for file in files), *folders])
    wanted = set(files)
    for home in homes:
        for listed in _lists_in(home, [file for file in files if file.parent is home]):
            if listed not in wanted:  # A checkpoint can have a list's ending.
                claims += _listed_claims(listed, None if home in folders else wanted, outcome.notes)
    # A release of several models has one list above their folders.
    for above in {home.parent for home in homes if home.entries} - {*homes}:
        with suppress(CkptlensError):
            for listed in _lists_in(above, []) if above.entries else ():
                claims += (x for x in _listed_claims(listed, wanted, []) if x.is_certain)

    by_file: dict[Target, list[Claim]] = defaultdict(list)
    for claim in dict.fromkeys(claims):
        by_file[claim.file].append(claim)
    expect_progress(sum(file.blob.size for file in by_file))
    computed = parallel_map(
        lambda file: file_digests(
            file.blob, {name for x in by_file[file] for name in x.algorithms}
        ),
        by_file,
        _FILES_AT_ONCE,
    )
    for each, digests in zip(by_file.values(), computed, strict=True):
        for claim in each:
            _judge(claim, digests, outcome)
    return outcome


def _judge(claim: Claim, digests: Mapping[str, str], outcome: Outcome) -> None:
    algorithm = max(claim.algorithms, key=lambda name: digests[name] == claim.digest)
    computed = digests[algorithm]
    url, ok = claim.file.url, computed == claim.digest
    if ok or claim.is_certain:
        outcome.checksums.append(PublishedChecksum(url, claim.source, algorithm, ok))
    if ok:
        return
    message = (
        f"{url}: does not have the {algorithm} checksum that {claim.source} gives: "
        f"published {claim.digest}, computed {computed}."
    )
    if claim.is_certain:
        cause = "It is damaged, or is not the file that was published."
        outcome.problems.append(Problem(CorruptCheckpoint.code, f"{message} {cause}"))
    else:
        outcome.notes.append(Caveat(f"{message} It is damaged, or that is of something else."))


def _own_claim(file: Target) -> Claim | None:
    """Return the digest that storage gives, or that is the name of the file or of its target."""
    if digest := file.location._published_sha256():
        return Claim(file, ("sha256",), digest, "the Hub") if file.is_file else None
    for path in dict.fromkeys([file.location._real_path(), f"{file.parent.name}/{file.name}"]):
        match = re.search(r"(?i)/(sha256[-:])?([0-9a-f]{64}|[0-9a-f]{40})$", path)
        if match and file.is_file:
            is_certain = bool(match[1] or re.search(_STORE, path))
            source = "its name" if path.endswith(f"/{file.name}") else "the name that it links to"
            if len(match[2]) == 64:
                return Claim(file, ("sha256",), match[2].lower(), source, is_certain)
            if is_certain:  # The Hub's cache names a file that is not in LFS as Git does.
                return Claim(file, (GIT_BLOB,), match[2].lower(), source)
    return None


def _links_in(folder: Target) -> list[Target]:
    entries = (folder.entries or {}).values()
    return [folder.child(each.name) for each in entries if each.is_link and not each.is_folder]


def _lists_in(folder: Target, files: list[Target]) -> list[Target]:
    if folder.entries is not None:
        names = [name for name, info in folder.entries.items() if not info.is_folder]
        return [folder.child(name) for name in names if checksum_lists.is_list(name)]

    def is_there(name: str) -> bool:
        try:  # Some servers answer any address with a page.
            return folder.child(name).is_file and not diagnosis(folder.child(name))
        except CkptlensError:  # Others answer a name that they do not know with any error.
            return False

    names = [*checksum_lists.USUAL_NAMES]
    names += (file.name + ending for file in files for ending in checksum_lists.USUAL_ENDINGS)
    found = parallel_map(is_there, names, folder.location._io.small_width)
    return [folder.child(name) for name, there in zip(names, found, strict=True) if there]


def _listed_claims(listed: Target, wanted: set[Target] | None, notes: list[str]) -> Iterator[Claim]:
    """Yield what a list says of the `wanted` files, or of any. Add notes on what it cannot say."""
    subject = _subject(listed)
    if wanted is not None and subject is not None and subject not in wanted:
        return
    try:
        if listed.blob.size > checksum_lists.MAX_LIST_BYTES:
            return  # No list is so long. It is a file of another kind, with such an ending.
        lines, senseless = checksum_lists.read_list(listed.blob)
    except (AccessDenied, FailedPrecondition, NotFound) as error:
        notes.append(Caveat(f"A list of checksums could not be read. {error}"))
        return
    absent = []
    folder, names = listed.parent, {file.name.casefold() for file in wanted or ()}
    levels = zip(*(line.path.split("/")[:-1] for line in lines if line.path), strict=False)
    shared = "/".join(level[0] for level in takewhile(lambda x: len(set(x)) == 1, levels))
    for path, algorithms, digest in lines:
        if wanted is not None and path and path.rpartition("/")[2].casefold() not in names:
            continue
        file, is_certain = (subject, True) if path is None else (_file_at(folder, path), True)
        if path and shared and file is None:
            # A list that was made from elsewhere has the way to this folder before each name.
            file = _file_at(folder, path.removeprefix(shared).lstrip("/"))
            is_elsewhere = re.match(r"/|\.\./|\w:", shared) or shared.endswith(folder.name)
            is_certain = bool(subject or is_elsewhere)
        if file is None:
            absent.append(path or "a file that it does not name")
        elif file is not listed and (wanted is None or file in wanted):
            yield Claim(file, algorithms, digest, listed.name, is_certain)
    if not lines and not senseless:
        notes.append(Caveat(f"{listed.url}: lists no checksum."))
    if senseless:
        more = f", nor are {len(senseless) - 1:,} more" if senseless[1:] else ""
        notes.append(Caveat(f"{listed.url}: line {senseless[0]:,} is not a checksum{more}."))
    if absent and (wanted is None or subject is not None):
        notes.append(Caveat(f"{listed.url}: lists {some_names(absent)}, not found in the folder."))


def _subject(listed: Target) -> Target | None:
    """Return the file that the list is named after, with or without that file's own ending."""
    name, folder = checksum_lists.subject_of(listed.name), listed.parent
    if name is None or folder.has_file(name):
        return None if name is None else folder.child(name)
    stems = [x for x in folder.entries or () if x.rpartition(".")[0] == name]
    stems = [x for x in stems if not checksum_lists.is_list(x) and folder.has_file(x)]
    return folder.child(stems[0]) if len(stems) == 1 else None


def _file_at(folder: Target, path: str) -> Target | None:
    """Return the file at a listed path. A list from Windows may have it in another case."""
    path = path.removeprefix("./")
    if "/" not in path and folder.entries is not None and path not in folder.entries:
        alike = [name for name in folder.entries if name.casefold() == path.casefold()]
        path = alike[0] if len(alike) == 1 else path
    with suppress(AccessDenied, FailedPrecondition, InvalidArgument):
        return folder.child(path) if folder.child(path).is_file else None
    return None
