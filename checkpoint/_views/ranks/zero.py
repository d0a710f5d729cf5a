"""Joins a DeepSpeed ZeRO save, whose float32 weights lie in flat buffers beside Adam's moments.

The model file's `param_shapes` lists the trained parameters of each group in order.

    stages 1, 2   a group's buffer:  | a a a a a b b b b c c c . |     . is padding
                                     | rank 0  | rank 1  | rank 2 |
    stage 3       rank 0's buffers:  | a a a b b c c |     each has ceil(size / ranks) elements
                  rank 1's buffers:  | a a . b b c . |     of every parameter

Frozen parameters and buffers are in the model file, in the model's dtype. In stage 3 each rank has
a model file, with its fragment of each frozen parameter, and an empty stand-in for every parameter.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from math import prod
from typing import Any

from ..._engine.reshaped import Cropped, Reshaped
from ..._engine.source import Source
from ..._engine.tiled import Tile, Tiled
from ..._model.listing import Listing
from ..._model.rows import NO_TRAITS, Row, TensorSpec
from ..._support.errors import CorruptCheckpoint
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..context import GaveStateDict
from .rank import Rank, Save, described

_OPTIMIZER = "optimizer_state_dict."
_PARTITIONS = f"{_OPTIMIZER}single_partition_of_fp32_groups"
_FLAT_GROUPS = f"{_OPTIMIZER}fp32_flat_groups"
_PADDINGS = f"{_OPTIMIZER}param_alignment_paddings"
_WORLD = f"{_OPTIMIZER}partition_count"
_FRAGMENTS = "frozen_param_fragments."
_SAME_ON_EVERY_RANK = re.compile(
    r"(^ds_version|^global_steps|\.(zero_stage|partition_count|cur_iter|0\.step|0\.lr))$"
)
_LAYOUT_KEYS = ("param_shapes", "frozen_param_", "shared_params", "buffer_names")

_Shapes = dict[str, tuple[int, ...]]


class _Buffer:
    """Flat rows end to end, as one run of elements."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._sources = [cache(row.source) for row in rows]
        self._starts = list(accumulate((row.spec.size for row in rows), initial=0))
        self.size = self._starts[-1]

    def tiles(self, start: int, count: int, at: int) -> Iterator[Tile]:
        """Yield the tiles that put `count` elements from `start` at element `at` of a tensor."""
        number, stop = bisect_right(self._starts, start) - 1, start + count
        while start < stop:
            size = min(stop, self._starts[number + 1]) - start
            crop = partial(_cropped, self._sources[number], start - self._starts[number], size)
            yield Tile((at,), (size,), crop)
            number, start, at = number + 1, start + size, at + size


def zero_rank(rank: Rank) -> Listing:
    """Keep what joining needs of any file but the first model file, which is needed whole."""
    listing, metadata = rank.listing, rank.listing.load_metadata()
    step = next((name for name in listing.names if name.endswith(".step")), None)
    flat = (_PARTITIONS, _FLAT_GROUPS, _FRAGMENTS)
    kept = {
        key: value
        for key, value in metadata.items()
        if _SAME_ON_EVERY_RANK.search(key) or (not rank.number and key.startswith(_PADDINGS))
    }
    wanted = (name == step or name.startswith(flat) for name in listing.names)
    return listing.where(wanted).replace(metadata=kept)


def world_size(save: Save, optimizers: Sequence[Rank]) -> int:
    """Return how many ranks saved, once their optimizers' files agree on which save this is."""
    _check_same_save(save, optimizers)
    counts = optimizers[0].listing.load_metadata().get(_WORLD)
    counts = counts if isinstance(counts, Sequence) else [counts]
    if not counts or not all(type(count) is int and count > 0 for count in counts):
        raise save.foreign(optimizers[0], "it has no partition_count")
    if min(counts) < max(counts):
        raise save.unsupported("ZeRO groups that are split over different ranks, as experts are")
    return int(counts[0])


def has_fragments(model: Listing) -> bool:
    """Tell whether parameters are frozen, so that stage 3 needs every rank's model file."""
    return any(name.startswith(_FRAGMENTS) for name in model.names)


def is_stage_3(optimizer: Listing) -> bool:
    return any(name.startswith(_FLAT_GROUPS) for name in optimizer.names)


