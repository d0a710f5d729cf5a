"""The audit operation, which says what loading a file, or any file in a folder, would call."""

from __future__ import annotations

import re

from ....fs import InvalidArgument, IsAFolder, NotFound, Registry
from ....fs._internal import Job, Progress, add_progress, expect_progress, parallel_map
from ..._documents.results import Skipped
from ..._documents.trust import AuditedFile, AuditResult
from ..._encodings.json_text import read_json
from ..._formats.packed import member_at, part_number
from ..._formats.target import Target
from ..._model.listing import Listing
from ..._opening.checkpoint import Checkpoint
from ..._opening.parts import part_notes
from ..._opening.request import Uri, located
from ..._support.errors import CorruptCheckpoint
from ..._support.names import matcher, some_names
from ..._support.notes import Caveat
from ..inputs import Examination, Globs, as_list
from .files import FileAudit

_FILES_AT_ONCE = 8


def audit(
    source: Uri | Checkpoint,
    *,
    allow: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    strict: bool = False,
) -> AuditResult:
    """List what the usual loaders would call, beyond constructors of tensors and containers.

    A folder or a repository is audited with all that is below it. `allow` has globs for more dotted
    names to permit. What cannot be parsed is reported, and is never `ok`. Nothing is loaded.
    """
    location = source._location if isinstance(source, Checkpoint) else located(source, registry)
    with Examination(registry, strict=strict) as examination:
        examination.enter_context(Job(location._io, workers, progress))
        target = Target(location._pinned())
        files, unparsed = _files_at(target, examination)
        expect_progress(len(files))

        def examine(file: Target) -> FileAudit:
            done = FileAudit(file)
            done.run(must_be_known=file.url == target.url)
            add_progress(1)
            return done

        audits = parallel_map(examine, files, min(location._io.small_width, _FILES_AT_ONCE))

    permits = [*map(matcher, as_list(allow))]
    found = dict.fromkeys(finding for each in audits for finding in each.findings)
    excused = {x for x in found if "." in x.name and any(permit(x.name) for permit in permits)}
    findings = tuple(x for x in found if x not in excused)
    unparsed += dict.fromkeys(x for each in audits for x in each.unparsed)
    if not (unparsed or found or any(each.kind for each in audits)):
        raise InvalidArgument(f"{location.url}: holds no model, pickle or config to audit.")
    examination.notes += (note for each in audits for note in each.notes)
    if programs := [url.removeprefix(f"{location.url}/") for x in audits for url in x.programs]:
        examination.notes.append(f"Programs are not examined: {some_names(programs)}.")
    if unparsed:
        names = some_names(list(dict.fromkeys(each.name for each in unparsed)))
        examination.notes.append(Caveat(f"Not parsed, and so not known to be safe: {names}."))
    result = AuditResult(
        location.url,
        not findings and not unparsed,
        findings,
        tuple(unparsed),
        tuple(sorted({x.name for x in excused}.union(*(each.allowed for each in audits)))),
        tuple(url for each in audits for url in each.remote_code),
        tuple(AuditedFile(each.url, each.kind, each.pickles) for each in audits),
    )
    return examination.concluded(result)


def _files_at(target: Target, examination: Examination) -> tuple[list[Target], list[Skipped]]:
    """Return the files that a path stands for, and the folders that could not be entered."""
    if not target.is_file:
        target = member_at(target) or target
    if target.is_file:
        if target.name.endswith(".index.json"):
            return _shards(target), []
        alone = Listing.of([], files={target.url: target.blob.size})
        examination.notes += part_notes(target, alone)
        return [target], []
    if target.entries:
        return _below(target)
    try:
        target.blob  # noqa: B018
    except IsAFolder:
        return [], []
    except NotFound:
        pass
    # It is a prefix, or a folder that storage will not list. If it is nothing, this says so.
    checkpoint = examination.open(target.location)
    examination.notes.append(Caveat(f"{target.url}: only the checkpoint's own files were audited."))
    return list(checkpoint._opening.files(checkpoint.files)), []


def _shards(index: Target) -> list[Target]:
    match read_json(index.blob):
        case {"weight_map": dict(places)} if all(type(x) is str for x in places.values()):
            return [index.sibling(name) for name in sorted(set(places.values()))]
    raise CorruptCheckpoint(f"{index.url}: has no weight_map that names its shards.")


def _below(top: Target) -> tuple[list[Target], list[Skipped]]:
    files, closed, pending = [], [], [top]
    while pending:
        folder = pending.pop()
        if folder.entries is None:
            closed.append(Skipped(folder.url, "The folder cannot be listed."))
        below, wholes = [], set()
        for name, entry in (folder.entries or {}).items():
            child = folder._relative(folder.location._below(name))
            if entry.is_folder and entry.is_link:
                closed.append(Skipped(child.url, "It is a link to a folder. Audit that folder."))
            elif entry.is_folder:
                below += [child] * (name != ".git")
            elif not part_number(name):
                files.append(child)
            elif (whole := re.sub(r"(?i)\d+(of\d+)$", r"\1", name)) not in wholes:
                wholes.add(whole)  # One part of a file that was cut up stands for them all.
                files.append(child)
        pending += reversed(below)
    return files, closed
