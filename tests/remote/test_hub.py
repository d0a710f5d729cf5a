import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from ckptlens.fs import (
    AccessDenied,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
    Registry,
    StorageError,
)
from ckptlens.fs._backends.hub.backend import HubBackend
from ckptlens.fs._cache.block_cache import BlockCache
from support import cli
from support.http_server import flaky, status, without_headers
from support.hub_server import serve_hub

OLD, NEW = b"old " * 30_000, b"new " * 30_000
AWKWARD = "sub/é [1] 50%?#.bin"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.first = hub.commit("org/model", {"a": OLD, "b": OLD, "config": b"{}", AWKWARD: OLD})
        yield hub


def connect(**options):
    return HubBackend(BlockCache(), retry_delay=0, **options)


def read(backend, path):
    return backend.open(path, f"hf://{path}").read()


def no_api(request, reply):
    if request.path.startswith("/api/"):
        reply.replace(404)


@pytest.mark.parametrize(
    ("path", "repo", "branch"),
    [
        ("org/other/f", "org/other", "main"),
        ("models/org/other@v1/f", "org/other", "v1"),
        ("datasets/org/other/f", "datasets/org/other", "main"),
        ("org/other@refs/pr/3/f", "org/other", "refs/pr/3"),
        ("org/other@me%2Fidea/f", "org/other", "me/idea"),
        ("gpt2@main/f", "gpt2", "main"),
        ("kernels/org/other/f", "kernels/org/other", "main"),
        ("buckets/org/other/f", "buckets/org/other", "main"),
    ],
)
def test_every_way_to_name_a_file_finds_it(hub, path, repo, branch):
    hub.commit(repo, {"f": NEW}, branch)
    assert read(connect(), path) == NEW
    assert [entry.name for entry in connect().children(path[:-2], "")] == ["f"]


@pytest.mark.parametrize("path", ["", "org/model/../x", "org/model@../a", "org?/model", "a/b@"])
def test_a_malformed_path_is_refused_before_any_request(hub, path):
    with pytest.raises(InvalidArgument, match="owner/name"):
        read(connect(), path)
    assert hub.request_count == 0


def test_an_open_file_and_a_pinned_view_stay_at_their_commit_while_the_branch_moves(hub):
    backend = connect()
    view, blob = backend.pinned(), backend.open("org/model/a", "")
    view.open("org/model/a", "")
    hub.commit("org/model", {"a": NEW, "b": NEW})
    assert blob.read() == read(view, "org/model/b") == OLD
    assert len(view.children("org/model", "")) == 4
    assert read(backend, "org/model/a") == read(backend.pinned(), "org/model/b") == NEW
    assert backend.open("org/model/a", "").signature != blob.signature
    assert read(backend, f"org/model@{hub.first}/a") == OLD
    assert read(connect(revision=hub.first), "org/model/a") == OLD


def test_a_second_open_only_asks_where_the_branch_is(hub):
    backend = connect()
    read(backend, "org/model/a")
    assert (hub.request_count, hub.cdn.request_count) == (2, 2)
    hub.reset()
    hub.cdn.reset()
    assert read(backend, "org/model/a") == OLD
    assert [request.method for request in hub.requests + hub.cdn.requests] == ["HEAD"]


def test_listing_follows_pages_and_tells_folders_from_files(hub):
    hub.page_size, backend = 3, connect()
    assert [entry[:3] for entry in backend.children("org/model", "")] == [
        ("a", False, len(OLD)),
        ("b", False, len(OLD)),
        ("config", False, 2),
        ("sub", True, 0),
    ]
    assert [entry.name for entry in backend.children("org/model/sub", "")] == [AWKWARD[4:]]
    assert read(backend, f"org/model/{AWKWARD}") == OLD
    assert backend.stat("org/model/config", "").size == 2
    for folder in ("org/model", "org/model/sub"):
        assert backend.stat(folder, "").is_folder
        with pytest.raises(IsAFolder):
            read(backend, folder)
    with pytest.raises(NotAFolder):
        backend.children("org/model/a", "")


@pytest.mark.parametrize("source", ["option", "HF_TOKEN", "file"])
def test_a_token_opens_a_gated_repository_and_never_reaches_the_cdn(
    hub, monkeypatch, tmp_path, source
):
    hub.gates["org/model"] = "hf_dummy"
    with pytest.raises(AccessDenied, match="gated"):
        read(connect(), "org/model/a")
    if source == "file":
        (tmp_path / "token").write_text("hf_dummy\n")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
    elif source == "HF_TOKEN":
        monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    assert read(connect(token="hf_dummy" if source == "option" else None), "org/model/a") == OLD
    assert {request.headers["Authorization"] for request in hub.cdn.requests} == {None}
    with pytest.raises(AccessDenied, match="gated"):
        read(connect(token=False), "org/model/a")


