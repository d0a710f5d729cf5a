"""What the service relies on: from a confined location, no way leads out of a mount."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptlens.fs import AccessDenied, CkptlensError, Registry, UnknownScheme
from support.http_server import serve_folder, status


@pytest.fixture
def folder(tmp_path):
    """A mount's folder, beside a file that must stay out of reach."""
    for name in "hidden-store/run", "hidden-store-2":
        (tmp_path / name).mkdir(parents=True)
    for name in "private", "hidden-store-2/private":
        (tmp_path / name).write_bytes(b"private")
    folder = tmp_path / "hidden-store"
    (folder / "run/model.bin").write_bytes(b"weights")
    links = {
        "inside": "run",
        "up": "..",
        "file": "../private",
        "prefix": "../hidden-store-2",
        "dangling": "../absent",
        "loop": "loop",
        "past-a-loop": "loop/../up",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.fixture
def registry(folder):
    registry = Registry()
    registry.mount("models", folder, writable=True)
    return registry


def test_only_mounts_are_accepted(registry, folder):
    for path in str(folder), "run", "~", "zip::models://run", " models://run":
        with pytest.raises(AccessDenied, match="Mounts: models://"):
            registry.locate(path, confined=True)
    for url in folder.as_uri(), "http://127.0.0.1:9/x", "memory://x", "s3://bucket":
        with pytest.raises(UnknownScheme, match=r"Mounts: models://\.$"):
            registry.locate(url, confined=True)


@pytest.mark.parametrize(
    "path", ["..", "run/../run", "run/..", "a::b", "..\\private", "a\0", "file:///x"]
)
def test_a_path_cannot_climb_or_chain(registry, path):
    with pytest.raises(AccessDenied):
        registry.locate(f"models://{path}", confined=True)
    with pytest.raises(AccessDenied):
        registry.locate("models://run", confined=True).parent.child(path)


@pytest.mark.parametrize(
    "path", ["file", "up", "up/private", "prefix/private", "dangling", "up/absent"]
)
def test_a_link_cannot_lead_out(registry, path):
    location = registry.locate("models://run", confined=True).parent.parent.child(path)
    for operation in location.open, location.stat, location.children, location.exists, location.map:
        with pytest.raises(AccessDenied, match="symbolic link"):
            operation()


def test_a_loop_of_links_hides_no_way_out(registry):
    for path in "loop", "past-a-loop", "past-a-loop/private":
        location = registry.locate(f"models://{path}", confined=True)
        for operation in location.open, location.stat, location.children:
            with pytest.raises(CkptlensError):
                operation()


def test_listings_hide_what_is_refused(registry, folder):
    (folder / "a::b").touch()
    root = registry.locate("models://", confined=True)
    assert {entry.name for entry in root.children() if entry.name != "loop"} == {"inside", "run"}
    assert [found.url for found in root.glob("*/*")] == [
        "models://inside/model.bin",
        "models://run/model.bin",
    ]
    assert root.glob("file") == []


def test_links_are_ordinary_inside_the_mount_unconfined_or_by_option(registry, folder, tmp_path):
    (tmp_path / "alias").symlink_to(folder)
    registry.mount("linked", tmp_path / "alias")
    registry.mount("open", folder, follow_symlinks=True)
    assert registry.locate("linked://inside/model.bin", confined=True).open().read() == b"weights"
    assert registry.open("models://file").read() == b"private"
    assert registry.locate("open://file", confined=True).open().read() == b"private"


def test_a_link_put_in_place_after_the_check_is_not_followed(registry, folder, monkeypatch):
    (folder / "run/private").write_bytes(b"harmless")
    location = registry.locate("models://run/private", confined=True)
    backend = location._root.backend
    open_real = backend.open_real

    def swap_then_open(*arguments):
        os.rename(folder / "run", folder / "gone")
        (folder / "run").symlink_to("..")
        monkeypatch.setattr(backend, "open_real", open_real)
        return open_real(*arguments)

    monkeypatch.setattr(backend, "open_real", swap_then_open)
    with pytest.raises(CkptlensError):
        location.open()


def test_a_confined_location_cannot_write_and_is_not_its_free_twin(registry):
    location = registry.locate("models://run/model.bin", confined=True)
    assert location != registry.locate(location.url)
    with pytest.raises(AccessDenied):
        location.remove()


def test_an_alias_does_not_let_the_caller_pick_a_host():
    registry = Registry()
    registry.mount("web", "http://", token="secret")
    with pytest.raises(AccessDenied, match="every host"):
        registry.locate("web://127.0.0.1:9/x", confined=True)


@pytest.mark.parametrize(
    "name", ["%2e%2e", "%252e%252e", ".%2E", "..%2fprivate", "..%5c", "..;", ".. ", "%00", "a\r\nb"]
)
def test_encoded_steps_are_refused_on_http(name):
    registry = Registry()
    registry.mount("web", "http://127.0.0.1:9/models")
    with pytest.raises(AccessDenied):
        registry.locate(f"web://{name}/private", confined=True)
    with pytest.raises(AccessDenied):
        registry.locate("web://", confined=True).child(f"{name}/private")


PIECES = [
    "/",
    "/",
    "..",
    ".",
    "%2e",
    "%2f",
    "%",
    "\\",
    "?",
    "#",
    "@",
    "up",
    "file",
    "inside",
    "run",
]
PIECES += ["private", "prefix", "loop", "past-a-loop", "\udcff", "x" * 300]


def test_no_path_reads_outside_or_names_what_is_behind_the_mount(registry, folder):
    (folder.parent / "web/public").mkdir(parents=True)
    (folder.parent / "web/private").write_bytes(b"private")
    with serve_folder(folder.parent / "web") as server:
        registry.mount("web", f"{server.url}/public", retries=0)

        @given(st.sampled_from(["models", "web"]), st.lists(st.sampled_from(PIECES), max_size=6))
        def check(scheme, pieces):
            try:
                data = registry.locate(f"{scheme}://{''.join(pieces)}", confined=True).open().read()
            except CkptlensError as error:
                data = str(error)
                assert "hidden-store" not in data
                assert "127.0.0.1" not in data
            assert data != b"private"

        check()
        assert server.requests
        assert all(request.path.startswith("/public") for request in server.requests)


def test_an_error_on_an_s3_mount_shows_nothing_behind_it(tmp_path):
    body = b"<Error><Code>Teapot</Code><Message>hidden-bucket at 127.0.0.1</Message></Error>"
    with serve_folder(tmp_path) as server:
        server.fault = status(418, body=body)
        registry = Registry()
        registry.mount(
            "models", "s3://hidden-bucket/x", endpoint_url=server.url, key="k", secret="s"
        )
        with pytest.raises(CkptlensError) as failure:
            registry.locate("models://run", confined=True).children()
    assert str(failure.value) == "models://run: storage failed (HTTP 418 Teapot)."
    assert failure.value.__cause__ is None
