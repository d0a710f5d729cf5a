"""ONNX: one protobuf message, whose graphs hold their weights as initializers.

    Model      1 ir_version, 2 producer_name, ..., 7 Graph, 8 opset_import
    Graph      1 Node, 5 initializer (Tensor), 15 sparse_initializer
    Node       2 output, 4 op_type, 5 Attribute, which can hold a Tensor or more Graphs
    Tensor     1 dims, 2 data_type, 8 name, and the values in one of three places:
               9 raw_data, a typed field such as 4 float_data, or a file named in 13 external_data

There is no signature and no table of contents. A model is known by its first fields, and listed
by stepping from field to field over the values.
"""

import re
from collections.abc import Iterable

from ..._encodings.protobuf import DELIMITED, VARINT, read_varint
from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target

_DATA_FILE = re.compile(r"(.+\.onnx)[._]data(_\d+)?")
_IR_VERSION, _MODEL_VERSION, _DOC_STRING, _GRAPH = 1, 5, 6, 7
_ONE_LINE_FIELDS = (2, 3, 4)
_MESSAGE_FIELDS = (8, 14, 20, 25, 26)
_MAX_IR_VERSION = 63  # It was 14 in 2026.
_GRAPH_TAGS = bytes(number << 3 | DELIMITED for number in (1, 2, 5, 10, 11, 12, 13, 14, 15))


class Onnx(Format):
    name = "onnx"
    suffixes = (".onnx",)

    def sniff(self, file: Target) -> bool:
        head, at = file.head, 0
        versioned = described = False
        try:
            while True:
                tag, at = read_varint(head, at)
                value, at = read_varint(head, at)
                number = tag >> 3
                if tag & 7 != (VARINT if number in (_IR_VERSION, _MODEL_VERSION) else DELIMITED):
                    return False
                if number == _IR_VERSION:
                    if not 0 < value <= _MAX_IR_VERSION:
                        return False
                    versioned = True
                elif number == _GRAPH:
                    opens_well = not value or head[at : at + 1] in _GRAPH_TAGS
                    return opens_well and (versioned or file.name.endswith(self.suffixes))
                elif number != _MODEL_VERSION:
                    text, at = head[at : at + value], at + value
                    if number in _ONE_LINE_FIELDS:
                        # A SavedModel starts alike, but has a message where the producer is named.
                        if not text.decode(errors="ignore").isprintable():
                            return False
                        described |= len(text) == value > 3 and text.isascii()
                    elif number != _DOC_STRING and number not in _MESSAGE_FIELDS:
                        return False
        except IndexError:  # The file was cut, or has a long description, before its graph.
            named = file.name.endswith(self.suffixes)
            return versioned and (described or named)
        except ValueError:
            return False

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(["model.onnx"])

    def redirect(self, target: Target) -> Target | None:
        match = _DATA_FILE.fullmatch(target.name)
        if match and target.parent.has_file(match[1]):
            return target.sibling(match[1])
        return None

    def groups(self, folder: Target) -> Iterable[Group]:
        entries = folder.entries or {}
        data_files: dict[str, list[str]] = {}
        for match in filter(None, map(_DATA_FILE.fullmatch, entries)):
            if match[1] in entries:
                data_files.setdefault(match[1], []).append(match[0])
        return [Group(folder.child(model), names) for model, names in data_files.items()]

    def open(self, target: Target) -> Listing:
        from .weights import open_model

        return open_model(target)


FORMAT = Onnx()
