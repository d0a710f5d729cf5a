"""Folds the variables of repeated layers and experts into one row each, with a count."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from .._model.listing import Listing

# A part of a name that is a number, or `layer_3` and its kin. `fc1` and `ln_2` are not repeats.
NUMBER = re.compile(
    r"(?i)(?:(?<![^./])|(?<=layer_)|(?<=layers_)|(?<=block_)|(?<=blocks_)|(?<=expert_)"
    r"|(?<=experts_)|(?<=layer)|(?<=block)|(?<=_with_weights-))(0|[1-9][0-9]{,8})(?![^./])"
)
_MAX_NUMBERS = 8

_Place = tuple[int, ...]


def folded(listing: Listing) -> tuple[Listing, list[int]]:
    """Return a row for each set that differs only in numbers, and how many each stands for.

    A name such as `layers.{0-3,5}.experts.{0-7}.w` stands for every combination, and no other.
    """
    groups: dict[tuple[object, ...], dict[_Place, int]] = defaultdict(dict)
    kinds = {
        spec: f"{spec.dtype.name} {spec.shape} {spec.nbytes}" for spec in listing.spec_counts()
    }
    for row, (name, spec) in enumerate(zip(listing.names, listing.specs, strict=True)):
        parts = NUMBER.split(name, _MAX_NUMBERS)
        groups[kinds[spec], *parts[::2]][tuple(map(int, parts[1::2]))] = row
    found = []
    for (_, *texts), rows in groups.items():
        for box, count in _boxes(rows):
            name = "".join(map(str, chain(*zip(texts, [*map(spelled, box), ""], strict=True))))
            found.append((rows[tuple(numbers[0] for numbers in box)], name, count))
    found.sort()
    kept = listing.take([row for row, _, _ in found])
    return kept.replace(names=[name for _, name, _ in found]), [count for _, _, count in found]


def _boxes(places: Iterable[_Place]) -> Iterator[tuple[list[list[int]], int]]:
    """Cover the places exactly with products of sets of numbers, and give the size of each."""
    rests: dict[int, list[_Place]] = defaultdict(list)
    for place in sorted(places):
        if not place:
            yield [], 1
            return
        rests[place[0]].append(place[1:])
    alike: dict[tuple[_Place, ...], list[int]] = defaultdict(list)
    for number, rest in rests.items():
        alike[tuple(rest)].append(number)
    for shared, numbers in alike.items():
        yield from (([numbers, *box], len(numbers) * count) for box, count in _boxes(shared))


def spelled(numbers: list[int]) -> str:
    """Write rising numbers as `{0-3,5}`."""
    runs = ([x for _, x in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    text = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{{{text}}}" if numbers[1:] else text
