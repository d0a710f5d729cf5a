import contextlib
import random
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from ckptlens.fs import InvalidArgument, OutOfRange, StorageError
from ckptlens.fs._cache.block_cache import BlockCache
from ckptlens.fs._cache.file_version import FileVersion


class File:
    """Bytes that log how they are fetched."""

    def __init__(self, size=100, path="a", signature="1", namespace="mount"):
        self.data = random.Random(f"{namespace} {path} {signature}").randbytes(size)
        self.version = FileVersion(namespace, path, signature, size)
        self.fetches = []
        self.before_fetch = lambda: None

    def fetch(self, offset, view):
        self.fetches.append((offset, len(view)))
        self.before_fetch()
        view[:] = self.data[offset : offset + len(view)]

    def check(self, cache, offset, length):
        assert (
            cache._store.read(self.version, offset, length, self.fetch)
            == self.data[offset:][:length]
        )


def fail():
    raise StorageError("down")


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


class CacheAgainstModel(RuleBasedStateMachine):
    """The model is an ordered dict of block lengths. It predicts every block that is fetched."""

    paths = st.sampled_from("abc")

    @initialize(max_bytes=st.integers(8, 90), block=st.integers(1, 8), age=st.sampled_from([0, 3]))
    def start(self, max_bytes, block, age):
        self.now, self.block, self.age, self.max_bytes = 0, block, age, max_bytes
        self.cache = BlockCache(max_bytes, block, age, lambda: self.now)
        self.files = {path: File(37, path) for path in "abc"}
        self.model, self.born, self.evictions = OrderedDict(), {}, 0

    def forget(self, path):
        self.model = OrderedDict(item for item in self.model.items() if item[0][0] != path)
        self.born.pop(path, None)

    def blocks(self, offset, length):
        return range(offset // self.block, (offset + length - 1) // self.block + 1)

    @rule(path=paths, offset=st.integers(0, 36), length=st.integers(1, 37), works=st.booleans())
    def read(self, path, offset, length, works):
        file, length = self.files[path], min(length, 37 - offset)
        file.fetches.clear()
        if length > self.max_bytes:
            file.check(self.cache, offset, length)
            assert file.fetches == [(offset, length)]
            return
        missing = [n for n in self.blocks(offset, length) if (path, n) not in self.model]
        if missing and missing[-1] - missing[0] >= len(missing):
            works = False  # Separate runs would land in an order that no model can foretell.
        for n in self.blocks(offset, length):
            if n not in missing:
                self.model.move_to_end((path, n))
        if missing and not works:
            with pytest.raises(StorageError):
                self.cache._store.read(file.version, offset, length, lambda *_: fail())
            return
        file.check(self.cache, offset, length)
        assert [list(self.blocks(*span)) for span in file.fetches] == ([missing] if missing else [])
        for n in missing:
            self.model[path, n] = min(self.block, 37 - n * self.block)
            self.born.setdefault(path, self.now)
        while sum(self.model.values()) > self.max_bytes:
            self.model.popitem(last=False)
            self.evictions += 1
        self.born = {p: at for p, at in self.born.items() if any(p == q for q, _ in self.model)}

    @rule(path=paths, changed=st.booleans())
    def reopen(self, path, changed):
        if changed:
            self.files[path] = File(37, path, self.files[path].version.signature + "+")
            self.forget(path)
        self.cache._store.note_version(self.files[path].version)

    @rule(path=paths)
    def remove(self, path):
        self.cache._store.remove_file("mount", path)
        self.forget(path)

    @rule()
    def clear(self):
        self.cache.clear()
        self.model, self.born = OrderedDict(), {}

    @rule(seconds=st.integers(1, 3))
    def wait(self, seconds):
        self.now += seconds
        for path, born in list(self.born.items()):
            if 0 < self.age < self.now - born:
                self.forget(path)

    @invariant()
    def holds_what_the_model_does(self):
        stats = self.cache.stats()
        assert stats.bytes == sum(self.model.values()) <= self.max_bytes
        assert stats.evictions == self.evictions


TestCacheBehavesLikeAPlainModel = CacheAgainstModel.TestCase


def test_32_threads_reading_one_block_cause_one_fetch():
    cache, file = BlockCache(1000, 10), File()
    file.before_fetch = lambda: wait_until(lambda: cache.stats().hits == 31)
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda n: file.check(cache, n % 10, 1), range(32)))
    assert file.fetches == [(0, 10)]
    assert cache.stats()[:4] == (31, 1, 0, 10)


