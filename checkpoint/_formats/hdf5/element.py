"""A dataset's element type, as the child describes it."""

from typing import Any, NamedTuple

from ..._engine.dtypes import DType, Kind
from ..._support.errors import UnsupportedFeature


class Element(NamedTuple):
    name: str
    kind: Kind
    stored_bytes: int
    axes: list[int]
    """What an HDF5 array type adds to the shape."""
    spec: Any
    """The NumPy dtype that h5py reads it as, or None if there is none that holds plain values."""
    verbatim: bool
    """Whether the stored bytes are that dtype's, but for their order."""
    big_endian: bool
    label: str | None
    """What an attribute calls an opaque type."""

    def dtype(self) -> DType:
        if self.spec is None:
            return DType.opaque(self.name, self.stored_bytes)
        if self.kind == "string":
            return DType.named("string")
        if self.label is not None:
            try:
                labelled = DType.named(self.label)
            except UnsupportedFeature:
                pass
            else:
                if labelled.block_bytes == self.stored_bytes:
                    return labelled
        return DType(self.name, self.kind, self.stored_bytes, read_as=_numpy_spec(self.spec))


def _numpy_spec(spec: Any) -> Any:
    """NumPy wants tuples where JSON has lists."""
    if isinstance(spec, list):
        return _numpy_spec(spec[0]), tuple(spec[1])
    if isinstance(spec, dict):
        return spec | {"formats": [_numpy_spec(field) for field in spec["formats"]]}
    return spec
