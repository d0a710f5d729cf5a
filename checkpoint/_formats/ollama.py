"""An Ollama model: a manifest of layers, each a file of the store that is named by its SHA-256.

    manifests/HOST/NAMESPACE/MODEL/TAG
        {"config": {...}, "layers": [{"mediaType": "...", "digest": "sha256:...", "size": 7}]}
    blobs/sha256-...
        GGUF for the model, a projector or an adapter; text for a template, a licence and so on

The model keeps its names, and those of the other GGUF layers get `projector.` or `adapter.`.
"""

import re
from typing import Any

from ...fs import NotFound, limits
from .._model.listing import Listing
from .._support.errors import (
    CUT_SHORT,
    CorruptCheckpoint,
    CutShort,
    NoSingleCheckpoint,
    UnsupportedFeature,
)
from .._support.names import unique_name
from .base import Format, list_with
from .sniffing import identify
from .target import Target

_MEDIA_TYPE = "application/vnd.ollama.image."
_WITH_TENSORS = ("model", "projector", "adapter")
_LAYER = {"mediaType": str, "digest": str, "size": int}
_MANIFEST = {"layers": (None, [_LAYER]), "config?": _LAYER}


class Ollama(Format):
    name = "ollama"

    def sniff(self, file: Target) -> bool:
        # Without its zero bytes and mark, UTF-16 looks like the UTF-8 that is searched for.
        text = file.head.replace(b"\0", b"")
        return all(map(text.__contains__, (b'"schemaVersion"', b'"layers"', b"vnd.ollama.image.")))

    def open(self, target: Target) -> Listing:
        from .parts import open_parts

        layers, blobs = _layers_of(target), _blobs_of(target)

        def locate(name: str) -> Target:
            digest = layers[name]["digest"]
            file = blobs.child(digest.replace(":", "-"))
            # Stores from before 2024 have the colon.
            return file if file.is_file or not blobs.has_file(digest) else blobs.child(digest)

        def open_layer(name: str, file: Target) -> Listing:
            _check_size(file, layers[name]["size"], f"{target.url}: its {name} layer")
            kind = name.partition("#")[0]
            if kind not in _WITH_TENSORS:
                return Listing(files={file.url: file.blob.size})
            reader = identify(file)
            if reader is self:
                raise CorruptCheckpoint(f"{target.url}: its {name} layer is itself a manifest.")
            listing = list_with(reader, file)
            return listing if kind == "model" else listing.prefixed(f"{name}.")

        own = Listing(files={target.url: target.blob.size})
        joined = Listing.join([own, *open_parts(target, list(layers), locate, open_layer)])
        if joined.format is None:
            raise joined.problems[0]
        return joined


def _layers_of(manifest: Target) -> dict[str, dict[str, Any]]:
    """Return the layers by kind, with `#2` after one that repeats. The model comes first."""
    from .._encodings.json_schema import check_json
    from .._encodings.json_text import read_json

    document, url = read_json(manifest.blob), manifest.url
    check_json(document, _MANIFEST, url)
    listed = document["layers"] or []
    limits.check("shards", len(listed), f"{url}: the number of layers")
    layers: dict[str, dict[str, Any]] = {}
    for layer in sorted(listed, key=lambda layer: layer["mediaType"] != f"{_MEDIA_TYPE}model"):
        layers[unique_name(layer["mediaType"].removeprefix(_MEDIA_TYPE), layers)] = layer
    if "tensor" in layers:
        raise UnsupportedFeature(f"{url}: Ollama models with a layer for each tensor are not read.")
    if not layers.keys() & _WITH_TENSORS:
        raise NoSingleCheckpoint(f"{url}: the manifest names no layer of weights.")
    if "config" in document:
        layers[unique_name("config", layers)] = document["config"]
    for layer in layers.values():
        if not re.fullmatch(r"sha256[:-][0-9a-f]{64}", layer["digest"]):
            raise CorruptCheckpoint(f"{url}: {layer['digest'][:100]!r} is not a SHA-256 digest.")
    return layers


def _blobs_of(manifest: Target) -> Target:
    folder = manifest.parent
    while folder.name != "manifests":
        if folder.parent is folder:
            raise NotFound(
                f"{manifest.url}: this Ollama manifest is not below a store's 'manifests' folder, "
                "beside which its layers would be in 'blobs'."
            )
        folder = folder.parent
    return folder.sibling("blobs")


def _check_size(file: Target, size: int, what: str) -> None:
    if not file.is_file:
        raise NotFound(f"{what}, blobs/{file.name}, is missing. {CUT_SHORT}")
    if file.blob.size != size:
        kind = CutShort if file.blob.size < size else CorruptCheckpoint
        raise kind(f"{what} has {size:,} bytes, but blobs/{file.name} has {file.blob.size:,}.")


FORMAT = Ollama()
