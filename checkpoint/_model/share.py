"""Which part of a distributed tensor one rank has saved."""

from typing import NamedTuple


class Cut(NamedTuple):
    """An axis cut into `parts` runs as `torch.chunk` cuts it, of which number `kept` is kept."""

    axis: int
    parts: int
    kept: int
    split_factor: int = 1
    """The axis is first cut into this many runs, and each of those is then cut as above."""


class Share(NamedTuple):
    """The place of a row in the tensor `name`, whose other parts are in other ranks' files."""

    name: str
    shape: tuple[int, ...]
    """The shape of the whole."""
    cuts: tuple[Cut, ...] = ()
    """What leads from the whole to the row, in order, unless `origin` says where the row is."""
    origin: tuple[int, ...] | None = None
    rank: int | None = None
    """The rank that saved it, if the file tells."""
    ranks: int = 1
    """How many ranks there were at least."""
    is_held: bool = True
    """False for the stand-in that a rank keeps of a tensor which only other ranks hold."""
    unsupported: str | None = None
    """What kind of tensor it is, if its place cannot be told."""
