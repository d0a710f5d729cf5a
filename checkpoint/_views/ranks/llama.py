"""Joins the tensor-parallel files of Meta's Llama models, which do not record their cuts.

A weight's name tells its axis. The embedding is cut by rows since Llama 3, and by columns before.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._model.listing import Listing
from ..._model.rows import Row
from ..._support.errors import CorruptCheckpoint
from ..._support.notes import Caveat
from .pieces import Piece, differing_copies, joined_row
from .rank import Rank, Save, described

_QUERY = "layers.0.attention.wq.weight"
_BY_ROWS = r"(layers\.\d+\.(attention\.w[qkv]|feed_forward\.w[13])|output)\.weight"
_BY_COLUMNS = r"layers\.\d+\.(attention\.wo|feed_forward\.w2)\.weight"
_COPIED = r"(layers\.\d+\.(attention|ffn)_)?norm\.weight|(.+\.)?rope\.freqs"


def llama_ranks(listing: Listing) -> int | None:
    """Return how many ranks the query projection, which is square, has been cut for, if any."""
    shape = listing.row(_QUERY).spec.shape if _QUERY in listing else ()
    is_cut = len(shape) == 2 and 0 < shape[0] < shape[1] and shape[1] % shape[0] == 0
    return shape[1] // shape[0] if is_cut else None


def join_llama(
    save: Save, ranks: Sequence[Rank], params: Mapping[str, Any], name_of: Callable[[int], str]
) -> Listing:
    """Join the ranks. `params` is params.json, and `name_of` gives the name of a rank's file."""
    for name in dict.fromkeys(name for rank in ranks for name in rank.listing.names):
        save.check_agree(repr(name), ((x, _described(x.listing, name)) for x in ranks))
    first = ranks[0].listing
    if _QUERY not in first or len(first.row(_QUERY).spec.shape) != 2:
        raise save.unsupported(f"Meta's files without {_QUERY!r}, such as fused or expert layers")
    count, width = llama_ranks(first) or 1, first.row(_QUERY).spec.shape[1]
    save.check_present({rank.number for rank in ranks}, range(count), name_of)
    if len(ranks) > count:
        raise save.foreign(ranks[count], f"{_QUERY!r} is whole with {count:,} of the files")
    if type(heads := params.get("n_kv_heads")) is int and heads % count:
        raise save.unsupported(f"{heads:,} key and value heads repeated over {count:,} ranks")

    rows, differing = [], []
    for row in first:
        held = [rank.listing.row(row.name) for rank in ranks]
        if re.fullmatch(_COPIED, row.name):
            differing += [row.name] if save.copies_differ(held) else []
            rows.append(row)
            continue
        axis, side = _axis(save, row, width), row.spec.shape
        steps = [size * (at == axis) for at, size in enumerate(side)]
        pieces = [
            Piece(rank, own, tuple(rank.number * step for step in steps), side)
            for rank, own in zip(ranks, held, strict=True)
        ]
        shape = tuple(size + (count - 1) * step for size, step in zip(side, steps, strict=True))
        rows.append(joined_row(save, row.name, shape, pieces))
    notes = differing_copies(save, differing)
    if not params:
        notes.append(
            Caveat(f"{save.url}: has no params.json, to tell if ranks repeat key and value heads.")
        )
    joined = Listing.of(rows, metadata=first.metadata, notes=notes)
    _check_params(save, joined, params)
    return joined.with_step(f"joined {count:,} tensor-parallel ranks")


def _described(listing: Listing, name: str) -> str:
    return described(listing.row(name)) if name in listing else "absent"


def _axis(save: Save, row: Row, width: int) -> int:
    if len(row.spec.shape) == 2:
        if row.name == "tok_embeddings.weight":
            return 0 if row.spec.shape[1] == width else 1
        for axis, pattern in enumerate((_BY_ROWS, _BY_COLUMNS)):
            if re.fullmatch(pattern, row.name):
                return axis
    raise save.unsupported(f"Meta's files with {row.name!r}, whose cut is not known")


def _check_params(save: Save, joined: Listing, params: Mapping[str, Any]) -> None:
    # Llama 1 and 2 give -1 for the vocabulary.
    known = {key: value for key, value in params.items() if type(value) is int and value > 0}
    wanted = {_QUERY: known.get("dim"), "output.weight": known.get("vocab_size")}
    if {"dim", "n_heads"} <= known.keys():
        heads = known.get("n_kv_heads", known["n_heads"])
        wanted["layers.0.attention.wk.weight"] = known["dim"] // known["n_heads"] * heads
    for name, size in wanted.items():
        if size and name in joined and (shape := joined.row(name).spec.shape)[0] != size:
            raise CorruptCheckpoint(
                f"{save.url}: params.json gives {name!r} {size:,} rows, "
                f"but the ranks join to shape {list(shape)}."
            )