def test_the_byte_bound_holds_while_threads_read_replace_and_fail():
    cache = BlockCache(200, 8)
    files = [File(500, path, signature) for path in "ab" for signature in "12"]

    def work(seed):
        chance = random.Random(seed)
        for _ in range(150):
            file, offset = chance.choice(files), chance.randrange(440)
            match chance.randrange(12):
                case 0:
                    cache._store.note_version(file.version, file.data[:50])
                case 1:
                    cache._store.remove_file("mount", file.version.path)
                case 2:
                    with contextlib.suppress(StorageError):
                        cache._store.read(file.version, offset, 30, lambda *_: fail())
            file.check(cache, offset, chance.randrange(60))
            assert 0 <= cache.stats().bytes <= 200

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
    cache.clear()
    assert cache.stats().bytes == 0


def test_neighbouring_misses_share_a_request_and_separate_ones_run_side_by_side():
    cache, file = BlockCache(1000, 10), File(95)
    file.check(cache, 42, 1)
    file.before_fetch = threading.Barrier(2, timeout=30).wait
    file.check(cache, 5, 90)
    assert sorted(file.fetches) == [(0, 40), (40, 10), (50, 45)]


@pytest.mark.parametrize("max_bytes", [0, "64MiB"])
def test_a_huge_header_is_fetched_in_parts(max_bytes):
    cache, file = BlockCache(max_bytes), File(33 << 20)
    file.check(cache, 0, 33 << 20)
    assert sorted(length >> 20 for _, length in file.fetches) == [1, 8, 8, 8, 8]


def test_a_stalled_fetch_holds_up_no_other_block():
    cache, file, release = BlockCache(1000, 10), File(), threading.Event()
    file.before_fetch = release.wait
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(file.check, cache, 0, 1)
        wait_until(lambda: file.fetches)
        File().check(cache, 50, 1)
        release.set()
        stalled.result()


def test_a_waiter_fetches_for_itself_when_the_shared_fetch_fails():
    cache, failing, working = BlockCache(1000, 10), File(), File()
    failing.before_fetch = lambda: (wait_until(lambda: cache.stats().hits), fail())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(failing.check, cache, 0, 1)
        wait_until(lambda: failing.fetches)
        working.check(cache, 0, 1)
    assert isinstance(first.exception(), StorageError)
    assert working.fetches == [(0, 10)]


def test_a_block_in_flight_when_its_file_is_removed_is_not_kept():
    cache, file = BlockCache(1000, 10), File()
    file.before_fetch = lambda: cache._store.remove_file("mount", "a")
    file.check(cache, 0, 1)
    assert cache.stats().bytes == 0


def test_mounts_and_versions_share_no_blocks():
    cache = BlockCache(1000, 10)
    for file in [File(), File(namespace="other"), File(signature="2"), File(path="b")] * 2:
        file.check(cache, 0, 10)
        assert len(file.fetches) == 1


@pytest.mark.parametrize("settings", [(0, 10), (1000, 0), (5, 10)])
def test_a_cache_that_is_off_passes_requests_through(settings):
    cache, file = BlockCache(*settings), File()
    cache._store.note_version(file.version, file.data)
    file.check(cache, 3, 4)
    file.check(cache, 3, 4)
    assert file.fetches == [(3, 4), (3, 4)]


def test_a_head_that_ends_inside_a_block_does_not_seed_that_block():
    cache, file = BlockCache(1000, 10), File()
    cache._store.note_version(file.version, file.data[:25])
    file.check(cache, 0, 30)
    assert file.fetches == [(20, 10)]


def test_blocks_live_through_exactly_their_age_limit(clock):
    cache, file = BlockCache(1000, 10, max_staleness=0.5, clock=clock), File()
    for clock.now, fetches in [(0, 1), (0.5, 1), (0.501, 2)]:
        file.check(cache, 0, 1)
        assert len(file.fetches) == fetches


def test_tiny_files_cannot_pile_up_without_bound():
    cache = BlockCache(100_000)
    for n in range(2000):
        File(1, str(n)).check(cache, 0, 1)
    assert cache.stats().bytes == 1024


def test_a_read_past_the_end_is_refused():
    with pytest.raises(OutOfRange):
        File().check(BlockCache(), 99, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_bytes": -1},
        {"block_size": "big"},
        {"max_staleness": float("nan")},
        {"disk_path": 3},
        {"disk_path": "unused", "disk_max_bytes": 100},
    ],
)
def test_senseless_settings_are_refused(settings):
    with pytest.raises(InvalidArgument):
        BlockCache(**settings)
