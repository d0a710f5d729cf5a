"""Distributed checkpoints of any cut, for sizes that are too large for a fixture."""

import io
import zipfile
from itertools import pairwise, product

import numpy as np
import zstandard

from support.pytorch import literal, mapping, tensor, text


class _Pipe(io.BytesIO):
    """It cannot seek, so each member's size follows its data, as it does from `torch.save`."""

    def seek(self, *_):
        raise OSError


def archive_of(values):
    values = np.ascontiguousarray(values, "<f4")
    strides = tuple(step // 4 for step in values.strides)
    opcodes = tensor(count=values.size, shape=values.shape, strides=strides)
    members = {
        "data.pkl": b"\x80\x02%b." % opcodes,
        "byteorder": b"little",
        "data/0": values.tobytes(),
        "version": b"3\n",
    }
    with zipfile.ZipFile(pipe := _Pipe(), "w") as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data)
    return pipe.getvalue()


def compressed(data):
    """A stream that does not state its size, as PyTorch's does not."""
    encoder = zstandard.ZstdCompressor(level=1).compressobj()
    return encoder.compress(data) + encoder.flush()


def record(kind, **fields):
    opcodes = f"ctorch.distributed.checkpoint.metadata\n{kind}\n)".encode()
    return opcodes + b"\x81%bb" % mapping(**fields)


def write_dcp(folder, values, cuts, *, compress=None, name="w"):
    """Save float32 `values`, a file a piece. `cuts` has each axis's count or its seams."""
    edges = [
        [*range(0, size, -(-size // cut)), size] if isinstance(cut, int) else [0, *cut, size]
        for size, cut in zip(values.shape, cuts, strict=True)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    chunks = places = b""
    for rank, box in enumerate(product(*map(pairwise, edges))):
        part, origin = values[tuple(slice(*x) for x in box)], literal(tuple(x for x, _ in box))
        piece = (compress or bytes)(archive_of(part))
        (folder / f"__{rank}_0.distcp").write_bytes(piece)
        chunks += record("ChunkStorageMetadata", offsets=origin, sizes=literal(part.shape))
        places += record("MetadataIndex", fqn=text(name), offset=origin) + record(
            "_StorageInfo",
            relative_path=text(f"__{rank}_0.distcp"),
            offset=literal(0),
            length=literal(len(piece)),
            transform_descriptors=literal(["stream.zstd/1"] * bool(compress)),
        )
    entry = record(
        "TensorStorageMetadata",
        properties=record("TensorProperties", dtype=b"ctorch\nfloat32\n"),
        size=literal(values.shape),
        chunks=b"(%bl" % chunks,
    )
    index = record(
        "Metadata", state_dict_metadata=mapping(**{name: entry}), storage_data=b"(%bd" % places
    )
    (folder / ".metadata").write_bytes(b"\x80\x02%b." % index)
    return folder
