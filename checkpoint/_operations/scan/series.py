"""Sorts a scan's files into series: one run's file of weights, from step to step."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..._support.file_roles import is_training_state
from ..._support.notes import Caveat
from .steps import split_at_step
from .walk import Candidate

_EPOCH = re.compile(r"(?i)(epoch[-_=.]?)\d+")
_SETTING = re.compile(
    r"(?i)(?<![a-z])(?:run|seed|rank|version|v|fold|trial|exp|job|lr|bs|wd)"
    r"[-_=]?\d+(?:\.\d+)?(?:e-\d+)?"
)
# A loss that turns negative or NaN is still a number, and that is the step that matters most.
_NUMBER = re.compile(r"(?i)(?<=[=_-])-?(?:\d+\.\d+|nan|inf)(?![a-z])|\d+")
# A short whole number after a word, as in `model2`, names a run, unless the word counts or scores.
_IN_A_NAME = re.compile(r"(?i)(?:^|(?<=[a-z])|(?<=[a-z][-_]))\d{1,5}(?!\.?\d)")
_CHANGING = re.compile(
    r"(?i)(?<![a-z])(?:e|ep|t|s|it|ba|batch|tok|f|val|ppl|bleu|wer|psnr|mae|mse|auc|map|[a-z]*"
    r"(?:step|iter|iteration|update|episode|token|sample|seen|loss|acc|accuracy|iou|score|reward))"
    r"s?[-_]?$"
)


class _File(NamedTuple):
    candidate: Candidate
    numbers: list[re.Match[str]]


def series_of_weights(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Return each series in step order. Files without a step, and training state, are in none."""
    alike: dict[tuple[str, ...], list[_File]] = defaultdict(list)
    for each in candidates:
        if each.step is not None:
            run, name, below = split_at_step(each.path, each.step)
            if not any(map(is_training_state, [name, *below.split("/")])):
                run, rest = (_EPOCH.sub(r"\1", x) for x in (run, f"{name}/{below}"))
                key = run, _NUMBER.sub("\0", rest), *_SETTING.findall(rest)
                alike[key].append(_File(each, [*_NUMBER.finditer(rest)]))
    return [series for files in alike.values() for series in _told_apart(files)]


def breaks_between(series: Sequence[Sequence[Candidate]]) -> list[str]:
    """Note each series that begins after another ends, as a resumed run's may."""
    by_end = sorted(series, key=_last_step)
    by_run = defaultdict(list)
    for each in by_end:
        by_run[run_of(each[0])].append(each)
    notes: list[str] = []
    for first, *_ in series:
        for others in by_run[run_of(first)], by_end:
            if ended := bisect_left(others, first.step or 0, key=_last_step):
                note = f"{first.path!r} is not compared with {others[ended - 1][-1].path!r}, as "
                elsewhere = f"{note}it is in another folder. If it resumes that run, diff them."
                renamed = Caveat(f"{note}the file's name has changed.")
                notes.append(elsewhere if others is by_end else renamed)
                break
    return notes


def _last_step(series: Sequence[Candidate]) -> int:
    return max(each.step or 0 for each in series)


def run_of(candidate: Candidate) -> str | None:
    """Return the folder that holds the steps of a file's run, without the number of any epoch."""
    if candidate.step is None:
        return None
    return _EPOCH.sub(r"\1", split_at_step(candidate.path, candidate.step)[0])


def _told_apart(files: list[_File]) -> list[list[Candidate]]:
    """Split by the numbers that name a run or differ within one step, as those of shards do."""
    places = []
    for place in range(len(files[0].numbers)):
        found = [(each.step or 0, numbers[place]) for each, numbers in files]
        is_step = all(x[0].isdigit() and step in (int(x[0]), 1000 * int(x[0])) for step, x in found)
        differs = len({(step, x[0]) for step, x in found}) > len(dict(found))
        if differs or (not is_step and all(_names_a_run(x) for _, x in found)):
            places.append(place)
    series: dict[tuple[str, ...], list[Candidate]] = defaultdict(list)
    for each, numbers in files:
        series[*(numbers[place][0] for place in places)].append(each)
    return list(series.values())


def _names_a_run(number: re.Match[str]) -> bool:
    name, at = number.string, number.start()
    return bool(_IN_A_NAME.match(name, at)) and not _CHANGING.search(name[:at])
