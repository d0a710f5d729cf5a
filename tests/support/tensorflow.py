"""Builds TensorFlow files by hand: the ones that TensorFlow on this machine will not write.

That is big-endian and snappy bundles, which the fixture writer has TensorFlow read back, and every
kind of damage that hides behind valid checksums.
"""

import struct
from pathlib import Path

import cramjam
import fastcrc
import numpy as np

from ckptlens.checkpoint._encodings.sorted_table import MAGIC
from ckptlens.checkpoint._formats.tensorflow.messages import TYPE_NAMES, slice_key

TYPES = {name: number for number, name in TYPE_NAMES.items()} | {"object": 7}
_V1_FIELDS = {"float32": 5, "float64": 6, "int32": 7, "int64": 10, "float16": 13}


def varint(number):
    number &= 2**64 - 1
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def field(number, value):
    """Bytes are length-delimited. An integer is a varint, left out if it is zero."""
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value) if value else b""


def masked_crc(data):
    crc = fastcrc.crc32.iscsi(bytes(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFF_FFFF


def block(items):
    body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in items)
    return body + struct.pack("<II", 0, 1)


def table_of_blocks(blocks, handles=lambda found: found):
    """`blocks` are (last key, stored bytes, compression). `handles` may falsify the index."""
    out = bytearray()

    def append(stored, compression=0):
        handle = varint(len(out)) + varint(len(stored))
        stored += bytes([compression])
        out.extend(stored + struct.pack("<I", masked_crc(stored)))
        return handle

    found = [(last, append(stored, compression)) for last, stored, compression in blocks]
    footer = append(block([])) + append(block(handles(found)))
    return bytes(out) + footer.ljust(40, b"\0") + MAGIC


def table(items, per_block=1000, snappy=lambda number: False):
    items = sorted(items.items())
    blocks = []
    for number, start in enumerate(range(0, len(items), per_block)):
        part = items[start : start + per_block]
        stored = bytes(cramjam.snappy.compress_raw(block(part))) if snappy(number) else block(part)
        blocks.append((part[-1][0], stored, int(snappy(number))))
    return table_of_blocks(blocks)


def header(shards=1, big_endian=False, min_consumer=0):
    version = field(1, 1) + field(2, min_consumer)
    return field(1, shards) + field(2, int(big_endian)) + field(3, version)


def shape_message(shape):
    return b"".join(field(2, field(1, size)) for size in shape)


def slice_message(extents):
    return b"".join(field(1, field(1, start) + field(2, length)) for start, length in extents)


def entry(dtype, shape, shard=0, offset=0, size=0, crc=0, slices=()):
    start = field(1, TYPES.get(dtype, dtype)) + field(2, shape_message(shape))
    if slices:
        return start + b"".join(field(7, slice_message(extents)) for extents in slices)
    place = field(3, shard) + field(4, offset) + field(5, size)
    return start + place + b"\x35" + struct.pack("<I", crc)


def _stored(array, order):
    """A tensor's bytes and its masked checksum."""
    if array.dtype != object:
        data = array.astype(array.dtype.newbyteorder(order)).tobytes()
        return data, masked_crc(data)
    items = array.ravel().tolist()
    lengths = struct.pack(f"{order}{len(items)}I", *map(len, items))
    rest = struct.pack(f"{order}I", masked_crc(lengths)) + b"".join(items)
    return b"".join(varint(len(item)) for item in items) + rest, masked_crc(lengths + rest)


def write_bundle(prefix, arrays, *, shards=1, big_endian=False, extra=None, **table_options):
    """Deals `arrays` out to the shards in turn. `extra` adds or replaces entries of the index."""
    data = [bytearray() for _ in range(shards)]
    items = {b"": header(shards, big_endian)}
    for number, (name, array) in enumerate(arrays.items()):
        array, shard = np.asarray(array), number % shards
        stored, crc = _stored(array, ">" if big_endian else "<")
        key = name if isinstance(name, bytes) else name.encode()
        items[key] = entry(array.dtype.name, array.shape, shard, len(data[shard]), len(stored), crc)
        data[shard] += stored
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    for shard, stored in enumerate(data):
        Path(f"{prefix}.data-{shard:05}-of-{shards:05}").write_bytes(stored)
    Path(f"{prefix}.index").write_bytes(table(items | (extra or {}), **table_options))
    return prefix


def write_v1(path, arrays, *, shapes=None, **table_options):
    """`shapes` overrides what the listing says of a variable."""
    listing, items = b"", {}
    for name, array in arrays.items():
        shape = (shapes or {}).get(name, array.shape)
        whole = b"".join(field(1, b"") for _ in shape)
        named = field(1, name.encode())
        described = field(2, shape_message(shape)) + field(3, TYPES[array.dtype.name])
        listing += field(1, named + described + field(4, whole))
        packed = array.tobytes()
        if array.dtype.name not in ("float32", "float64"):
            numbers = array.view("u2") if array.dtype == "float16" else array
            packed = b"".join(map(varint, numbers.ravel().tolist()))
        values = field(3, field(_V1_FIELDS[array.dtype.name], packed))
        key = slice_key(name.encode(), ((0, -1),) * len(shape))
        items[key] = field(2, named + field(2, whole) + values)
    Path(path).write_bytes(table({b"": field(1, listing)} | items, **table_options))
    return path


def flip(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 0x01
    Path(path).write_bytes(data)


def cut(path, size):
    Path(path).write_bytes(Path(path).read_bytes()[:size])
