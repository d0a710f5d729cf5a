"""However an fsspec backend misbehaves, the outcome is the right bytes or one of our errors."""

import io
import itertools
import os
import traceback
import uuid

import pytest
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from ckptlens.fs import (
    AccessDenied,
    BlockCache,
    FileChanged,
    InvalidArgument,
    Registry,
    StorageError,
)
from support.http_server import cut_body, ignore_range, serve_folder

DATA = bytes(range(256)) * 400


@pytest.fixture
def vault():
    """The least that a read-only plugin can be."""

    class Vault(AbstractFileSystem):
        protocol = "vault"
        data, version, reads = DATA, 1, []

        def info(self, path, **kwargs):
            return {"name": path, "type": "file", "size": len(self.data), "etag": self.version}

        def cat_file(self, path, version_id=None, start=None, end=None):
            self.reads.append((start, end))
            return self.answer(start, end)

        def answer(self, start, end):
            return self.data[start:end]

    return Vault


def mounted(filesystem, **options):
    registry = Registry()
    registry.register("store", filesystem)
    registry.mount("models", "store://hidden", writable=True, retry_delay=0, **options)
    return registry


def test_only_a_filesystem_class_can_be_registered(vault):
    for wrong in vault(), dict, "vault":
        with pytest.raises(InvalidArgument, match="subclass"):
            Registry().register("store", wrong)


def test_a_second_open_fetches_nothing_and_no_read_passes_the_end(vault):
    registry = mounted(vault)
    for _ in range(2):
        assert registry.open("models://a").read(102_000) == DATA[102_000:]
    assert vault.reads == [(98_304, len(DATA))]
    assert registry._traffic()["models"].bytes_fetched == len(DATA) - 98_304


def test_a_class_need_take_no_keyword_of_ours_nor_fill_a_read_at_once():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(min(size, 5000))

    class Plain(AbstractFileSystem):
        def __init__(self):
            super().__init__()

        def info(self, path):
            return {"name": path, "type": "file", "size": len(DATA)}

        def _open(self, path, mode, block_size, autocommit, cache_options):
            return Trickle(DATA)

    assert mounted(Plain).open("models://a").read() == DATA


def test_a_subclass_with_its_own_scheme_and_open_is_read_through_them():
    class Shouting(MemoryFileSystem):
        protocol, store, pseudo_dirs = "store", {}, [""]

        def _open(self, path, mode="rb", **kwargs):
            file = super()._open(path, mode, **kwargs)
            return io.BytesIO(file.read().upper()) if mode == "rb" else file

    Shouting().pipe_file("/hidden/a", b"quiet")
    registry = mounted(Shouting)
    assert registry.open("models://a").read() == b"QUIET"
    assert [entry.name for entry in registry.locate("store://").children()] == ["hidden"]


def test_a_time_of_creation_is_no_version(vault):
    vault.info = lambda self, path: {"name": path, "type": "file", "size": 3, "created": 1e9}
    registry = mounted(vault)
    for vault.data in b"old", b"new":
        assert registry.open("models://a").read() == vault.data


class TestLinksInAPlugin:
    @pytest.fixture
    def registry(self, tmp_path):
        for name in "inside", "outside":
            (tmp_path / name).mkdir()
            (tmp_path / name / "file").write_text(name)
        (tmp_path / "inside/link").symlink_to(tmp_path / "outside")
        registry = Registry()
        registry.register("store", type("Disk", (LocalFileSystem,), {}))
        registry.mount("models", f"store://{tmp_path}/inside", writable=True)
        return registry

    def test_a_confined_path_follows_none_unless_allowed(self, registry):
        top = registry.locate("models://", confined=True)
        assert [entry.name for entry in top.children()] == ["file"]
        with pytest.raises(AccessDenied, match="symbolic link"):
            top.child("link/file").open()
        registry.set_options("models", follow_symlinks=True)
        assert registry.locate("models://link/file", confined=True).open().read() == b"outside"

    def test_removing_one_spares_what_it_points_to(self, registry, tmp_path):
        registry.locate("models://link").remove_tree()
        assert os.listdir(tmp_path / "inside") == os.listdir(tmp_path / "outside") == ["file"]


def test_a_new_registry_finds_the_blocks_on_disk(vault, tmp_path):
    for _ in range(2):
        registry = Registry(BlockCache(disk_path=tmp_path / "cache"))
        registry.register("store", vault)
        assert registry.open("store://a", {"token": "t"}).read(5, 5) == DATA[5:10]
    assert len(vault.reads) == 1


def test_mounts_with_different_credentials_share_nothing(vault):
    vault.answer = lambda self, start, end: self.storage_options["token"] * (end - start)
    registry = mounted(vault, token=b"a")
    registry.mount("other", "store://hidden", token=b"b")
    assert [registry.open(f"{scheme}://x").read(0, 1) for scheme in ("models", "other")] == [
        b"a",
        b"b",
    ]