def test_the_token_does_not_follow_a_page_to_another_origin(hub):
    hub.inject(status(200, {"Link": f'<{hub.cdn.url}/page>; rel="next"'}, b"[]"))
    with pytest.raises(StorageError, match="page of the listing is missing"):
        connect(token="hf_dummy").children(f"org/model@{hub.first}", "")
    assert [request.headers["Authorization"] for request in hub.cdn.requests] == [None]


@pytest.mark.parametrize(
    ("path", "token", "error", "words"),
    [
        ("org/model/absent", None, NotFound, "no such file"),
        ("org/model/absent/deeper", None, NotFound, "no such file"),
        ("org/model@absent/a", None, NotFound, "no such branch"),
        ("org/absent/a", "hf_dummy", NotFound, "no such repository"),
        ("org/absent", None, AccessDenied, "private or does not exist"),
    ],
)
def test_each_absence_says_what_is_absent(hub, path, token, error, words):
    backend = connect(token=token)
    for operation in (backend.open, backend.stat, backend.children):
        with pytest.raises(error, match=words):
            operation(path, "models://x")


def test_faults_of_the_hub_and_its_cdn_are_overcome(hub):
    hub.fault, hub.cdn.fault, hub.page_size = flaky(0.3), flaky(0.3, seed=1), 1
    for _ in range(5):
        assert read(connect(), "org/model/a") == OLD
        assert len(connect().children("org/model", "")) == 4


def test_a_rate_limit_says_how_long_it_lasts(hub):
    hub.fault = status(429, {"RateLimit": '"resolvers";r=0;t=240'})
    with pytest.raises(StorageError, match="due in 240 s"):
        read(connect(), "org/model/a")


@pytest.mark.parametrize(
    "reply",
    [
        status(200, body=b"<html>"),
        status(200, body=b"{}"),
        status(200, body=b"[" * 100_000),
        status(200, body=b'[{"type": "file", "path": "a", "size": -1}]'),
        status(200, {"Link": '<?again>; rel="next"'}, b"[]"),
    ],
)
def test_a_senseless_listing_is_a_storage_error(hub, reply):
    hub.fault = reply
    with pytest.raises(StorageError):
        connect().children(f"org/model@{hub.first}", "")


def test_a_login_page_is_not_remembered_as_the_file_at_a_commit(hub):
    backend = connect()
    hub.cdn.inject(status(200, {"Content-Type": "text/html"}, b"<html>"))
    backend.open("org/model/a", "")
    assert read(backend, "org/model/a") == OLD


def test_a_mirror_with_no_api_still_pins_files(hub):
    hub.fault, view = no_api, connect().pinned()
    with pytest.raises(IsAFolder):
        read(view, "org/model")
    assert view.children("org/model", "") is None
    assert view.stat("org/model/a", "").size == len(OLD)
    hub.commit("org/model", {"a": NEW, "b": NEW})
    assert read(view, "org/model/b") == OLD


def test_a_mirror_that_names_no_commit_is_read_like_any_server(hub):
    hub.fault = lambda *both: (no_api(*both), without_headers("X-Repo-Commit")(*both))
    backend = connect()
    assert read(backend, "org/model/a") == OLD
    hub.commit("org/model", {"a": NEW})
    assert read(backend, "org/model/a") == NEW


def test_a_commit_of_64_digits_is_pinned_like_any_other(hub):
    commit = hub.commit("org/model", {"a": OLD, "b": OLD}, hashed_by=hashlib.sha256)
    view = connect().pinned()
    view.open("org/model/a", "")
    hub.commit("org/model", {"a": NEW, "b": NEW})
    assert read(view, "org/model/b") == OLD
    hub.reset()
    assert read(view, f"org/model@{commit}/b") == OLD
    assert hub.request_count == 0


def test_a_bucket_has_folders_and_no_revisions_and_its_files_change(hub):
    hub.commit("buckets/org/b", {"run/1/a": OLD})
    backend = connect()
    assert [entry[:2] for entry in backend.children("buckets/org/b/run", "")] == [("1", True)]
    assert backend.stat("buckets/org/b/run/1/a", "").size == len(OLD)
    assert hub.requests[-1].target == "/api/buckets/org/b/tree/run%2F1?recursive=false"
    assert read(backend, "buckets/org/b/run/1/a") == OLD
    hub.commit("buckets/org/b", {"run/1/a": NEW})
    assert read(backend, "buckets/org/b/run/1/a") == NEW
    with pytest.raises(InvalidArgument, match="no revision"):
        read(backend, "buckets/org/b@main/run/1/a")


