import gzip
import os
import random
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ckptlens.fs._backends.remote import Remote
from ckptlens.fs._cache.block_cache import BlockCache
from ckptlens.fs._cache.file_version import FileVersion
from support.http_server import without_headers

BOUND = 600_000


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def read(folder, data):
    """Reads through a new cache, as a new process would, and gives the bytes that it fetched."""

    def read(offset=0, length=100_000, signature="1", content=data, **settings):
        cache, fetched = BlockCache(disk_path=folder, **settings), []
        version = FileVersion("mount", "a", signature, len(content))

        def fetch(at, view):
            fetched.append(len(view))
            view[:] = content[at : at + len(view)]

        cache._store.note_version(version)
        assert (
            cache._store.read(version, offset, length, fetch) == content[offset : offset + length]
        )
        return sum(fetched)

    return read


@pytest.mark.parametrize("block_size", [1000, 16_384, 50_000])
def test_a_second_cache_fetches_nothing(read, block_size):
    assert read(1_400_000, block_size=block_size) >= 100_000
    assert read(1_400_000, block_size=block_size) == 0


def test_caches_with_other_settings_can_share_the_folder(read):
    for block_size in (16_384, 8192, 32_768, 10_000):
        for bound in (BOUND, "10MB"):
            read(block_size=block_size, disk_max_bytes=bound)
            assert read(block_size=block_size, disk_max_bytes=bound) == 0


def test_a_new_version_gets_none_of_the_old_blocks(read, data):
    read()
    assert read(signature="2", content=data[::-1]) >= 100_000


@pytest.mark.parametrize("forget", [lambda c: c._store.remove_file("mount", "a"), BlockCache.clear])
def test_forgetting_reaches_the_disk_though_the_signature_stays(read, folder, data, forget):
    read()
    forget(BlockCache(disk_path=folder))
    assert read(content=data[::-1]) >= 100_000


def test_stale_blocks_are_not_brought_back_from_the_disk(read, monkeypatch):
    read()
    later = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    assert read(max_staleness=2000) == 0
    assert read(max_staleness=500) >= 100_000


def test_the_bound_holds_and_lowering_it_shrinks_the_file(read, folder):
    for bound in (1_200_000, BOUND):
        read(0, 1_500_000, disk_max_bytes=bound)
        assert bound / 2 < sum(path.stat().st_size for path in folder.iterdir()) <= bound


def test_blocks_in_use_outlast_those_that_are_not(read):
    for offset in range(100_000, 1_500_000, 50_000):
        read(0, 10, disk_max_bytes=BOUND)
        read(offset, 50_000, disk_max_bytes=BOUND)
        assert read(0, 10, disk_max_bytes=BOUND) == 0


def test_any_damage_is_a_miss(read, folder):
    chance, refetched = random.Random(0), 0
    for _ in range(60):
        read(0, 200_000, disk_max_bytes=300_000)
        with open(folder / "blocks-v1", "r+b") as file:
            file.seek(chance.randrange(chance.choice([832, 200_000])))
            file.truncate() if chance.random() < 0.2 else file.write(chance.randbytes(3))
        refetched += read(0, 200_000, disk_max_bytes=300_000) > 0
    assert refetched > 30


WORKER = """
import random, sys
from ckptlens.fs._cache.block_cache import BlockCache
from ckptlens.fs._cache.file_version import FileVersion

data = random.Random(0).randbytes(1_500_000)
version = FileVersion("mount", "a", "1", len(data))
cache = BlockCache(50_000, disk_path=sys.argv[1], disk_max_bytes=600_000)

def fetch(at, view):
    view[:] = data[at : at + len(view)]

for turn in range(10**9):
    cache._store.note_version(version)
    at = random.randrange(1_400_000)
    assert cache._store.read(version, at, 40_000, fetch) == data[at : at + 40_000]
    if turn == 200:
        print(cache.stats().disk_hits, flush=True)
"""


