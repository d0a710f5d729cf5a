"""What it takes to add a format. Name a `Format` in the `ckptlens.formats` entry point group."""

from ._dtypes import DType
from ._engine.packed import Packed
from ._engine.source import Converted, Decoded, Source, unreadable
from ._engine.strided import Strided
from ._engine.tiled import Gridded, Tile, Tiled
from ._format import Check, Contents, Format, Group
from ._metadata import LazyList
from ._target import Target
from ._variable import Variable

__all__ = [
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
