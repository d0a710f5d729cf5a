"""`.keras` archives: a zip of metadata.json, config.json, model.weights.h5 and any assets.

The configuration can carry code, so it is kept as text to show, as Keras's own `.h5` keeps it.
"""

from functools import partial
from typing import Any

from ..._encodings.checksum import verify_blob
from ..._encodings.json_text import parse_json
from ..._encodings.zip import ZipArchive
from ..._errors import CorruptCheckpoint, UnsupportedFeature
from ..._format import Check, Contents
from . import KERAS_WEIGHTS, SIGNATURE
from .contents import open_file


def open_archive(archive: ZipArchive) -> Contents:
    url = archive.blob.url
    if KERAS_WEIGHTS not in archive.members:
        raise UnsupportedFeature(
            f"{url}: the archive has no {KERAS_WEIGHTS}. Keras weights in npz form are pickled "
            "dictionaries, which are not read. Save the model again with Keras's defaults."
        )
    # No read of values covers the whole member, so its CRC is left to `verify`.
    weights = archive.open(KERAS_WEIGHTS, checked=False)
    if weights.read(0, min(len(SIGNATURE), weights.size)) != SIGNATURE:
        raise CorruptCheckpoint(f"{url}: the member {KERAS_WEIGHTS!r} is not an HDF5 file.")
    contents = open_file(weights, 0)

    def metadata() -> dict[str, Any]:
        found: dict[str, Any] = {}
        if "metadata.json" in archive.members:
            stored = parse_json(archive.read("metadata.json"), f"{url} (metadata.json)")
            found |= stored if isinstance(stored, dict) else {}
        if "config.json" in archive.members:
            found["config"] = archive.read("config.json").decode(errors="replace")
        assert callable(contents.metadata)
        return found | dict(contents.metadata())

    def check_member(name: str) -> bool:
        return verify_blob(archive.open(name))

    crcs = [Check(f"{url} ({name})", partial(check_member, name)) for name in archive.members]
    return contents._replace(
        files={url: archive.blob.size}, metadata=metadata, checks=[*crcs, *contents.checks]
    )
