import os
import pickle
import subprocess
import sys

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from ckptlens.fs import (
    AccessDenied,
    CkptlensError,
    FailedPrecondition,
    FileChanged,
    InvalidArgument,
    NotFound,
    Registry,
    UnknownScheme,
)
from support.http_server import serve_folder


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "store/run").mkdir(parents=True)
    (tmp_path / "store/run/model.bin").write_bytes(b"weights")
    return tmp_path / "store"


@pytest.fixture
def registry(folder):
    registry = Registry()
    registry.mount("models", folder)
    return registry


def test_a_local_file_has_many_spellings(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    path = folder / "run" / "a b.bin"
    path.write_bytes(b"x")
    spellings = ["run/a b.bin", "./run//a b.bin", "~/run/a b.bin", "run/../run/a b.bin"]
    spellings += [path, path.as_uri(), f"file://{path}", f"FILE://localhost{path}"]
    registry = Registry()
    assert {registry.locate(spelling) for spelling in spellings} == {registry.locate(path)}
    assert registry.locate("run/a b.bin").parent.child("c").url == os.path.join("run", "c")


def test_dots_after_a_link_mean_what_they_mean_to_the_system(folder, tmp_path):
    (tmp_path / "link").symlink_to(folder / "run")
    assert Registry().open(f"{tmp_path}/link/../run/model.bin").read() == b"weights"


def test_a_relative_path_is_never_a_hub_id():
    with pytest.raises(NotFound, match=r"^openai-community/gpt2: no such file"):
        Registry().open("openai-community/gpt2")


def test_a_path_that_exists_is_never_a_pattern(registry, folder):
    for name in "w[1].bin", "w1.bin", "run[2]/x.bin":
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    for pattern, match in (
        ("w[1].bin", "w[1].bin"),
        ("w[0-1].bin", "w1.bin"),
        ("run[2]/*", "run[2]/x.bin"),
    ):
        assert [found.url for found in registry.glob(f"models://{pattern}")] == [
            f"models://{match}"
        ]


def test_a_pipe_is_refused_not_waited_for(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(FailedPrecondition, match="pipe"):
        Registry().open(folder / "pipe")


def test_a_rewrite_that_keeps_size_and_time_is_noticed(folder):
    path = folder / "run/model.bin"
    before, blob = path.stat(), Registry().open(path)
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The kernel's clock is coarse.
        path.write_bytes(b"WEIGHTS")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileChanged):
        blob.read()


def test_names_are_translated(registry):
    assert registry.locate("models:///run/./x/..//model.bin/").url == "models://run/model.bin"
    root = registry.locate("MODELS://")
    assert (root.url, root.name, root.parent) == ("models://", "", root)
    with pytest.raises(AccessDenied):
        registry.locate("models://run/../..")


def test_exists_answers_for_each(registry):
    assert registry.exists(["models://run", "models://no", "models://run/model.bin/x"]) == [
        True,
        False,
        False,
    ]
    assert registry.exists([]) == []


def test_a_relative_mount_stays_put(folder, monkeypatch):
    monkeypatch.chdir(folder)
    registry = Registry()
    registry.mount("run", "run")
    monkeypatch.chdir("/")
    assert (
        Registry()._restore(registry.locate("run://model.bin")._spec()).open().read() == b"weights"
    )


def test_a_single_file_can_be_mounted(registry, folder):
    registry.mount("one", folder / "run/model.bin")
    assert registry.open("one://").read() == b"weights"


def test_a_mount_of_a_mount_outlives_it_and_gains_no_rights(registry, folder):
    registry.mount("run", "models://run")
    registry.mount("same", "models")
    with pytest.raises(AccessDenied, match="read-only"):
        registry.mount("more", "models://run", writable=True)
    registry.unmount("models")
    assert registry.open("run://model.bin").url == "run://model.bin"
    assert registry.open("same://run/model.bin").read() == b"weights"
    assert [mount.target for mount in registry.mounts()] == [str(folder / "run"), str(folder)]
    with pytest.raises(UnknownScheme):
        registry.open("models://run/model.bin")


def test_a_scheme_can_be_aliased_with_options(s3):
    bucket = s3.new_bucket()
    s3.put(bucket, "a/b", b"data")
    registry = Registry()
    registry.mount("lake", "s3://", **s3.options)
    registry.mount("inner", f"lake://{bucket}/a")
    for confined in False, True:
        file = registry.locate(f"lake://{bucket}/a/b", confined=confined)
        assert file.parent.url == f"lake://{bucket}/a"
        assert file.open().read() == b"data"
    assert registry.open("inner://b").read() == b"data"


@pytest.mark.parametrize("scheme", ["models", "MODELS", "s3", "file", "https", "hf", "memory"])
def test_a_taken_scheme_is_refused(registry, folder, scheme):
    with pytest.raises(InvalidArgument, match="taken"):
        registry.mount(scheme, folder)
    with pytest.raises(InvalidArgument, match="taken"):
        registry.register(scheme, MemoryFileSystem)


@pytest.mark.parametrize("scheme", ["", "1st", "my_models", "a b", "a/b", "é", "a\n"])
def test_a_malformed_scheme_is_refused(registry, folder, scheme):
    with pytest.raises(InvalidArgument, match="not a valid scheme"):
        registry.mount(scheme, folder)


def test_a_mount_that_is_refused_leaves_no_trace(registry, folder):
    with pytest.raises(UnknownScheme, match="Did you mean s3://"):
        registry.mount("new", "s33://bucket")
    with pytest.raises(InvalidArgument, match="Did you mean writable"):
        registry.mount("new", folder, writeable=True)
    with pytest.raises(InvalidArgument, match="true or false"):
        registry.mount("new", folder, writable="no")
    assert [mount.scheme for mount in registry.mounts()] == ["models"]


def test_an_unknown_scheme_gets_a_near_name(registry):
    with pytest.raises(UnknownScheme, match="Did you mean models://") as refusal:
        registry.open("modles://user:hunter2@host/x?token=hunter2")
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(UnknownScheme, match="::"):
        registry.open("simplecache::s3://bucket/x")


def test_a_missing_backend_says_which_extra_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(UnknownScheme, match=r"ckptlens\[gcs\]"):
        Registry().locate("gs://bucket/x")


def test_options_can_be_read_and_changed(registry, folder):
    registry.mount("out", folder, writable=True)
    with pytest.raises(NotFound):
        registry.locate("out://a/b").mkdir()
    registry.set_options("out", auto_mkdir=True)
    registry.locate("out://a/b").mkdir()
    assert registry.options("out") == {"auto_mkdir": True}


def test_no_record_of_a_mount_shows_a_secret():
    registry = Registry()
    registry.mount("web", "http://me:hunter2@127.0.0.1:9/m?sig=hunter2", token="hunter2")
    location = registry.locate("web://a")
    shown = [registry.mounts(), location, location._spec(), tuple(location._spec())]
    assert "hunter2" not in repr(shown)
    assert registry.mounts()[0] == ("web", "http://127.0.0.1:9/m", "http", False, ("token",))


def test_a_worker_rebuilds_a_location_with_its_confinement(registry, folder, tmp_path):
    (tmp_path / "outside").touch()
    (folder / "run/link").symlink_to(tmp_path / "outside")
    worker = """if True:
        import pickle, sys
        from ckptlens.fs import AccessDenied, Registry
        file = Registry()._restore(pickle.load(sys.stdin.buffer))
        print(file.url, file.open().read(), file.parent.parent.parent.url)
        try:
            file.parent.child("link").open()
        except AccessDenied:
            print("refused")
        print(sorted({"fsspec", "tomllib", "urllib3", "numpy"} & sys.modules.keys()))
    """
    spec = pickle.dumps(registry.locate("models://run/model.bin", confined=True)._spec())
    output = subprocess.check_output([sys.executable, "-P", "-c", worker], input=spec)
    assert output == b"models://run/model.bin b'weights' models://\nrefused\n[]\n"


class TestOverHttp:
    @pytest.fixture
    def server(self, folder):
        with serve_folder(folder) as server:
            yield server

    def requested(self, server, location):
        location.exists()
        return server.requests[-1].target

    def test_a_child_is_quoted_and_its_name_is_plain(self, server, folder):
        name = "50% a#b?c é.bin"
        (folder / "run" / name).write_bytes(b"odd")
        child = Registry().locate(f"{server.url}/run/").child(name)
        assert child.open().read() == b"odd"
        assert Registry().locate(child.url).name == child.name == name

    def test_a_token_for_a_folder_is_passed_on_and_never_shown(self, server):
        file = Registry().locate(f"{server.url}/run/model.bin?sr=c&sig=a%2Fb")
        sibling = file.parent.child("other")
        assert self.requested(server, sibling) == "/run/other?sr=c&sig=a%2Fb"
        assert (sibling.url, file.name) == (f"{server.url}/run/other", "model.bin")

    def test_a_signature_for_one_file_stays_with_it(self, server):
        target = "/run/mod%65l.bin?X-Amz-Signature=a%2Fb"
        registry = Registry()
        registry.mount("ckpt", registry.locate(server.url + target).parent)
        assert self.requested(server, registry.locate("ckpt://model.bin")) == target
        assert self.requested(server, registry.locate("ckpt://other")) == "/run/other"

    def test_stats_are_reused_only_if_asked_and_never_past_a_write(self, server, folder):
        url = f"{server.url}/run/model.bin"
        fresh, caching = Registry(), Registry(listing_seconds=3600)
        assert fresh.locate(url).stat().size == caching.locate(url).stat().size == 7
        (folder / "run/model.bin").write_bytes(b"x")
        assert (fresh.locate(url).stat().size, caching.locate(url).stat().size) == (1, 7)
        assert caching.open(url).size == 1
        caching.flush_caches()
        assert caching.locate(url).stat().size == 1
        with caching.locate(folder / "run/model.bin").create(overwrite=True) as file:
            file.write(b"xyz")
        assert caching.locate(url).stat().size == 3


@pytest.mark.parametrize("scheme", ["http", "nowhere"])
def test_a_password_with_a_slash_is_not_shown(scheme):
    with pytest.raises(CkptlensError) as caught:
        Registry().open(f"{scheme}://me:hunter/2secret@127.0.0.1:9/a")
    assert "hunter" not in str(caught.value)
    assert "2secret" not in str(caught.value)
