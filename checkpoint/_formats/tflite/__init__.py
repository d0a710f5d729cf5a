"""TensorFlow Lite, also called LiteRT: one FlatBuffer, with `TFL3` at byte 4.

    Model          0 version, 1 operator codes, 2 SubGraphs, 3 description, 4 Buffers, 6 metadata
    SubGraph       0 Tensors, 3 operators
    Tensor         0 shape, 1 type, 2 the number of its Buffer, 3 name, 4 Quantization, 6 sparsity
    Buffer         0 data, or else 1 offset and 2 size of bytes that follow the FlatBuffer
    Quantization   2 scales, 3 zero points, 4 the kind of any other scheme, 6 axis

A tensor whose buffer is empty is an activation, and is not listed. Each Buffer table lies beside
its own data, so a listing takes a few bytes from between every two weights.
"""

from ..._model.listing import Listing
from ..base import Format
from ..target import Target


class TfLite(Format):
    name = "tflite"
    suffixes = (".tflite",)

    def sniff(self, file: Target) -> bool:
        return file.head[4:8] == b"TFL3"

    def open(self, target: Target) -> Listing:
        from .model import read_listing

        return read_listing(target.blob)


FORMAT = TfLite()
