"""What people run today. As a script it is the peer's whole process: python peers.py NAME PATH

Each function imports its own library, so that a process pays for no other.
"""

import json
import sys


def list_pytorch(path):
    import torch

    return {name: list(tensor.shape) for name, tensor in torch.load(path, mmap=True).items()}


def list_safetensors(path):
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _walk_hdf5(source, describe):
    import h5py

    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = describe(item)

    with h5py.File(source, "r") as file:
        file.visititems(visit)
    return found


def list_hdf5(source):
    return _walk_hdf5(source, lambda dataset: list(dataset.shape))


def _fetch(url, first=None, last=None):
    from urllib.request import Request, urlopen

    headers = {} if first is None else {"Range": f"bytes={first}-{last}"}
    with urlopen(Request(url, headers=headers)) as reply:
        return reply.read()


def _shapes_in(header):
    return {name: entry["shape"] for name, entry in json.loads(header).items()}


def list_remote_safetensors(url):
    head = _fetch(url, 0, 65535)
    return _shapes_in(head[8 : 8 + int.from_bytes(head[:8], "little")])


def list_remote_shards(url):
    from concurrent.futures import ThreadPoolExecutor

    def list_shard(name):
        shard = f"{url.rpartition('/')[0]}/{name}"
        length = int.from_bytes(_fetch(shard, 0, 7), "little")
        return _shapes_in(_fetch(shard, 8, 7 + length))

    names = sorted(set(json.loads(_fetch(url))["weight_map"].values()))
    with ThreadPoolExecutor(8) as pool:
        return {k: v for shard in pool.map(list_shard, names) for k, v in shard.items()}


def _open_remote(url, **options):
    import fsspec

    return fsspec.filesystem("http", skip_instance_cache=True).open(url, **options)


def list_remote_pytorch(url, **options):
    import torch

    with _open_remote(url, **options) as file:
        return {name: list(t.shape) for name, t in torch.load(file, map_location="meta").items()}


def list_remote_pytorch_tuned(url):
    return list_remote_pytorch(url, cache_type="blockcache", block_size=256 << 10)


def list_remote_hdf5(url):
    with _open_remote(url, cache_type="blockcache", block_size=16 << 10) as file:
        return list_hdf5(file)


def read_tensorflow(path):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(path)
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def read_pytorch(path):
    import torch

    return {name: tensor.numpy() for name, tensor in torch.load(path).items()}


def read_safetensors(path):
    from safetensors.numpy import load_file

    return load_file(path)


def read_hdf5(path):
    return _walk_hdf5(path, lambda dataset: dataset[()])


def read_remote_safetensors(url):
    import fsspec
    from safetensors.numpy import load

    return load(fsspec.filesystem("http", skip_instance_cache=True).cat_file(url))


def stats(path):
    """In float32, as such scripts are. ckptlens is accurate against float64."""
    import numpy as np
    from safetensors import safe_open

    found = {}
    with safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if file.get_slice(name).get_dtype() == "BF16":
                import ml_dtypes  # noqa: F401  It teaches NumPy the name.
            values = file.get_tensor(name).astype(np.float32, copy=False)
            figures = values.min(), values.max(), values.mean(), values.std()
            counts = np.isnan(values), np.isinf(values), values == 0
            found[name] = [
                *map(float, (*figures, np.linalg.norm(values))),
                *(int(np.count_nonzero(each)) for each in counts),
            ]
    return found


def ready_dict_app():
    """A FastAPI route that returns, from memory, the document in the file $READY_DICT."""
    import os

    from fastapi import FastAPI

    with open(os.environ["READY_DICT"]) as file:
        document = json.load(file)
    app = FastAPI()

    @app.get("/api/v1/variables")
    async def variables(uri: str) -> dict:
        return document

    return app


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
