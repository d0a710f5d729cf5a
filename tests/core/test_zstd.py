import tracemalloc

import numpy as np
import pytest
import zstandard

from ckptlens.checkpoint import CorruptCheckpoint
from ckptlens.checkpoint._encodings.zstd import Decoders, ZstdBlob
from ckptlens.fs._backends.blob import BytesBlob
from ckptlens.fs._internal import keeper, parallel_map

MIB = 1 << 20
DATA = np.random.default_rng(0).integers(0, 16, 16 * MIB, "uint8").tobytes()
STORED = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(DATA)


class Counted(BytesBlob):
    fetched = 0

    def _read_into(self, offset, view):
        self.fetched += len(view)
        super()._read_into(offset, view)


def expand(stored, size, decoders=None):
    stored = BytesBlob(stored, "chunk") if isinstance(stored, bytes) else stored
    return ZstdBlob(stored, size, decoders or Decoders(), "chunk")


def test_reading_in_order_is_one_pass_even_through_new_blobs():
    stored, decoders = Counted(STORED, "chunk"), Decoders()
    for start in range(0, len(DATA), MIB):
        assert expand(stored, len(DATA), decoders).read(start, MIB) == DATA[start : start + MIB]
    assert stored.fetched == len(STORED)


def test_reads_that_overtake_each_other_cost_one_more_pass():
    stored = Counted(STORED, "chunk")
    blob = expand(stored, len(DATA))
    for start in ((number ^ 1) * MIB for number in range(16)):
        assert blob.read(start, MIB) == DATA[start : start + MIB]
    assert stored.fetched <= 2 * len(STORED)


def test_threads_may_read_anywhere():
    blob = expand(STORED, len(DATA))
    starts = np.random.default_rng(0).integers(0, len(DATA) - 99, 30).tolist()
    got = parallel_map(lambda start: blob.read(start, 99), starts, 4)
    assert got == [DATA[start : start + 99] for start in starts]


def test_what_is_passed_over_is_not_kept():
    tracemalloc.start()
    try:
        assert expand(STORED, len(DATA)).read(len(DATA) - 1) == DATA[-1:]
        assert tracemalloc.get_traced_memory()[1] < 5 * MIB
    finally:
        tracemalloc.stop()


def test_paused_decoders_stay_within_their_bound(monkeypatch):
    monkeypatch.setattr(keeper, "max_bytes", 4 * MIB)
    checkpoints = [Decoders() for _ in range(20)]
    for decoders in checkpoints:
        expand(STORED, len(DATA), decoders).read(MIB, 1)
    assert 1 < sum(len(each._paused.in_stock()) for each in checkpoints) < 8


def test_a_known_part_is_decoded_again_only_once_it_has_gone():
    stored, decoders = Counted(STORED, "piece"), Decoders()
    part = expand(stored, len(DATA), decoders).known(MIB, DATA[MIB : MIB + 100])
    assert (part.read(10, 5), stored.fetched) == (DATA[MIB + 10 : MIB + 15], 0)
    decoders.clear()
    assert part.read() == DATA[MIB : MIB + 100]
    assert stored.fetched


@pytest.mark.parametrize(
    ("stored", "size", "words"),
    [
        (zstandard.compress(bytes(50 * MIB)), 100, "over 100 bytes"),
        (zstandard.compress(bytes(10)), 100, "to 10 bytes"),
        (zstandard.compress(bytes(10)), 1 << 40, "cannot hold"),
        (STORED[:-1000], len(DATA), "decompresses to"),
        (STORED[:-4] + bytes(4), len(DATA), "checksum"),
        (b"not zstd", 8, "cannot be decompressed"),
    ],
    ids=["bomb", "short", "claim", "cut", "checksum", "other"],
)
def test_a_stream_must_be_what_is_declared(stored, size, words):
    with pytest.raises(CorruptCheckpoint, match=words):
        expand(stored, size).read()
