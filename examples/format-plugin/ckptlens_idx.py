"""IDX files: one big-endian array.

0      2      3      4                4 + 4 * rank
+------+------+------+----------------+----------+
| zero | type | rank | sizes (uint32) | elements |
+------+------+------+----------------+----------+
"""

import struct

from ckptlens.checkpoint.plugin import Contents, DType, Format, Strided, Target, Variable

TYPES = {8: "uint8", 9: "int8", 11: "int16", 12: "int32", 13: "float32", 14: "float64"}


class Idx(Format):
    name = "idx"
    suffixes = (".idx", "-ubyte")

    def sniff(self, file: Target) -> bool:
        head = file.head
        return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in TYPES

    def open(self, target: Target) -> Contents:
        blob = target.blob
        code, rank = blob.read(2, 2)
        shape = struct.unpack(f">{rank}I", blob.read(4, 4 * rank))
        dtype = DType.named(TYPES[code])
        source = Strided(blob, 4 + 4 * rank, shape, dtype, big_endian=True)
        return Contents([Variable("tensor", shape, dtype, source)], {blob.url: blob.size})
