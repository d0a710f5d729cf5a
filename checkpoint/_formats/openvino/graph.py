"""Reads the XML, keeping only its constants and what it says of the model."""

from typing import NoReturn
from xml.parsers import expat

from ....fs import Blob, CkptlensError, limits
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature

Attributes = dict[str, str]

_VERSIONS = ("10", "11")
_MAX_KEY = 200


class Graph:
    """Nothing outside the file is read, and nothing expands: a document type is refused."""

    def __init__(self, blob: Blob) -> None:
        self.constants: list[Attributes] = []
        """The `data` of each Const layer, with the layer's `name`."""
        self.metadata: Attributes = {}
        self._url = blob.url
        self._open: list[tuple[str, Attributes]] = []
        self._max_depth = limits.nesting
        limits.check("header_bytes", blob.size, f"{blob.url}: its size")
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler = self._refuse_document_type
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda tag: self._open.pop()
        try:
            parser.Parse(blob.read().lstrip(b" \t\r\n"), True)
        except (expat.ExpatError, LookupError, ValueError) as error:  # The two are for encodings.
            if isinstance(error, CkptlensError):
                raise
            raise CorruptCheckpoint(f"{blob.url}: is not valid XML ({error}).") from None

    def _refuse_document_type(self, *declaration: object) -> NoReturn:
        raise CorruptCheckpoint(f"{self._url}: declares a document type, which no IR does.")

    def _start(self, tag: str, attributes: Attributes) -> None:
        above = self._open
        if len(above) >= self._max_depth:
            raise limits.exceeded("nesting", f"{self._url}: its XML is nested too deeply")
        if not above:
            if (version := attributes.get("version", "")) not in _VERSIONS:
                raise UnsupportedFeature(
                    f"{self._url}: is an OpenVINO IR of version {version[:20]!r}. "
                    "Versions 10 and 11 are read."
                )
            self.metadata |= {"name": attributes.get("name", ""), "ir_version": version}
        elif tag == "layer" and attributes.get("type", "").lower() in ("const", "constant"):
            attributes = {"name": attributes.get("name") or f"layer_{attributes.get('id', '')}"}
            self.constants.append(attributes)
        elif tag == "data" and self.constants and above[-1][1] is self.constants[-1]:
            self.constants[-1].update(attributes | self.constants[-1])
        elif len(above) > 1 and above[1][0] in ("rt_info", "meta_data") and "value" in attributes:
            path = (x.get("name", name)[:_MAX_KEY] for name, x in [*above[2:6], (tag, attributes)])
            self.metadata[".".join(path)] = attributes["value"]
        above.append((tag, attributes))
