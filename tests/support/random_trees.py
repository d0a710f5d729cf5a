"""Seeded random arrays and trees of them, for real frameworks to write."""

import ml_dtypes
import numpy as np

from support.formats import assert_reads_as


def random_array(rng, dtype, shape):
    """Any bit patterns that the dtype has, NaNs too."""
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    bits = 1 if dtype.name == "bool" else 8
    for narrow in (2, 4, 6):
        if dtype.name.lstrip("u").startswith((f"int{narrow}", f"float{narrow}_")):
            bits = narrow if dtype.itemsize == 1 else 8
    raw = rng.integers(0, 1 << bits, int(np.prod(shape)) * dtype.itemsize, np.uint8)
    return raw.view(dtype).reshape(shape)


def random_shape(rng, smallest=0):
    return tuple(map(int, rng.integers(smallest, 9, rng.integers(0, 5))))


def random_tree(rng, dtypes, smallest=0):
    """Nested dicts and lists that hold each dtype once."""
    tree = {"lists": []}
    for number, dtype in enumerate(dtypes):
        array = random_array(rng, dtype, random_shape(rng, smallest))
        if not number or rng.random() < 0.2:
            tree["lists"].append({"w": array})
            continue
        node = tree
        for _ in range(rng.integers(0, 3)):
            node = node.setdefault(f"layer_{rng.integers(2)}", {})
        node[dtype] = array
    return tree


def flatten(tree, separator, prefix=""):
    """The leaves by name."""
    leaves = {}
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(child, dict | list | tuple):
            leaves |= flatten(child, separator, f"{prefix}{key}{separator}")
        else:
            leaves[f"{prefix}{key}"] = child
    return leaves


def assert_holds(checkpoint, arrays):
    assert set(checkpoint) == set(arrays)
    for name, array in arrays.items():
        assert_reads_as(checkpoint[name], array)
