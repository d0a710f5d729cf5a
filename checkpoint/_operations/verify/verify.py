"""The verify operation, which checks that a checkpoint, and the folder that it is in, is whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ....fs import (
    AccessDenied,
    CkptlensError,
    FileChanged,
    InvalidArgument,
    LimitExceeded,
    Location,
    NotFound,
    Registry,
    StorageError,
)
from ....fs._internal import Job, Progress
from ..._documents.results import Skipped
from ..._documents.verify import OtherCheckpoint, Problem, VerifyResult
from ..._formats.sniffing import is_stand_in
from ..._formats.target import Target
from ..._model.listing import FileCheck, Listing
from ..._opening.checkpoint import Checkpoint, open_checkpoint
from ..._opening.detect import detect
from ..._opening.neighbours import folders_entered
from ..._opening.request import Uri, ViewName, located
from ..._support.errors import (
    NoSingleCheckpoint,
    OtherKind,
    UnknownFormat,
    UnsupportedFeature,
    parsing,
)
from ..._support.file_roles import is_draft
from ..._support.names import some_names
from ..._support.notes import Caveat, Loss, OtherWeights, Unlisted, about
from ..._support.whole_parts import without_whole_parts
from ..audit.allowed import ALLOWED, JOBLIB_ARRAY, NESTED_LOADER
from ..execution.chunks import DAMAGE
from ..execution.executor import Executor
from ..fingerprint.digests import uncovered_scales
from ..fingerprint.lock import read_lock
from ..finite import mask_notes
from ..inputs import Examination, Globs, as_list
from .against import compare_with_lock
from .folder import companions_in, subfolder_notes
from .published import check_published
from .variables import Finding, examine_variables, run_checks

if TYPE_CHECKING:
    from distributed import Client


def verify(
    source: Uri | Checkpoint,
    *,
    finite: bool = False,
    include: Globs = None,
    exclude: Globs = None,
    registry: Registry | None = None,
    workers: int | None = None,
    client: Client | None = None,
    progress: Progress | None = None,
    allow_masks: bool = False,
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
    against: Uri | None = None,
) -> VerifyResult:
    """Check the structure, the sizes and every checksum, and with `finite` the values too.

    For a folder, that covers every checkpoint directly in it. Damage is reported, even if it keeps
    a checkpoint from opening. A path at which there is nothing, a file of another kind, or storage
    that fails, raises: that says nothing about any checkpoint.

    `against` is a lock file that `fingerprint` wrote. Each variable that has changed, is missing or
    is extra is then a problem. The view is the lock's, unless one is given.
    """
    lock = None if against is None else read_lock(located(against, registry))
    if lock and lock.view == "model":
        view = view or "model"
    comparison = None
    include, exclude = as_list(include), as_list(exclude)
    location = source._location if isinstance(source, Checkpoint) else located(source, registry)
    with Examination(registry, strict=strict, view=view, base=base) as examination:
        examination.enter_context(Job(location._io, workers, progress))
        work = _Verification(Executor(location._io, client), finite, allow_masks, include, exclude)
        try:
            checkpoint = examination.open(
                source if isinstance(source, Checkpoint) else location, partial=True
            )
        except DAMAGE as error:
            named = [location, examination.viewing and examination.viewing.base]
            if not all(_is_damage(error, each) for each in named if isinstance(each, Location)):
                raise
            main, target = _Report(location.url), Target(location._pinned())
            main.problems.append(Problem(error.code, str(error)))
            entry = None
            if target.is_file:
                work.files[target.url] = target
        else:
            listing = _selection(examination, checkpoint, include, exclude)
            if lock:  # First, so that checksums are computed on the way.
                comparison, changes, unread = compare_with_lock(
                    work.executor, listing, lock, include, exclude
                )
                examination.notes += uncovered_scales(listing.select(lock.include, lock.exclude))
            main = work.examine(checkpoint, listing)
            if lock:
                main.problems += changes
                main.skipped += unread
            target, entry = checkpoint._opening.target, checkpoint._opening.entry
            work.files |= {x.url: x for x in target._through}  # For their published checksums.
            target = target._inside or target

        # Here missing parts are problems, and other sets of weights are verified too.
        examination.notes = [
            str(note) if isinstance(note, OtherWeights) and not lock else note
            for note in examination.notes
            if not isinstance(note, Loss)
        ]
        folders = folders_entered(target, set(main.files), entry) if target._is_folder else []
        others = [x for folder in folders for x in work.examine_others(folder, main.format)]
        if finite and view != "model":
            others += work.examine_unlisted(examination.notes)
        others = [x for x in others if main.format or x.problems != main.problems]  # Itself again.
        published = check_published(work.files.values(), folders)

    verdicts: dict[str, bool] = {}
    for each in published.checksums:
        verdicts[each.file] = verdicts.get(each.file, True) and each.ok
    problems = [*main.problems]
    problems += (replace(x, variable=None) for other in others for x in other.problems)
    problems += published.problems
    skipped = [*main.skipped]
    skipped += (Skipped(about(x.uri, y.name), y.reason) for x in others for y in x.skipped)
    masks = [*main.masks, *(about(other.uri, name) for other in others for name in other.masks)]
    examination.notes += work.notes + published.notes + mask_notes(masks, allow_masks)
    if lock and (lock.include or lock.exclude):
        globs = [f"--include {x!r}" for x in lock.include]
        globs += (f"--exclude {x!r}" for x in lock.exclude)
        examination.notes.append(f"The lock covers only what {' '.join(globs)} selects.")
    if lock and (unlocked := [x.uri for x in others if x.variables]):
        examination.notes.append(Caveat(f"Not compared with the lock: {some_names(unlocked)}."))
    examination.skip(skipped)
    result = VerifyResult(
        main.uri,
        not problems,
        tuple(dict.fromkeys(problems)),
        main.format,
        len(main.files),
        main.variables,
        *main.checksum_counts(verdicts),
        other_checksums=main.other_checksums,
        skipped=tuple(skipped),
        masks=tuple(masks),
        published=tuple(published.checksums),
        others=tuple(other.summary(verdicts) for other in others),
        against=comparison,
    )
    return examination.concluded(result)


class _Report:
    """What was found in one checkpoint."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.format: str | None = None
        self.files: list[str] = []
        self.problems: list[Problem] = []
        self.skipped: list[Skipped] = []
        self.masks: list[str] = []
        self.variables = self.checksummed = self.other_checksums = 0
        self.unprotected: Counter[str | None] = Counter()
        """How many variables have no checksum of their own, by the file that holds them."""
        self.file_checks: dict[str, bool] = {}
        """The verdicts of the checksums that archives keep, by the URL of what each covers."""

    def checksum_counts(self, published: Mapping[str, bool]) -> tuple[int, int]:
        """Count the variables that passed a checksum, their file's included, and that have none."""
        published = {**self._archives_verdicts(), **published}
        of_all = [published.get(url) for url in self.files if not url.endswith(".json")]
        everywhere = all(of_all) if of_all and None not in of_all else None
        counts: Counter[bool | None] = Counter()
        for url, count in self.unprotected.items():
            counts[published.get(url) if url in self.files else everywhere] += count
        return self.checksummed + counts[True], counts[None]

    def _archives_verdicts(self) -> dict[str, bool]:
        verdicts = {}
        for url in self.files if self.file_checks else ():
            around = url
            while around and around not in self.file_checks:
                around = around.rpartition("/")[0]
            if around:
                verdicts[url] = self.file_checks[around]
        return verdicts

    def summary(self, published: Mapping[str, bool]) -> OtherCheckpoint:
        ok = not self.problems and all(published.get(url, True) for url in self.files)
        counts = self.checksum_counts(published)
        return OtherCheckpoint(self.uri, ok, self.format, self.variables, *counts)


