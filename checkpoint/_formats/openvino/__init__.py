"""OpenVINO IR: a graph in XML, whose constants are byte ranges of the .bin file beside it.

    <net name="model" version="11"><layers>
      <layer name="fc.weight" type="Const">
        <data element_type="f16" shape="8, 4" offset="0" size="64"/>

The .bin has no header. Equal constants share their bytes, and a loop's body has layers of its own.
"""

import re
from collections.abc import Iterable

from ....fs import AccessDenied
from ..._model.listing import Listing
from ..base import Format, Group
from ..target import Target

_ROOT = rb"<net\s[^<>]*\bversion\s*="


class OpenVino(Format):
    name = "openvino"

    def sniff(self, file: Target) -> bool:
        return _is_graph(file) or _graph_beside(file) is not None

    def find(self, folder: Target) -> Target | None:
        return folder._first_file(["openvino_model.xml"])

    def groups(self, folder: Target) -> Iterable[Group]:
        entries = folder.entries or {}
        for name in entries:
            is_paired = name.endswith(".bin") and f"{name[:-4]}.xml" in entries
            if is_paired and (graph := _graph_beside(folder.child(name))):
                yield Group(graph, [name])

    def open(self, target: Target) -> Listing:
        from .weights import open_model

        return open_model(_graph_beside(target) or target)


def _is_graph(file: Target) -> bool:
    # Without its zero bytes and mark, UTF-16 looks like the UTF-8 that is searched for.
    text = file.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return text.startswith(b"<") and re.search(_ROOT, text) is not None


def _graph_beside(weights: Target) -> Target | None:
    if not weights.name.endswith(".bin"):
        return None
    try:
        graph = weights.sibling(f"{weights.name[:-4]}.xml")
        return graph if graph.is_file and (_is_graph(graph) or not graph.head) else None
    except AccessDenied:  # So says a bucket that hides its listing, or a signed address.
        return None


FORMAT = OpenVino()
