"""Orbax items, written by TensorStore with settings that Orbax leaves at their defaults."""

import json


def write_array(folder, name, values, metadata, *, ocdbt=None, region=..., store_all=False):
    """Writes `region` of `values`, and returns what TensorStore reads back."""
    import tensorstore

    base = {"driver": "file", "path": f"{folder}/"}
    store = {"driver": "file", "path": f"{folder}/{name}/"}
    if ocdbt is not None:
        store = {"driver": "ocdbt", "base": base, "path": f"{name}/", "config": ocdbt}
    if "codecs" in metadata:
        metadata = {"data_type": values.dtype.name} | metadata
    else:
        builtin = values.dtype.isbuiltin == 1
        metadata = {"dtype": values.dtype.str if builtin else values.dtype.name} | metadata
    spec = {
        "driver": "zarr3" if "codecs" in metadata else "zarr",
        "kvstore": store,
        "metadata": metadata,
        "store_data_equal_to_fill_value": store_all,
    }
    array = tensorstore.open(spec, create=True, shape=values.shape, dtype=values.dtype).result()
    array[region] = values[region]
    mark = {"tree_metadata": {}, "store_array_data_equal_to_fill_value": store_all}
    (folder / "_METADATA").write_text(json.dumps(mark))
    return array.read().result()


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


def grid(*sides):
    return codec("regular", chunk_shape=list(sides))