class _Verification:
    """The options of one call, and the files that it has been through."""

    def __init__(
        self,
        executor: Executor,
        finite: bool,
        allow_masks: bool,
        include: list[str],
        exclude: list[str],
    ) -> None:
        self.executor = executor
        self._finite = finite
        self._allow_masks = allow_masks
        self._patterns = include, exclude
        self._urls: dict[str, None] = {}
        self._other_notes: dict[str, list[str]] = {}
        self.files: dict[str, Target] = {}
        self.notes: list[str] = []

    def examine(self, checkpoint: Checkpoint, listing: Listing) -> _Report:
        report = _Report(checkpoint.uri)
        report.format, report.files = checkpoint.format, checkpoint.files
        report.variables = len(listing)
        report.problems += (Problem(error.code, str(error)) for error in checkpoint.problems)
        findings = examine_variables(self.executor, listing, self._finite)
        for name, finding in zip(listing.names, findings, strict=True):
            self._record(report, finding)
            report.checksummed += finding.checksummed is True
            if finding.checksummed is False:
                report.unprotected[finding.file] += 1
            if finding.is_mask:
                report.masks.append(name)
        for check, finding in run_checks(checkpoint):
            self._record(report, finding)
            if isinstance(check, FileCheck) and (finding.checksummed or finding.problem):
                report.file_checks[check.what.removesuffix("/")] = not finding.problem
            report.other_checksums += finding.checksummed is True
        self.notes += _pickle_notes(checkpoint)
        self._urls |= dict.fromkeys(checkpoint.files)
        self.files |= {file.url: file for file in checkpoint._opening.files(checkpoint.files)}
        return report

    def examine_others(self, folder: Target, format: str | None) -> list[_Report]:
        companions = companions_in(folder, format, self._urls)
        self.notes += companions.notes
        reports = [self._examine_other(x) for x in companions.files if x.url not in self._urls]
        each_notes, gaps = without_whole_parts(list(self._other_notes.values()))
        self.notes += gaps
        for url, notes in zip(self._other_notes, each_notes, strict=True):
            self.notes += (about(url, note) for note in notes if isinstance(note, Caveat))
        self.notes += subfolder_notes(folder, list(self._urls))
        return reports

    def examine_unlisted(self, notes: list[str]) -> list[_Report]:
        """Go through the files that hold values which the checkpoint does not list."""
        urls = [url for note in notes if isinstance(note, Unlisted) for url in note.urls]
        return [self._examine_other(self.files[url]) for url in urls if url in self.files]

    def _examine_other(self, file: Target) -> _Report:
        try:
            with open_checkpoint(file.location, partial=True) as checkpoint:
                self._other_notes[file.url] = checkpoint.notes
                listing = checkpoint._listing.select(*self._patterns)
                if not checkpoint.problems:
                    listing.check_expansion()
                return self.examine(checkpoint, listing)
        except CkptlensError as error:
            if isinstance(error, StorageError) and not isinstance(error, FileChanged):
                raise
            report = _Report(file.url)
            if isinstance(error, DAMAGE) and not _may_be_sound(file, error):
                report.problems.append(Problem(error.code, str(error)))
            else:
                report.skipped.append(Skipped(file.url, str(error)))
            if not isinstance(error, AccessDenied | FileChanged):
                self.files[file.url] = file
            return report

    def _record(self, report: _Report, finding: Finding) -> None:
        if finding.problem and not (finding.is_mask and self._allow_masks):
            report.problems.append(finding.problem)
        if finding.skipped:
            report.skipped.append(finding.skipped)