def join_zero(save: Save, models: Sequence[Rank], optimizers: Sequence[Rank]) -> Listing:
    """Join every rank's optimizer file. Only `has_fragments` needs more than one model file."""
    model, stage_3 = models[0], is_stage_3(optimizers[0].listing)
    metadata = model.listing.load_metadata()
    groups = _groups(save, model, metadata)
    if (world := metadata.get("dp_world_size", len(optimizers))) != len(optimizers):
        raise save.foreign(model, f"it is one of {world!r} ranks, not of {len(optimizers):,}")
    if stage_3:
        _check_same_save(save, models)
        trained = [*_interleaved(save, groups, optimizers), *_frozen(save, metadata, models)]
    else:
        trained = [*_end_to_end(save, groups, optimizers)]
    rows = {row.name: row for row in trained}
    absent = _add_the_rest(rows, model.listing, metadata, stage_3)
    notes = [Caveat(f"{save.url}: has no values for {some_names(absent)}.")] if absent else []
    kept = {key: value for key, value in metadata.items() if not key.startswith(_LAYOUT_KEYS)}
    stage = optimizers[0].listing.load_metadata().get(f"{_OPTIMIZER}zero_stage")
    stage = 3 if stage_3 else 2 if stage == 2 else 1
    joined = Listing.of(rows.values(), metadata=kept, notes=notes)
    step = f"joined the weights of {len(optimizers):,} ranks of ZeRO stage {stage}"
    return joined.with_step(GaveStateDict(step))


def _check_same_save(save: Save, ranks: Sequence[Rank]) -> None:
    facts = [(rank, rank.listing.load_metadata()) for rank in ranks]
    for key in filter(_SAME_ON_EVERY_RANK.search, facts[-1][1]):
        what = f"its {key.removeprefix(_OPTIMIZER)}"
        save.check_agree(what, ((rank, metadata.get(key)) for rank, metadata in facts))
    steps = (
        (rank, save.checksum(row))
        for rank in ranks
        for row in rank.listing
        if row.name.startswith(_OPTIMIZER) and row.name.endswith(".step")
    )
    checksums = ((rank, f"{checksum:#x}") for rank, checksum in steps if checksum)
    save.check_agree("the checksum of its optimizer's step", checksums)


def _groups(save: Save, model: Rank, metadata: Mapping[str, Any]) -> dict[int, _Shapes]:
    """Return the shapes of the trained parameters, by the number of their group."""
    if any(key.startswith(("ds_autoep_layers.", "autoep_layers.")) for key in metadata):
        raise save.unsupported("DeepSpeed's expert parallelism")
    if metadata.get("mp_world_size") not in (None, 1):
        raise save.unsupported("ZeRO with tensor or pipeline parallelism")
    if "ds_version" not in metadata:  # It comes last, so then none of the layout was left out.
        raise save.foreign(model, "it has no ds_version")
    groups: dict[int, _Shapes] = {}
    for key, shape in _shapes(save, model, metadata, "param_shapes.").items():
        if not (match := re.fullmatch(r"(?s)(\d{1,9})\.(.+)", key)):
            raise save.unsupported("a ZeRO save whose param_shapes has no groups")
        groups.setdefault(int(match[1]), {})[match[2]] = shape
    if not groups:
        raise save.unsupported("a ZeRO save whose model file has no param_shapes")
    if not all(type(name) is str for name in _below(metadata, "shared_params.").values()):
        raise save.unsupported("a ZeRO save whose shared_params is a list")
    return groups


def _shapes(save: Save, model: Rank, metadata: Mapping[str, Any], prefix: str) -> _Shapes:
    shapes = _below(metadata, prefix)
    for name, shape in shapes.items():
        if not isinstance(shape, list) or not _are_counts(shape):
            raise CorruptCheckpoint(f"{save.url}: {model.file!r} gives no shape for {name!r}.")
    return {name: tuple(shape) for name, shape in shapes.items()}