@pytest.mark.parametrize("answer", [DATA, DATA[:5], b"", None])
def test_an_answer_of_the_wrong_length_is_an_error_and_is_not_cached(vault, answer):
    blob, honest = mounted(vault).open("models://a"), vault.answer
    vault.answer = lambda *_: answer
    with pytest.raises(StorageError):
        blob.read(90_000, 10)
    vault.answer = honest
    assert blob.read(90_000, 10) == DATA[90_000:90_010]


def test_a_file_replaced_during_a_read_is_noticed(vault):
    def replace_then_answer(self, start, end):
        vault.version += 1
        return bytes(end - start)

    vault.answer = replace_then_answer
    with pytest.raises(FileChanged):
        mounted(vault).open("models://a").read(0, 10)


def test_without_a_version_blocks_serve_one_open_only(vault):
    vault.version, registry = None, mounted(vault)
    assert registry.open("models://a").read(1, 1) == b"\1"
    vault.data = bytes(len(DATA))
    assert registry.open("models://a").read(1, 1) == b"\0"


def test_a_refusal_is_not_taken_for_absence(vault):
    def refuse(self, path):
        raise PermissionError

    vault.info, registry = refuse, mounted(vault)
    with pytest.raises(AccessDenied):
        registry.locate("models://a").exists()
    with pytest.raises(AccessDenied):
        registry.filesystem("models").isfile("a")


def test_patterns_work_where_storage_refuses_what_is_missing(vault):
    names = ["hidden/w1", "hidden/w2", "hidden/w[2]"]

    def info(self, path):
        if path not in names[:2]:
            raise PermissionError
        return {"name": path, "type": "file", "size": 1}

    vault.info = info
    vault.ls = lambda self, path, detail: [{"name": name, "type": "file"} for name in names]
    registry = mounted(vault)
    assert [found.name for found in registry.glob("models://w?")] == ["w1", "w2"]
    with pytest.raises(AccessDenied):  # It exists, so it is not a pattern for w2.
        registry.glob("models://w[2]")


def test_a_backend_s_words_are_scrubbed_and_on_a_mount_dropped(vault):
    def fail(self, path):
        raise RuntimeError("quota over\nat https://me:hunter2@host/x?sig=hunter3 with hunter4")

    vault.info, registry = fail, mounted(vault)
    options = {"client": {"passphrase": "hunter" + "4"}}
    with pytest.raises(StorageError, match=r"quota over\\nat https://host/x") as direct:
        registry.open("store://a", options)
    assert "hunter" not in "".join(traceback.format_exception(direct.value))
    with pytest.raises(StorageError, match=r"^models://a: storage failed \(RuntimeError\)\.$"):
        registry.open("models://a")


@pytest.mark.parametrize("kind", [StorageError, FileChanged, InvalidArgument])
def test_an_error_of_ours_from_a_plugin_keeps_its_class_and_is_scrubbed(vault, kind):
    def fail(self, path):
        raise kind(f"models://a: is {path} behind the mount")

    vault.info = fail
    with pytest.raises(kind, match=r"^models://a: ") as raised:
        mounted(vault).open("models://a")
    assert "behind the mount" not in str(raised.value)


def test_a_plugin_that_cannot_list_or_write_says_so(vault):
    file = mounted(vault).locate("models://a")
    assert file.parent.children() is None
    with pytest.raises(AccessDenied, match="read-only"):
        file.remove()


@pytest.mark.parametrize("for_good", [False, True])
@pytest.mark.parametrize("fault", [ConnectionResetError, RuntimeError])
def test_failing_the_nth_call_of_a_move_never_loses_the_file(fault, for_good):
    for n in itertools.count():
        calls = itertools.count()

        class Faulty(MemoryFileSystem):
            store, pseudo_dirs = {}, [""]

            def __getattribute__(self, name, n=n, calls=calls):
                if name in ("info", "ls", "cat_file", "_open", "cp_file", "rm_file", "makedirs"):
                    count = next(calls)
                    if count == n or (for_good and count > n):
                        raise fault
                return super().__getattribute__(name)

        healthy = MemoryFileSystem(skip_instance_cache=True)
        healthy.store, healthy.pseudo_dirs = Faulty.store, Faulty.pseudo_dirs
        healthy.pipe({"/hidden/source": DATA, "/hidden/target": b"old"})
        folder = mounted(Faulty, retries=1).locate("models://")
        try:
            folder.child("source").rename(folder.child("target"))
            allowed = [{"target": DATA}]
        except StorageError:
            allowed = [{"source": DATA, "target": b"old"}, {"source": DATA, "target": DATA}]
        files = {path.split("/")[-1]: healthy.cat_file(path) for path in Faulty.store}
        if for_good:  # Nothing can remove a draft from storage that has stopped answering.
            files = {name: data for name, data in files.items() if not name.endswith(".part")}
        assert files in allowed
        if next(calls) <= n:
            break
    assert n > 10


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_blob_on_s3_is_readable_on_both_sides_of_a_fork(s3):
    blob = Registry().open(s3.put(s3.new_bucket(), "a", DATA), s3.options)
    assert blob.read(0, 10) == DATA[:10]
    child = os.fork()
    if not child:
        try:
            os._exit(blob.read(50_000, 10) != DATA[50_000:50_010])
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert blob.read(90_000, 10) == DATA[90_000:90_010]


