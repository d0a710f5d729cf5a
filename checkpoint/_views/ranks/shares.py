"""Joins files whose rows say which part of a tensor they are: DTensors and ShardedTensors.

A row's place comes from its `Share`, never from the number in its file's name, as a mesh may be
permuted or hold only some ranks. A row without a share is a copy of a whole tensor.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product
from math import prod

from ....fs import limits
from ..._model.listing import Listing
from ..._model.rows import Row
from ..._model.share import Share
from ..._support.errors import CorruptCheckpoint
from ..._support.file_roles import is_training_state
from .pieces import Piece, differing_copies, joined_row
from .rank import Rank, Save, described

_Held = list[tuple[Rank, Row]]


def has_shares(listing: Listing) -> bool:
    return any(spec.traits.share for spec in listing.specs)


def rank_with_shares(save: Save, rank: Rank) -> Listing:
    """Keep what joining needs of a rank's listing: its rows, and not how each was described."""
    listing, metadata = rank.listing, rank.listing.load_metadata()
    for key in metadata:
        if key.endswith(".global_shape") and (name := key.rpartition(".")[0]) not in listing:
            raise save.unsupported(f"{name!r}, a DTensor of a tensor subclass")
        shard = key.removesuffix("metadata.shard_offsets") + "tensor"
        if key.endswith(".shard_offsets") and shard in listing and not listing.traits(shard).share:
            raise save.unsupported(f"{shard!r}, of a ShardedTensor in an unfamiliar layout")
    names = {spec.traits.share.name for spec in listing.specs if spec.traits.share}
    kept = {} if rank.number else {k: v for k, v in metadata.items() if not _is_below(k, names)}
    return listing.replace(metadata=kept)


def join_shares(save: Save, ranks: Sequence[Rank], name_of: Callable[[int], str]) -> Listing:
    """Join the ranks. `name_of` gives the name of a rank's file."""
    _check_savers(save, ranks, name_of)
    tensors: dict[str, _Held] = {}
    for rank in ranks:
        for row in rank.listing:
            share = row.spec.traits.share
            tensors.setdefault(share.name if share else row.name, []).append((rank, row))
    is_described = any(has_shares(rank.listing) for rank in ranks)
    rows, differing = [], []
    for name, held in tensors.items():
        save.check_agree(repr(name), ((rank, _kind_of(row)) for rank, row in held))
        if held[0][1].spec.traits.share:
            row, copies = _joined(save, ranks, name, held)
        else:
            row, copies = held[0][1], [[row for _, row in held]]
        verdicts = [save.copies_differ(rows) for rows in copies if len(rows) > 1]
        if not is_described and len(ranks) > 1 and (len(held) < len(ranks) or verdicts != [False]):
            raise save.unsupported(f"plain tensors such as {name!r} that nothing says how to place")
        if any(verdicts) and not is_training_state(name):
            differing.append(name)
        rows.append(row)
    joined = Listing.of(
        rows, metadata=ranks[0].listing.metadata, notes=differing_copies(save, differing)
    )
    return joined.with_step(f"joined the tensors of {len(ranks):,} ranks")


def _check_savers(save: Save, ranks: Sequence[Rank], name_of: Callable[[int], str]) -> None:
    """Check that each rank of the job saved one file."""
    savers: dict[int, Rank] = {}
    sizes = []
    for rank in ranks:
        shares = [spec.traits.share for spec in rank.listing.specs if spec.traits.share]
        for share in shares:
            if share.unsupported:
                raise save.unsupported(f"{share.name!r}, {share.unsupported}")
            if share.name.endswith("flat_param"):
                raise save.unsupported("the flat parameters of FSDP's LOCAL_STATE_DICT")
        saver = next((share.rank for share in shares if share.rank is not None), None)
        if saver is not None and savers.setdefault(saver, rank) is not rank:
            raise CorruptCheckpoint(
                f"{save.url}: rank {saver} is there twice: it saved both "
                f"{savers[saver].file!r} and {rank.file!r}."
            )
        sizes.append(max((share.ranks for share in shares), default=0))
    if max(sizes) > len(ranks):
        if 2 * sizes.count(max(sizes)) <= len(ranks):
            cause = f"it is one of {max(sizes):,} ranks, and there are {len(ranks):,} files"
            raise save.foreign(ranks[sizes.index(max(sizes))], cause)
        save.check_present({rank.number for rank in ranks}, range(max(sizes)), name_of)


