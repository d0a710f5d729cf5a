"""h5py as the judge of HDF5 files, and files that are hard on it."""

import h5py
import numpy as np


def read_with_h5py(source):
    """Every dataset that has values, under the name that `visititems` gives it."""
    arrays = {}

    def add(name, node):
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            arrays[name] = node[...]

    with h5py.File(source, "r") as file:
        file.visititems(add)
    return arrays


def write_transformer(path, *, flat=False, **options):
    """291 float32 tensors and 668 MB, laid out as Keras does. The file is sparse."""
    shapes = {"embedding": (32000, 512), "norm": (512,), "head": (512, 32000)}
    for block in range(32):
        inner = {f"attention/{part}": (512, 512) for part in "qkvo"}
        inner |= {"mlp/gate": (512, 2048), "mlp/up": (512, 2048), "mlp/down": (2048, 512)}
        inner |= {"norm_1": (512,), "norm_2": (512,)}
        shapes |= {f"block_{block}/{name}": shape for name, shape in inner.items()}
    with h5py.File(path, "w", **options) as file:
        for name, shape in shapes.items():
            name = name.replace("/", ".") if flat else f"layers/{name}/vars/0"
            dataset = file.create_dataset(name, shape, "f4")
            dataset[(-1,) * len(shape)] = np.float32(1)  # This allocates all of it.
            dataset.parent.attrs["name"] = name
    return path


def write_damaged(path, how):
    """A file that lists, but whose strings make HDF5 "spin" or "crash", by one changed byte."""
    with h5py.File(path, "w") as file:
        file["weights"] = np.arange(4, dtype="f4")
        file.attrs["note"] = "text"
        for number in range(8):
            file[f"words/{number}"] = np.array(["some", "words"], h5py.string_dtype())
    data = bytearray(path.read_bytes())
    if how == "spin":
        # The first object of the global heap grows to end in its zeroed free space, where the
        # library then steps from one empty object to the next without moving.
        data[data.index(b"GCOL") + 25] = 8
    else:
        # The attribute's variable-length type becomes neither a sequence nor a string.
        data[data.index(b"note") + 9] = 0xFF
    path.write_bytes(data)
    return path