def _pickle_notes(checkpoint: Checkpoint) -> list[str]:
    """Point to `audit` if a pickle names more than constructors, since whole is not safe."""
    named = None
    with suppress(*DAMAGE, LimitExceeded, UnsupportedFeature):  # The checks have reported it.
        named = checkpoint.metadata.get("pickle_globals")
    usual = ALLOWED | {JOBLIB_ARRAY, NESTED_LOADER}
    if not isinstance(named, list) or not (names := [x for x in map(str, named) if x not in usual]):
        return []
    return [
        f"{checkpoint.uri}: loading it would call {some_names(names)}. Whole does not mean safe: "
        "see `ckptlens audit`."
    ]


def _may_be_sound(file: Target, error: CkptlensError) -> bool:
    """Tell whether a file beside the checkpoint, which did not open, may be as it should be."""
    if isinstance(error, OtherKind) or is_draft(file.name):
        return True
    is_anything = file.name.endswith((".bin", ".pkl"))  # Such as raw values, or a tokenizer.
    return is_anything and isinstance(error, UnknownFormat) and not is_stand_in(file)


def _selection(
    examination: Examination, checkpoint: Checkpoint, include: list[str], exclude: list[str]
) -> Listing:
    try:
        return examination.select(checkpoint, include, exclude)
    except (InvalidArgument, LimitExceeded):
        if not checkpoint.problems:
            raise
        return checkpoint._listing.take([])  # The damage explains a missing name or an absurd size.


def _is_damage(error: CkptlensError, location: Location) -> bool:
    """Tell a damaged checkpoint from a path that leads to no single checkpoint."""
    if isinstance(error, NotFound):
        target = Target(location)
        try:
            with parsing(target.url):
                detect(target)  # If this finds the checkpoint, what is missing is a part of it.
        except NotFound:
            return False
    return not isinstance(error, NoSingleCheckpoint | OtherKind)
