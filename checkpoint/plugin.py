"""What it takes to add a format. Name a `Format` in the `ckptlens.formats` entry point group."""

from ._engine.dtypes import DType
from ._engine.gridded import Gridded
from ._engine.packed import Packed
from ._engine.source import Decoded, Source, unreadable
from ._engine.strided import Strided
from ._engine.tiled import Tile, Tiled
from ._engine.wrappers import Converted
from ._formats.base import Contents, Format, Group
from ._formats.target import Target
from ._model.listing import Check
from ._model.metadata import LazyList
from ._model.variable import Variable
from ._support.notes import Caveat

__all__ = [
    "Caveat",
    "Check",
    "Contents",
    "Converted",
    "DType",
    "Decoded",
    "Format",
    "Gridded",
    "Group",
    "LazyList",
    "Packed",
    "Source",
    "Strided",
    "Target",
    "Tile",
    "Tiled",
    "Variable",
    "unreadable",
]
