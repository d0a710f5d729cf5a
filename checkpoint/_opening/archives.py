"""Adds to a listing what the archives and the compression around its files have to say."""

from functools import partial

from ...fs._internal import ArchiveRoot, format_size
from .._formats.packed import release_copies
from .._formats.target import Target
from .._model.listing import Check, FileCheck, Listing
from .._support.notes import Caveat


def with_wrappings(listing: Listing, target: Target, entry: Target) -> Listing:
    """Return the listing that `entry` gave, with its stored files, their checks and notes.

    `target` is the path that was given.
    """
    roots = entry.location._archives()
    unpacking = roots[0].backend.unpacking if roots else entry._unpacking
    files, notes, checks = dict(listing.files), list(listing.notes), list(listing.checks)
    if entry._stored_in:
        files.pop(entry.url, None)
        files = {file.url: file.blob.size for file in entry._stored_in} | files
    for root in roots:
        notes += (Caveat(f"{root.backend.url}: {x}.") for x in root.backend.remarks)
        # The path of an archive stands for all of it, and that of a member for what is opened.
        is_whole = len(root.start) >= len(target.location._parts)
        checks += _member_checks(root, None if is_whole else {*files, *_opened_urls(target)})
    if unpacking is None:
        return listing.replace(files=files)
    for url, stream in unpacking.streams.copy().items():
        if url in listing.files or entry.url.startswith(url.removesuffix("/") + "/"):
            size = format_size(stream.stored_bytes)
            notes.append(
                f"{url}: is compressed with {stream.kind}, so listing it took reading all {size}."
            )
            checks += [FileCheck(url, lambda: True)] * stream.is_checked  # Decoding tested it.

    def close() -> None:
        listing.close()
        release_copies(target)

    return listing.replace(files=files, notes=notes, checks=checks, close=close)


def _opened_urls(target: Target) -> list[str]:
    return [each.url for each in list(target._family.values()) if each._blob]


def _member_checks(root: ArchiveRoot, wanted: set[str] | None) -> list[Check]:
    def verify(path: str, url: str) -> bool:
        return root.backend.member(path, url)._verify()

    paths = root.backend.paths if root.backend.kind == "zip" else ()
    urls = {root.url((*root.start, path)): path for path in paths}
    return [
        FileCheck(url, partial(verify, path, url))
        for url, path in urls.items()
        if wanted is None or url in wanted
    ]
