"""Finds the training steps that paths name, as in `checkpoint-900/model.safetensors`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from ..._support.names import series_of
from ..._support.order import natural_sorted

_NUMBER = r"(\d{1,18}(?:k(?![a-z]))?)(?!\d)"
_EPOCH = re.compile(rf"epoch[-_=.]?{_NUMBER}", re.IGNORECASE)
_STEP_WORDS = (
    re.compile(rf"(?:step|iter|iteration|update|-ba)s?[-_=.]?{_NUMBER}", re.IGNORECASE),
    re.compile(rf"(?<!custom_)(?:checkpoint|ckpt)[-_=]?{_NUMBER}", re.IGNORECASE),
    _EPOCH,
    re.compile(rf"(?:^|/){_NUMBER}(?=/|$)"),
)
_NOT_STEPS = re.compile(
    r"\d+-of-\d+|\d{4}-\d\d-\d\d[-_T\d]*|q\d_\d|(?:rank|shard|rng_state|version|run|seed)[-_]?\d+"
    r"|(?:world[-_]?size|random_states|consolidated\.|(?<![a-z])(?:[tpdem]p|ws|gpu|node|fold))[-_]?\d+"
    r"|layer_\d+-model_\d+"
    r"|(?<!\d)\d(?:\.\d+)?e-\d+|(?<![\d.])\d\.\d+",
    re.IGNORECASE,
)
# A number that is joined to another word, as in `gpt2` or `7b`, is part of a name.
_BARE_STEP = re.compile(rf"(?:(?<![a-z\d])|model|weights|save){_NUMBER}(?![a-z])", re.IGNORECASE)
_NO_STEP = re.compile("best|final|last|latest", re.IGNORECASE)


def steps_in_order(paths: Iterable[str]) -> dict[str, int | None]:
    """Return each path's step, the earliest first. Those with none, such as `final`, come last.

    Where a path has several numbers, its series decides: a step changes, the 50 of `resnet-50` not.
    """
    candidates = {path: step_candidates(path) for path in natural_sorted(list(paths))}
    seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    for path, numbers in candidates.items():
        for place, number in enumerate(numbers):
            seen[series_of(path), place].add(number)
    steps = {}
    for path, numbers in candidates.items():
        changing = [n for place, n in enumerate(numbers) if len(seen[series_of(path), place]) > 1]
        if numbers:
            steps[path] = (changing or numbers)[0]
    ordered = sorted(steps, key=steps.__getitem__)
    if all(map(_EPOCH.search, ordered)):  # Some loops count their steps anew in each epoch.
        ordered.sort(key=lambda path: _numbers(_EPOCH, path)[-1])
    return {path: steps.get(path) for path in (*ordered, *candidates)}


def split_at_step(path: str, step: int) -> tuple[str, str, str]:
    """Return the run's folder, the name in it that has the step, and the path below that."""
    names = path.split("/")
    worded = (at for word in _STEP_WORDS for at, x in enumerate(names) if step in _numbers(word, x))
    bare = (at for at in reversed(range(len(names))) if step in step_candidates(names[at]))
    at = next(chain(worded, bare), len(names) - 1)
    while at and any(step in _numbers(word, names[at - 1]) for word in _STEP_WORDS):
        at -= 1  # As in `checkpoint-9/global_step9/`.
    return "/".join(names[:at]), names[at], "/".join(names[at + 1 :])


def step_candidates(path: str) -> list[int]:
    """Return the numbers that could be the step, the likeliest first."""
    if named := [number for word in _STEP_WORDS for number in reversed(_numbers(word, path))]:
        return named
    for name in reversed(path.split("/")):
        bare = _numbers(_BARE_STEP, _NOT_STEPS.sub("", name))
        if bare or _NO_STEP.search(name):  # A number further up is the run's.
            return bare
    return []


def _numbers(pattern: re.Pattern[str], text: str) -> list[int]:
    return [int(digits.lower().replace("k", "000")) for digits in pattern.findall(text)]
