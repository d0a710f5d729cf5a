"""GGUF's block types: our decoders against the gguf package, and types that we do not know."""

import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from ckptlens.checkpoint import UnsupportedFeature, diff, open_checkpoint, stats, verify
from ckptlens.checkpoint._formats.gguf.blocks import DECODERS
from support import cli
from support.formats import assert_reads_as
from support.gguf_files import quantised, read_gguf, write_gguf


@pytest.mark.parametrize("name", [*DECODERS, "iq3_s"])
def test_any_bytes_decode_to_the_bits_that_the_package_gives(name, tmp_path):
    kind = Type[name.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (200, 768 // elements * size), "u1")
    path = write_gguf(tmp_path / "model.gguf", {"w": (blocks, kind)})
    with open_checkpoint(path) as checkpoint:
        assert_reads_as(checkpoint["w"], read_gguf(path)[0]["w"])


@pytest.mark.parametrize("view", ["stored", "model"])
@pytest.mark.parametrize("code", [42, 143])
def test_an_unknown_type_stops_nothing_else_and_is_never_vouched_for(code, view, tmp_path):
    rng = np.random.default_rng(0)
    tensors = {name: quantised(rng, Type.Q4_0, (3, 64)) for name in ("a", "new", "z")}
    path = write_gguf(tmp_path / "model.gguf", tensors)
    entry = b"new" + struct.pack("<IQQ", 2, 64, 3)
    known, unknown = (entry + struct.pack("<I", x) for x in (Type.Q4_0, code))
    (changed := tmp_path / "changed.gguf").write_bytes(path.read_bytes().replace(known, unknown))

    with open_checkpoint(changed, view=view) as checkpoint:
        assert (checkpoint["new"].shape, checkpoint["new"].dtype) == ((3, 64), f"ggml_type_{code}")
        assert_reads_as(checkpoint["z"], read_gguf(path)[0]["z"])
        with pytest.raises(UnsupportedFeature, match=f"ggml type {code}"):
            checkpoint["new"].read()
    measured, verified = stats(changed, view=view), verify(changed, finite=True, view=view)
    assert [each.name for each in measured.variables] == ["a", "z"]
    assert verified.ok
    for result in measured, verified:
        assert ([each.name for each in result.skipped], result.complete) == (["new"], False)
    assert not diff(changed, changed, view=view).complete
    assert not diff(path, changed, view=view).same
    assert cli.call("convert", changed, tmp_path / "out.npz", "--exclude", "new").returncode == 0