def _end_to_end(save: Save, groups: Mapping[int, _Shapes], ranks: Sequence[Rank]) -> Iterator[Row]:
    """Yield the trained parameters of stages 1 and 2."""
    metadata, flats = ranks[0].listing.load_metadata(), _flat_rows(save, ranks, _PARTITIONS)
    save.check_agree("its number of groups", zip(ranks, map(len, flats), strict=True))
    if max(groups) >= len(flats[0]):
        raise save.foreign(ranks[0], f"it lacks group {max(groups)} of the model file's")
    for number, rows in enumerate(zip(*flats, strict=True)):
        shapes = groups.get(number, {})
        paddings = metadata.get(f"{_PADDINGS}.{number}", [0] * len(shapes))
        if not _are_counts(paddings) or len(paddings) != len(shapes):
            raise save.foreign(ranks[0], f"its paddings are not for {len(shapes):,} parameters")
        sizes = (prod(x) + padding for x, padding in zip(shapes.values(), paddings, strict=True))
        *starts, total = accumulate(sizes, initial=0)
        # The buffer is padded to an even share for each rank, and saved with or without that.
        share, used = -(-total // (2 * len(ranks))) * 2, total - (paddings[-1] if shapes else 0)
        for rank, row in zip(ranks, rows, strict=True):
            least = min(max(used - rank.number * share, 0), share)
            if not least <= row.spec.size <= share:
                cause = f"it has {row.spec.size:,} elements of group {number}"
                raise save.foreign(rank, f"{cause}, and the model file's shapes need {least:,}")
        buffer = _Buffer(rows)
        for (name, shape), start in zip(shapes.items(), starts, strict=True):
            yield _row(save, name, shape, rows[0], partial(buffer.tiles, start, prod(shape), 0))


def _interleaved(save: Save, groups: Mapping[int, _Shapes], ranks: Sequence[Rank]) -> Iterator[Row]:
    """Yield the trained parameters of stage 3."""
    buffers = [*map(_Buffer, _flat_rows(save, ranks, _FLAT_GROUPS))]
    shapes = [item for group in groups.values() for item in group.items()]
    *starts, total = accumulate((-(-prod(x) // len(ranks)) for _, x in shapes), initial=0)
    for rank, buffer in zip(ranks, buffers, strict=True):
        if buffer.size != total:
            cause = f"it has {buffer.size:,} elements, and the model file's shapes need {total:,}"
            raise save.foreign(rank, cause)
    for (name, shape), start in zip(shapes, starts, strict=True):
        yield _row(save, name, shape, buffers[0].rows[0], partial(_shares, buffers, start, shape))


def _frozen(save: Save, metadata: Mapping[str, Any], models: Sequence[Rank]) -> Iterator[Row]:
    """Yield the frozen parameters of stage 3."""
    for name, shape in _shapes(save, models[0], metadata, "frozen_param_shapes.").items():
        share, rows = -(-prod(shape) // len(models)), []
        for rank in models:
            row = rank.listing.row(_FRAGMENTS + name) if _FRAGMENTS + name in rank.listing else None
            if row is None or row.spec.shape != (share,):
                found = described(row) if row else "absent"
                raise save.foreign(rank, f"its fragment of {name!r} is {found}, not [{share}]")
            rows.append(row)
        save.check_agree(f"the dtype of {name!r}", zip(models, map(described, rows), strict=True))
        buffer = _Buffer(rows)
        yield _row(save, name, shape, rows[0], partial(buffer.tiles, 0, prod(shape), 0))


def _add_the_rest(
    rows: dict[str, Row], model: Listing, metadata: Mapping[str, Any], stage_3: bool
) -> list[str]:
    """Add what only the model file has, and the ties. Return the names that have no values."""
    module = {x.name.removeprefix("module."): x for x in model if x.name.startswith("module.")}
    aliases = _below(metadata, "shared_params.")
    # Older saves record no ties, but in stages 1 and 2 tied weights are one stored tensor.
    trained = {row.spec.traits.tie: name for name, row in module.items() if name in rows}
    buffer_names = metadata.get("buffer_names")
    buffers = {*buffer_names} if isinstance(buffer_names, Sequence) else set()
    for name, row in module.items():
        is_stand_in = stage_3 and row.spec.shape == (0,) and name not in buffers
        if name in rows or name in aliases or is_stand_in:
            continue
        if (tie := row.spec.traits.tie) is not None and tie in trained:
            aliases[name] = trained[tie]
        else:
            rows[name] = row._replace(name=name)
    for alias, name in aliases.items():
        if name in rows and alias not in rows:
            rows[name] = rows[name].with_traits(NO_TRAITS._replace(tie=(*model.files, name)))
            rows[alias] = rows[name]._replace(name=alias)
    return [name for name in module | aliases if name not in rows]


def _flat_rows(save: Save, ranks: Sequence[Rank], prefix: str) -> list[list[Row]]:
    """Return each rank's flat buffers, in order."""
    found = []
    for rank in ranks:
        rows = [row for row in rank.listing if row.name.startswith(prefix)]
        kinds = [(row.name, len(row.spec.shape), row.spec.dtype) for row in rows]
        if not rows or kinds != [(f"{prefix}.{n}", 1, kinds[0][2]) for n in range(len(rows))]:
            raise save.foreign(rank, f"it has no list of flat tensors in {prefix}")
        found.append(rows)
    dtypes = (rows[0].spec.dtype for rows in found)
    save.check_agree("the dtype of its weights", zip(ranks, dtypes, strict=True))
    return found


def _shares(buffers: Sequence[_Buffer], start: int, shape: tuple[int, ...]) -> Iterator[Tile]:
    size = prod(shape)
    share = -(-size // len(buffers))
    for buffer, at in zip(buffers, range(0, size, max(share, 1)), strict=False):
        yield from buffer.tiles(start, min(share, size - at), at)


def _row(
    save: Save, name: str, shape: tuple[int, ...], like: Row, tiles: Callable[[], Iterator[Tile]]
) -> Row:
    """Return a parameter's row. Its tiles wait for a read, as stage 3 has one for every rank."""
    dtype = like.spec.dtype

    def source() -> Source:
        what = f"{save.url}: {name!r}"
        return Reshaped(
            Tiled([prod(shape)], dtype, [*tiles()], what, is_local=save.is_local), shape
        )

    return Row(name, TensorSpec(shape, dtype), source)


def _cropped(flat: Callable[[], Source], start: int, count: int) -> Source:
    return Cropped(flat(), [start], [count])


def _below(metadata: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key[len(prefix) :]: value for key, value in metadata.items() if key.startswith(prefix)}


def _are_counts(values: Any) -> bool:
    return isinstance(values, Sequence) and all(type(x) is int and x >= 0 for x in values)
