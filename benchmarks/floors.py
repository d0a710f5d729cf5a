"""The least that reading a model takes: two threads of preadv into fresh arrays.

They know where the bytes of the safetensors workload are, and check next to nothing.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor

_IN_CORE_CACHE = 512 << 10


def _read(path, fill):
    import numpy as np

    with open(path, "rb") as file, ThreadPoolExecutor(2) as pool:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))

        def read(entry):
            values = np.empty(entry["shape"], np.float32)
            fill(file.fileno(), values.data.cast("B"), 8 + length + entry["data_offsets"][0])
            return values

        return dict(zip(header, pool.map(read, header.values()), strict=True))


def read_bare(path):
    return _read(path, lambda file, view, offset: os.preadv(file, [view], offset))


def read_with_crc(path):
    import fastcrc

    def fill(file, view, offset):
        crc = 0
        for start in range(0, len(view), _IN_CORE_CACHE):
            piece = view[start : start + _IN_CORE_CACHE]
            os.preadv(file, [piece], offset + start)
            crc = fastcrc.crc32.iscsi(piece, crc)

    return _read(path, fill)