def _kind_of(row: Row) -> str:
    share = row.spec.traits.share
    return f"a part of shape {list(share.shape)}" if share else described(row)


def _joined(
    save: Save, ranks: Sequence[Rank], name: str, held: _Held
) -> tuple[Row, list[list[Row]]]:
    """Return a tensor's row, and the groups of stored rows that are copies of one another."""
    shares = [(rank, row, row.spec.traits.share) for rank, row in held]
    placed = [(rank, row, share) for rank, row, share in shares if share and share.is_held]
    if not placed:
        raise save.foreign(held[0][0], f"none of the ranks holds any of its {name!r}")
    layouts = ((rank, [(x.axis, x.parts) for x in share.cuts]) for rank, _, share in placed)
    save.check_agree(f"the cut of {name!r}, as (axis, parts),", layouts)
    if not _ranks_ascend([share for _, _, share in placed]):
        raise save.unsupported(f"{name!r}, a DTensor on a mesh whose ranks do not ascend")
    copies: dict[str, list[Row]] = {}  # By text, as crafted numbers could make hashes collide.
    pieces: list[Piece] = []
    for rank, row, share in placed:
        rows = copies.setdefault(f"{share.cuts}{share.origin}{row.spec.size > 0}", [])
        if not rows:
            pieces += _pieces(save, rank, row, share)
        rows.append(row)
    shape, holders = placed[0][2].shape, {rank.number for rank, _ in held}
    others = [rank for rank in ranks if rank.number not in holders]
    if others and sum(prod(piece.shape) for piece in pieces) < prod(shape):
        if len(holders) < len(others):
            raise save.foreign(held[0][0], f"it has a part of {name!r}, which most ranks lack")
        raise save.foreign(others[0], f"it lacks its part of {name!r}")
    return joined_row(save, name, shape, pieces), list(copies.values())


def _ranks_ascend(shares: Sequence[Share]) -> bool:
    """Tell whether later parts are on higher ranks, along every cut.

    If not, the values are ambiguous: PyTorch scatters and gathers them in the order of the ranks,
    but slices them locally in that of the mesh.
    """
    lowest: dict[tuple[int, ...], int] = {}
    for share in shares:
        if share.rank is not None:
            place = tuple(cut.kept for cut in share.cuts)
            lowest[place] = min(share.rank, lowest.get(place, share.rank))
    return all(
        lowest.get((*place[:axis], kept - 1, *place[axis + 1 :]), -1) < rank
        for place, rank in lowest.items()
        for axis, kept in enumerate(place)
    )


def _pieces(save: Save, rank: Rank, row: Row, share: Share) -> Iterator[Piece]:
    if share.origin is not None:
        yield Piece(rank, row, share.origin, row.spec.shape)
        return
    kept = [[range(size)] for size in share.shape]
    for axis, parts, number, factor in share.cuts:
        splits = (_chunk(kept[axis], factor, split) for split in range(factor))
        kept[axis] = [run for split in splits for run in _chunk(split, parts, number)]
    shape = tuple(sum(map(len, runs)) for runs in kept)
    if shape != row.spec.shape and (0 not in shape or row.spec.size):
        cause = f"its part of {share.name!r} has shape {list(row.spec.shape)}, not {list(shape)}"
        raise save.foreign(rank, cause)
    if 0 in shape or (count := prod(map(len, kept))) == 1:
        yield Piece(rank, row, tuple(runs[0].start if runs else 0 for runs in kept), shape)
        return
    limits.check("chunks", count * share.ranks, f"{save.url}: the pieces of {share.name!r}")
    starts = [accumulate(map(len, runs[:-1]), initial=0) for runs in kept]
    for box, within in zip(product(*kept), product(*starts), strict=True):
        yield Piece(rank, row, tuple(run.start for run in box), tuple(map(len, box)), within)


def _chunk(runs: Sequence[range], parts: int, number: int) -> list[range]:
    """Cut the indexes in `runs` into `parts` as `torch.chunk` does, and return one part."""
    length = -(-sum(map(len, runs)) // parts)
    start, kept = number * length, []
    for run in runs:
        kept.append(run[max(start, 0) : max(start + length, 0)])
        start -= len(run)
    return [run for run in kept if run]


def _is_below(key: str, names: set[str]) -> bool:
    while key := key.rpartition(".")[0]:
        if key in names:
            return True
    return False