def test_a_key_that_climbs_is_left_out_of_listings(s3):
    bucket = s3.new_bucket()
    for key in "run/../escape", "run/./dot", "run//doubled", "run/file":
        s3.put(bucket, key, b"x")
    found = Registry().locate(f"s3://{bucket}/run", s3.options).walk()
    assert [entry.name for _, entry in found] == ["file"]


def test_a_misspelt_option_is_named(s3):
    registry = Registry()
    registry.mount("models", "s3://bucket", **s3.options, regoin="x")
    with pytest.raises(InvalidArgument, match="no option 'regoin'"):
        registry.open("models://a")


class TestS3Replies:
    """A path-style S3 read is a plain range request, so the faulty HTTP server can stand in."""

    @pytest.fixture
    def server(self, tmp_path):
        (tmp_path / "bucket").mkdir()
        (tmp_path / "bucket/a").write_bytes(DATA)
        with serve_folder(tmp_path) as server:
            yield server

    @pytest.fixture
    def file(self, server):
        options = {"endpoint_url": server.url, "key": "k", "secret": uuid.uuid4().hex}
        return Registry().locate("s3://bucket/a", {**options, "retry_delay": 0})

    @pytest.fixture
    def blob(self, server, file):
        blob = file.open()
        server.reset()
        return blob

    def test_opening_is_one_request_and_opening_again_fetches_no_bytes(self, server, file):
        for _ in range(2):
            assert file.open().read(8, 60_000) == DATA[8:60_008]
        assert [request.method for request in server.requests] == ["GET", "HEAD"]

    @pytest.mark.parametrize(
        "fault", [cut_body(), ignore_range, lambda _, reply: reply.select(1, 65_537)]
    )
    def test_an_odd_first_reply_is_not_taken_for_the_head(self, server, file, fault):
        server.inject(fault)
        assert file.open().read() == DATA

    def test_other_object_stores_fetch_a_header_in_one_request(self, server):
        from s3fs import S3FileSystem

        options = {"endpoint_url": server.url, "key": "k", "secret": "dummy"}
        registry = Registry()
        registry.register("store", type("Store", (S3FileSystem,), {}))
        blob = registry.open("store://bucket/a", options)
        assert blob.read(0, 8) + blob.read(8, 50_000) == DATA[:50_008]
        assert [r.range for r in server.requests if r.method == "GET"] == [(0, 65_536)]

    @pytest.mark.parametrize("scheme", ["s3", "store", "http"])
    @pytest.mark.parametrize("confined", [False, True])
    def test_a_header_of_a_known_length_comes_in_one_request(self, server, scheme, confined):
        from s3fs import S3FileSystem

        registry = Registry()
        registry.register("store", type("Store", (S3FileSystem,), {}))
        if scheme == "http":
            registry.mount("models", f"{server.url}/bucket")
        else:
            options = {"endpoint_url": server.url, "key": "k", "secret": "dummy"}
            registry.mount("models", f"{scheme}://bucket", **options)
        blob = registry.locate("models://a", confined=confined)._open(header_hint=90_000)
        assert blob.read(0, 8) + blob.read(8, 90_000) == DATA[:90_008]
        assert [r.range for r in server.requests if r.method == "GET"] == [(0, 98_304)]

    def test_a_read_is_one_pinned_request(self, server, blob):
        assert blob.read(90_000, 10) == DATA[90_000:90_010]
        (request,) = server.requests
        assert request.headers["If-Match"] in blob.signature

    def test_a_cut_body_is_fetched_again(self, server, blob):
        server.inject(cut_body(), cut_body())
        assert blob.read() == DATA
        assert server.request_count == 3

    @pytest.mark.parametrize("fault", [ignore_range, lambda _, reply: reply.select(0, 16384)])
    def test_other_bytes_than_were_asked_for_are_refused(self, server, blob, fault):
        server.fault = fault
        with pytest.raises(StorageError, match="other bytes"):
            blob.read(90_000, 10)
