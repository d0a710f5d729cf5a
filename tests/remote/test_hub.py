import pytest

from ckptlens.fs import (
    AccessDenied,
    InvalidArgument,
    IsAFolder,
    NotAFolder,
    NotFound,
    StorageError,
)
from ckptlens.fs._backends.hub.backend import HubBackend
from ckptlens.fs._cache.block_cache import BlockCache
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
