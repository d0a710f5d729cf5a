"""Makes one row of the pieces that several ranks hold of a tensor."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..._engine.reshaped import Cropped
from ..._engine.source import Source
from ..._engine.tiled import Tile, Tiled, check_cover
from ..._model.rows import Row, TensorSpec, Traits
from ..._support.errors import CorruptCheckpoint
from ..._support.names import some_names
from ..._support.notes import Caveat
from .rank import Rank, Save


class Piece(NamedTuple):
    """A box of the whole tensor, and the row that holds it."""

    rank: Rank
    row: Row
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    within: tuple[int, ...] | None = None
    """Where the box starts in the row, if the row holds several."""

    def source(self) -> Source:
        stored = self.row.source()
        return stored if self.within is None else Cropped(stored, self.within, self.shape)


def joined_row(save: Save, name: str, shape: tuple[int, ...], pieces: Sequence[Piece]) -> Row:
    """Return the row of a tensor. Its pieces must cover it once, and may be empty."""
    held = [piece for piece in pieces if 0 not in piece.shape]
    first, what = (held or pieces)[0].row.spec, f"{save.url}: {name!r}"
    save.check_agree(f"the dtype of {name!r}", ((x.rank, x.row.spec.dtype) for x in held))
    if first.traits.quantization:
        raise save.unsupported(f"pieces of {name!r} that each have their own scales")
    try:
        check_cover(shape, _tiles(held), what)
    except CorruptCheckpoint as error:
        files = some_names([*dict.fromkeys(piece.rank.file for piece in pieces)])
        raise CorruptCheckpoint(
            f"{error} They are in {files}. A rank may be missing, or from another save."
        ) from None
    spec = TensorSpec(shape, first.dtype, traits=Traits(tie=first.traits.tie))
    return Row(name, spec, partial(_tiled, spec, held, what, save.is_local))


def differing_copies(save: Save, names: Sequence[str]) -> list[str]:
    """Return the caveat for tensors that should be the same on several ranks, and are not."""
    message = (
        f"{save.url}: the ranks hold different values for {some_names(names)}, and the lowest "
        "rank's are shown. Either each rank keeps its own, or a file is from another save."
    )
    return [Caveat(message)] if names else []


def _tiled(spec: TensorSpec, pieces: Sequence[Piece], what: str, is_local: bool) -> Source:
    return Tiled(spec.shape, spec.dtype, _tiles(pieces), what, is_local=is_local)


def _tiles(pieces: Sequence[Piece]) -> list[Tile]:
    return [Tile(piece.origin, piece.shape, piece.source) for piece in pieces]
