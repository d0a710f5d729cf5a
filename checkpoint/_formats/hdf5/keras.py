"""Reads `.keras` archives: zips of metadata.json, config.json, model.weights.h5 and any assets.

The configuration can carry code, so it is kept as text to show, as Keras's own `.h5` keeps it.
"""

from functools import partial
from typing import Any

from ....fs._internal import ChecksummedBlob, Declared, ForkSafeLock, UnpackedBlob, Unpacking
from ..._encodings.json_text import parse_json
from ..._encodings.zip import ZipArchive
from ..._model.listing import Check, Listing
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from .listing import open_file
from .markers import KERAS_WEIGHTS, SIGNATURE

_DEFLATED = 8


class _Weights(ChecksummedBlob):
    """The weights member, whose CRC only `verify` computes, since no other read covers it all."""

    def __init__(self, archive: ZipArchive, unpacking: Unpacking) -> None:
        self._member = archive.open(KERAS_WEIGHTS, checked=False)
        if self._member._in_turn:  # It is deflated, and HDF5 is read in no order.
            stored = archive.stored(KERAS_WEIGHTS, [_DEFLATED], self._member.url)
            self._member = UnpackedBlob(stored, "deflate", unpacking, Declared(self._member.size))
        what = f"{archive.blob.url}: the member {KERAS_WEIGHTS!r}"
        super().__init__(self._member, "CRC-32", archive.members[KERAS_WEIGHTS].crc, what)
        self._verifying = ForkSafeLock()  # Every variable asks, and one pass answers them all.

    def _verify(self) -> bool:
        with self._verifying:
            return super()._verify()

    def _read(self, offset: int, length: int) -> bytes:
        return self._member.read(offset, length)

    def _read_into(self, offset: int, view: memoryview) -> None:
        self._member.read_into(offset, view)


def open_archive(archive: ZipArchive) -> Listing:
    url = archive.blob.url
    if KERAS_WEIGHTS not in archive.members:
        raise UnsupportedFeature(
            f"{url}: the archive has no {KERAS_WEIGHTS}. Keras weights in npz form are pickled "
            "dictionaries, which are not read. Save the model again with Keras's defaults."
        )
    unpacking = Unpacking(archive.blob)
    weights = _Weights(archive, unpacking)
    if weights.read(0, min(len(SIGNATURE), weights.size)) != SIGNATURE:
        raise CorruptCheckpoint(f"{url}: the member {KERAS_WEIGHTS!r} is not an HDF5 file.")
    listing = open_file(weights, 0, archive.blob.size)

    def metadata() -> dict[str, Any]:
        found: dict[str, Any] = {}
        if "metadata.json" in archive.members:
            stored = parse_json(archive.read("metadata.json"), f"{url} (metadata.json)")
            found |= stored if isinstance(stored, dict) else {}
        if "config.json" in archive.members:
            found["config"] = archive.read("config.json").decode(errors="replace")
        return found | listing.load_metadata()

    def check_member(name: str) -> bool:
        return weights._verify() if name == KERAS_WEIGHTS else archive.verify(name)

    def close() -> None:
        listing.close()
        unpacking.release()

    crcs = [Check(f"{url} ({name})", partial(check_member, name)) for name in archive.members]
    return listing.replace(
        files={url: archive.blob.size},
        metadata=metadata,
        notes=[*archive.notes, *listing.notes],
        checks=[*crcs, *listing.checks],
        close=close,
    )