def test_one_signed_address_serves_every_range_until_it_expires(hub, data):
    path = f"org/model@{hub.commit('org/model', {'a': data})}/a"
    hub.cdn.binds_range, backend = True, connect()
    for first in 100_000, 120_000:  # The second open finds the file in the cache.
        blob = backend.open(path, "")
        for offsets in range(first, 700_000, 40_000), range(first + 700_000, 1_400_000, 40_000):
            hub.reset()
            with ThreadPoolExecutor(8) as pool:
                found = list(pool.map(blob.read, offsets, [9] * len(offsets)))
            assert found == [data[at : at + 9] for at in offsets]
            assert [(request.method, request.range) for request in hub.requests] == [("HEAD", None)]
            hub.cdn.epoch += 1


def test_a_cdn_that_refuses_an_address_for_any_range_is_still_read(hub, data):
    def only_ranges(request, reply):
        if request.target.endswith("Range="):
            reply.replace(403)

    hub.commit("org/model", {"a": data})
    hub.cdn.binds_range = True
    hub.cdn.fault, blob = only_ranges, connect().open("org/model/a", "")
    for at in 200_000, 400_000, 600_000:
        assert blob.read(at, 9) == data[at : at + 9]
    assert [request.status for request in hub.cdn.requests].count(403) == 2


def test_a_rotated_token_is_used_by_new_and_open_files(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN_PATH", str(token := tmp_path / "token"))
    token.write_text(hub.gates.setdefault("org/model", "hf_old"))
    backend = connect()
    blob = backend.open("org/model/a", "")
    hub.gates["org/model"] = "hf_new"
    token.write_bytes(b"\xef\xbb\xbfhf_new\r\n")
    assert blob.read() == read(backend, "org/model/b") == OLD
    assert backend.remote.traffic.stats().requests == hub.request_count + hub.cdn.request_count


def test_what_a_later_login_fetched_is_not_shown_to_a_mount_without_it(hub, monkeypatch):
    hub.gates["org/model"], path, cache = "hf_dummy", f"org/model@{hub.first}/a", BlockCache()
    mine, theirs = HubBackend(cache), HubBackend(cache, token=False)
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    assert read(mine, path) == OLD
    monkeypatch.delenv("HF_TOKEN")
    for backend in mine, theirs:
        with pytest.raises(AccessDenied):
            backend.open(path, "")


def test_the_hub_s_explanation_is_passed_on_without_secrets(hub):
    said = "Access to org/model needs a licence \x1b[2J for s3cret. See https://x.invalid/a?sig=abc"
    hub.fault = status(403, {"X-Error-Message": said})
    registry = Registry()
    registry.mount("models", "hf://org/model", token="s3cret")
    for uri in "hf://org/model/a", "models://a":
        with pytest.raises(AccessDenied, match="needs a licence") as caught:
            registry.open(uri, {"token": "s3cret"})
        assert not any(text in str(caught.value) for text in ("s3cret", "sig=", "\x1b"))
        assert ("Access to org/model" in str(caught.value)) == uri.startswith("hf:")


class TestRateLimits:
    @pytest.fixture(autouse=True)
    def slept(self, monkeypatch):
        pauses = []
        clock = type("Time", (), {"sleep": pauses.append, "monotonic": lambda: 1 + sum(pauses)})
        monkeypatch.setattr("ckptlens.fs._scheduler.patience.time", clock)
        return pauses

    @staticmethod
    def limit(seconds):
        return status(429, {"RateLimit": f'"resolvers";r=0;t={seconds}'})

    def test_the_command_line_waits_and_says_so_and_the_library_does_not(self, hub, slept):
        hub.inject(self.limit(240), status(503))
        result = cli.call("fs", "cat", "hf://org/model/config")
        assert (result.returncode, result.stdout) == (0, "{}")
        assert result.stderr.count("Waiting 240 s") == 1
        assert 240 <= sum(slept) < 241
        hub.inject(self.limit(240))
        with pytest.raises(StorageError, match="due in 240 s"):
            read(connect(), "org/model/a")

    def test_the_wait_is_bounded(self, hub, slept):
        hub.fault = self.limit(400)
        result = cli.call("fs", "cat", "hf://org/model/config")
        assert result.returncode == 2
        assert "max_retry_wait = 900 s" in result.stderr
        assert sum(slept) < 900

    def test_a_mount_s_own_bound_holds(self, hub, slept, tmp_path):
        config = tmp_path / "config.toml"
        config.write_text('[mounts.m]\ntarget = "hf://org/model"\noptions.max_retry_wait = 60\n')
        hub.fault = self.limit(240)
        assert cli.call("fs", "cat", "m://config", "--config", config).returncode == 2
        assert slept == []
