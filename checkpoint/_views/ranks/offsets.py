"""Joins the files of a distributed checkpoint that PyTorch saved for Hugging Face.

There is no index. Each file's metadata has `DCP_SHARDING_INFO`, JSON that gives the `saved_offsets`
of its tensors, and a tensor ends where its last piece does. Copies are stored once.
"""

from collections.abc import Sequence

from ..._encodings.json_text import parse_json
from ..._model.listing import Listing
from ..._support.errors import CorruptCheckpoint
from ..._support.notes import Caveat
from .pieces import Piece, joined_row
from .rank import Rank, Save

_OFFSETS = "DCP_SHARDING_INFO"


def join_by_offsets(save: Save, ranks: Sequence[Rank]) -> Listing:
    """Join the files, of which a rank may have several."""
    tensors: dict[str, list[Piece]] = {}
    for rank in ranks:
        for piece in _pieces(save, rank):
            tensors.setdefault(piece.row.name, []).append(piece)
    rows, ends_short = [], False
    for name, pieces in tensors.items():
        save.check_agree(f"the rank of {name!r}", ((x.rank, len(x.shape)) for x in pieces))
        held = [piece for piece in pieces if 0 not in piece.shape]
        _check_stored_once(save, held)
        ends = ([*map(sum, zip(x.origin, x.shape, strict=True))] for x in held or pieces)
        rows.append(joined_row(save, name, tuple(map(max, zip(*ends, strict=True))), pieces))
        ends_short |= bool(held) and held[-1].shape < held[0].shape
    metadata = ranks[0].listing.load_metadata()
    count = len({rank.number for rank in ranks})
    # A short piece ends its tensor, so later ranks are then unlikely.
    note = (str if ends_short else Caveat)(
        f"{save.url}: nothing records how many ranks saved it. If there were more than these "
        f"{count:,}, tensors lack their ends."
    )
    kept = {key: value for key, value in metadata.items() if not key.startswith("DCP_")}
    joined = Listing.of(rows, metadata=kept, notes=[note])
    return joined.with_step(f"joined the tensors of {count:,} ranks")


def _pieces(save: Save, rank: Rank) -> list[Piece]:
    text, what = rank.listing.load_metadata().get(_OFFSETS), f"{save.url}: {rank.file!r}"
    if not isinstance(text, str):
        raise save.foreign(rank, f"its metadata has no {_OFFSETS}")
    table = parse_json(text.encode(errors="replace"), f"{what} ({_OFFSETS})")
    pieces = []
    for row in rank.listing:
        entry = table.get(row.name) if isinstance(table, dict) else None
        origin = entry.get("saved_offsets") if isinstance(entry, dict) else None
        if not isinstance(origin, list) or [*map(type, origin)] != [int] * len(row.spec.shape):
            raise CorruptCheckpoint(f"{what} does not say where its piece of {row.name!r} lies.")
        pieces.append(Piece(rank, row, tuple(origin), row.spec.shape))
    return pieces


def _check_stored_once(save: Save, pieces: Sequence[Piece]) -> None:
    holders: dict[str, Piece] = {}
    for piece in pieces:
        if (first := holders.setdefault(str(piece.origin), piece)) is not piece:
            raise CorruptCheckpoint(
                f"{save.url}: a rank is there twice: {first.rank.file!r} and {piece.rank.file!r} "
                f"both hold {piece.row.name!r} at {list(piece.origin)}."
            )
