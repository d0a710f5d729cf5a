"""Reads variables into PyTorch tensors that own their memory."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ...fs import InvalidArgument
from ...fs._internal import IoProfile
from .._engine.packed import Mislabelled
from .._engine.source import Array
from .._support.errors import UnsupportedFeature
from .._support.names import some_names
from .._support.notebook import optional
from .listing import Listing
from .read_all import read_all

_GROUP_BYTES = 128 << 20


def to_torch(listing: Listing, io: IoProfile, device: Any, dtype: Any) -> dict[str, Any]:
    torch = optional("torch", "to_torch()")
    floats = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    if floats is not None and not (isinstance(floats, torch.dtype) and floats.is_floating_point):
        raise InvalidArgument(f"{dtype!r} is not one of PyTorch's floating dtypes.")
    # A wrong device fails before any read. 0 is the first accelerator.
    device = torch.empty(0, device="cpu" if device is None else device).device
    if refused := listing.where(not spec.dtype._is_numeric for spec in listing.specs):
        raise UnsupportedFeature(
            f"{listing.origin.url}: a tensor cannot hold {some_names(refused.names)}, which are "
            "not numbers. Choose the others with names=."
        )
    firsts: dict[Hashable, str] = {}
    originals = {
        name: name if x.traits.tie is None else firsts.setdefault((x.traits.tie, x.shape), name)
        for name, x in zip(listing.names, listing.specs, strict=True)
    }
    unique = listing.where(originals[name] == name for name in listing.names)
    is_kept_as_read = floats is None and device.type == "cpu"
    tensors = {}
    for group in [unique] if is_kept_as_read else _groups(unique):
        arrays = read_all(group, io)
        for name, spec in zip(group.names, group.specs, strict=True):
            if name in arrays:
                is_cast = spec.dtype.kind == "float" and not isinstance(spec.dtype, Mislabelled)
                tensors[name] = _tensor(torch, arrays.pop(name)).to(
                    device=device, dtype=floats if is_cast else None
                )
    return {name: tensors[original] for name, original in originals.items()}


def _groups(listing: Listing) -> Iterator[Listing]:
    """Cut the rows into runs that the host can hold while they are cast or moved."""
    start = nbytes = 0
    for row, spec in enumerate(listing.specs):
        size = spec.size * spec.dtype.numpy.itemsize
        if nbytes and nbytes + size > _GROUP_BYTES:
            yield listing.take(range(start, row))
            start, nbytes = row, 0
        nbytes += size
    yield listing.take(range(start, len(listing)))


def _tensor(torch: Any, values: Array) -> Any:
    if values.dtype.type.__module__ == "numpy":
        return torch.from_numpy(values)
    name = values.dtype.name
    if "int" in name:  # PyTorch names int4 and its kin, and can compute nothing with them.
        return torch.from_numpy(values.astype(np.uint8 if name[0] == "u" else np.int8))
    if not hasattr(torch, name):
        return torch.from_numpy(values.astype(np.float32))
    return torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, name))
