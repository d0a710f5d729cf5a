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
