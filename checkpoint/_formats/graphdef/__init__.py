"""A frozen TensorFlow graph: one protobuf message, whose weights are its Const nodes.

    GraphDef    1 Node, 2 library {1 Function}, 4 versions {1 producer}
    Function    1 signature {1 name}, 3 Node
    Node        1 name, 2 op, 5 attribute {1 key, 2 value {8 Tensor}}
    Tensor      1 dtype, 2 shape, and the values in 4 tensor_content or in a field for their type

A typed field may have fewer values than the shape: the last one then repeats, and none means zeros.
There is no signature and no table of contents. A graph is known by its first node.
"""

import re

from ..._model.listing import Listing
from ..base import Format
from ..target import Target

_LENGTH = rb"[\x80-\xff]{0,4}[\x01-\x7f]"
_FIRST_NODE = rb"\x0a%b\x0a%b[\w.][\w./>-]*\x12[\x02-\x7f][A-Z_]\w+(?:[\x0a\x12\x1a\x22\x2a]|$)"


class GraphDef(Format):
    name = "graphdef"
    # No suffixes: `.pb` is any protobuf's.

    def sniff(self, file: Target) -> bool:
        pattern = _FIRST_NODE % (_LENGTH, _LENGTH)
        return file.head.startswith(b"\x0a") and re.match(pattern, file.head) is not None

    def open(self, target: Target) -> Listing:
        from .graph import read_listing

        return read_listing(target.blob)


FORMAT = GraphDef()