def test_processes_that_race_and_are_killed_leave_only_right_bytes(read, folder):
    command = [sys.executable, "-c", WORKER, folder]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    try:
        assert all(int(worker.stdout.readline()) > 0 for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    assert [worker.returncode for worker in workers] == [-9] * 3
    assert [path.name for path in folder.iterdir()] == ["blocks-v1"]
    assert (folder / "blocks-v1").stat().st_size <= BOUND
    read(0, 1_500_000, disk_max_bytes=BOUND)


def test_it_is_private_and_holds_no_url_or_credential(server, connect, folder):
    backend = connect(BlockCache(disk_path=folder, disk_max_bytes=BOUND), token="hunter2")
    backend.open(f"{server.url}/model.bin?sig=hunter2".replace("//", "//me:hunter2@"), "a")
    stored = (folder / "blocks-v1").read_bytes()
    assert len(stored) > 65_536
    assert not any(word in stored for word in (b"hunter2", b"127.0.0.1", b"model.bin"))
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_reopen_fetches_no_bytes_unless_the_credentials_differ(
    server, connect, open_model, folder, data
):
    for token, sent in [("a", 81_920), ("a", 0), ("b", 81_920)]:
        server.reset()
        blob = open_model(connect(BlockCache(disk_path=folder), token=token))
        assert (blob.read(0, 70_000), server.bytes_sent) == (data[:70_000], sent)


def test_a_file_with_no_validator_stays_off_the_disk(server, connect, open_model, folder):
    server.fault = without_headers("ETag", "Last-Modified")
    open_model(connect(BlockCache(disk_path=folder))).read(0, 100_000)
    assert (folder / "blocks-v1").stat().st_size == 0


def test_credentials_that_are_not_plain_data_are_shared_with_nobody():
    session = object()
    first, second = (Remote(BlockCache(), ("s3", {"session": session})) for _ in range(2))
    assert first.namespace != second.namespace


@pytest.mark.parametrize("trouble", ["a file in the way", "writable by others", "a link"])
def test_an_unusable_folder_is_a_warning_and_reading_goes_on(read, folder, tmp_path, trouble):
    read()
    if trouble == "a file in the way":
        shutil.rmtree(folder)
        folder.touch()
    elif trouble == "a link":
        (folder / "blocks-v1").rename(tmp_path / "elsewhere")
        (folder / "blocks-v1").symlink_to(tmp_path / "elsewhere")
    else:
        os.chmod(folder / "blocks-v1", 0o666)
    with pytest.warns(UserWarning, match="disk cache cannot be used") as warned:
        assert read() >= 100_000
    assert len(warned) == 1


def test_a_full_disk_is_a_warning_and_reading_goes_on(read, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("ckptlens.fs._cache.disk_tier._Table._write", full)
    with pytest.warns(UserWarning, match="No space"):
        assert read() >= 100_000


def test_a_cache_that_was_written_in_layout_1_is_still_read(folder):
    """The sample was written by release 0.1.0. Never write it again."""
    folder.mkdir()
    (folder / "blocks-v1").touch(0o600)
    sample = Path(__file__).with_name("blocks-v1.gz").read_bytes()
    (folder / "blocks-v1").write_bytes(gzip.decompress(sample))
    remote = Remote(BlockCache(disk_path=folder, disk_max_bytes=BOUND), ("sample", {"key": "k"}))
    version = remote.known_version("bucket/model.bin")
    assert (version.signature, version.size) == ("etag-1", 40_000)
    assert remote.blocks.read(version, 0, 40_000, fetch=None) == b"0123456789" * 4000


class TestBulkReads:
    @pytest.fixture
    def fetched(self, folder, server, connect, open_model, data):
        """Reads values through a new cache, and gives the bytes sent for all that it read."""

        def fetched(offset, length, **settings):
            server.reset()
            cache, values = BlockCache(disk_path=folder, **settings), bytearray(length)
            blob = open_model(connect(cache))
            in_memory = cache.stats().bytes
            blob.read_into(offset, values)
            assert values == data[offset : offset + length]
            assert cache.stats().bytes == in_memory
            assert blob.read(0, 60_000) == data[:60_000]
            return server.bytes_sent

        return fetched

    def test_a_second_cache_fetches_only_what_is_new(self, fetched):
        assert fetched(100_001, 1_200_000) == 65_536 + 1_200_000
        assert fetched(100_001, 1_200_000) == 0
        assert fetched(200_000, 1_300_000) < 200_000 + 2 * 16_384

    def test_they_do_not_push_headers_off_a_small_disk(self, fetched):
        fetched(100_000, 1_400_000, disk_max_bytes=BOUND)
        assert 0 < fetched(100_000, 1_400_000, disk_max_bytes=BOUND) <= 1_400_000

    def test_a_new_version_is_fetched_anew(self, fetched, root):
        fetched(100_000, 500_000)
        os.utime(root / "model.bin", (2e8, 2e8))
        assert fetched(100_000, 500_000) >= 65_536 + 500_000
