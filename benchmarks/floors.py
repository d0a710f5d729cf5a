"""What reading a model takes with no library in the way: two threads of preadv into fresh arrays.

They know where the bytes of the safetensors workload are, and check next to nothing.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor

_IN_CORE_CACHE = 512 << 10


def _read(path, fill, *, shared=False):
    import numpy as np

    with open(path, "rb") as file, ThreadPoolExecutor(2) as pool:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        block = np.empty(os.path.getsize(path), np.uint8) if shared else None

        def read(entry):
            offset = entry["data_offsets"][0]
            values = np.ndarray(entry["shape"], np.float32, block, offset if shared else 0)
            fill(file.fileno(), values.data.cast("B"), 8 + length + offset)
            return values

        return dict(zip(header, pool.map(read, header.values()), strict=True))


def read_bare(path):
    return _read(path, lambda file, view, offset: os.preadv(file, [view], offset))


def read_with_crc(path, *, shared=False):
    import fastcrc

    def fill(file, view, offset):
        crc = 0
        for start in range(0, len(view), _IN_CORE_CACHE):
            piece = view[start : start + _IN_CORE_CACHE]
            os.preadv(file, [piece], offset + start)
            crc = fastcrc.crc32.iscsi(piece, crc)

    return _read(path, fill, shared=shared)


def read_into_one_block(path):
    """It gets huge pages throughout, but the arrays do not own their memory."""
    return read_with_crc(path, shared=True)
