"""Mounts as fsspec filesystems, under the libraries that people use on them."""

import pickle

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import ckptlens.fs
from ckptlens.fs import AccessDenied, FailedPrecondition, InvalidArgument, Registry
from support.http_server import serve_folder


@pytest.fixture
def fs(tmp_path):
    ckptlens.fs.mount("shelf", tmp_path, writable=True)
    yield fsspec.filesystem("shelf")
    ckptlens.fs.unmount("shelf")


@pytest.fixture
def server(tmp_path):
    with serve_folder(tmp_path) as server:
        ckptlens.fs.mount("far", server.url)
        yield server
        ckptlens.fs.unmount("far")


def test_pandas_writes_and_reads_a_mount(fs, server):
    import pandas

    table = pandas.DataFrame({"step": [1, 2], "loss": [0.5, 0.25]})
    for name in "eval.csv", "new/eval.csv.gz":
        table.to_csv(f"shelf://{name}", index=False)
        assert pandas.read_csv(f"shelf://{name}").equals(table)
        assert pandas.read_csv(f"far://{name}").equals(table)


def test_h5py_writes_a_mount_and_reads_it_through_the_cache(fs, server):
    import h5py

    with fs.open("a.h5", "w+b") as file, h5py.File(file, "w") as hdf5:
        hdf5["x"] = range(500_000)
    for most_bytes in 100_000, 0:
        server.reset()
        with fsspec.open("far://a.h5") as file, h5py.File(file) as hdf5:
            assert hdf5["x"][400_000] == 400_000
        assert server.bytes_sent <= most_bytes


@pytest.mark.full
def test_xarray_opens_a_mount(tmp_path, server):
    import xarray

    dataset = xarray.Dataset({"loss": ("step", [0.5, 0.25])})
    dataset.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    with xarray.open_dataset("far://a.nc", engine="h5netcdf") as opened:
        assert opened.equals(dataset)


def test_reading_in_order_takes_few_requests(tmp_path, server):
    lines = [b"%099d\n" % number for number in range(40_000)]
    (tmp_path / "log").write_bytes(b"".join(lines))
    with fsspec.open("far://log") as file:
        assert list(file) == lines
        assert server.request_count < 15
        assert (file.seek(-100, 2), file.read(), file.read(1)) == (3_999_900, lines[-1], b"")


def test_unmounting_takes_the_scheme_from_fsspec_and_its_own_are_safe(tmp_path):
    ckptlens.fs.mount("brief", tmp_path)
    ckptlens.fs.unmount("brief")
    with pytest.raises(ValueError, match="not known"):
        fsspec.filesystem("brief")
    with pytest.raises(InvalidArgument, match="taken"):
        ckptlens.fs.mount("github", tmp_path)


@pytest.mark.parametrize(("mode", "data"), [("wb", b"new"), ("w", "new"), ("ab", b"new")])
def test_an_error_inside_with_publishes_nothing(fs, mode, data):
    fs.pipe("a", b"old")
    with pytest.raises(KeyError), fs.open("a", mode) as file:  # noqa: PT012
        file.write(data)
        raise KeyError
    del file
    assert fs.cat("*") == {"a": b"old"}


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(("mode", "data"), [("wb", b"new"), ("w", "new")])
def test_an_error_inside_fsspec_open_publishes_nothing(fs, mode, data, compression):
    fs.pipe("a", b"old")
    opening = fsspec.open("shelf://a", mode, compression=compression)
    with pytest.raises(KeyError), opening as file:  # noqa: PT012
        file.write(data)
        raise KeyError
    assert fs.cat("*") == {"a": b"old"}


def test_pandas_failing_midway_publishes_nothing(fs):
    import pandas

    fs.pipe("a.csv", b"old")
    table = pandas.DataFrame({"name": ["plain"] * 50_000 + ["\u00e9"]})
    with pytest.raises(UnicodeEncodeError):
        table.to_csv("shelf://a.csv", encoding="ascii")
    assert fs.cat("a.csv") == b"old"


def test_a_handler_can_finish_a_file_and_an_exit_can_write_a_report(fs):
    class Reporting:
        def __enter__(self):
            pass

        def __exit__(self, *error):
            with fsspec.open("shelf://report", "wb") as file:
                file.write(b"failed")

    opening = fsspec.open("shelf://a", "wb")
    file = opening.open()
    try:
        with Reporting():
            raise KeyError
    except KeyError:
        file.write(b"fallback")
        opening.__exit__(None, None, None)
    assert fs.cat("*") == {"a": b"fallback", "report": b"failed"}


def test_a_file_that_is_never_closed_is_dropped_with_a_warning(fs):
    with pytest.warns(UserWarning, match="never closed"):
        fs.open("a", "wb").write(b"half")
    assert fs.ls("") == []


def test_a_transaction_publishes_at_its_end(fs):
    with fs.transaction:
        fs.pipe("a", b"1")
        assert not fs.exists("a")
    assert fs.cat("a") == b"1"


def test_ranges_follow_python_s_slices(fs):
    fs.pipe("a", b"0123456789")
    for start, end in (0, 0), (-3, None), (2, -2), (8, 99), (99, None), (5, 2):
        assert fs.cat_file("a", start, end) == b"0123456789"[start:end]


def test_moves_of_lists_lose_nothing(fs):
    fs.mkdir("a")
    fs.pipe({"a/1": b"1", "a/2": b"2"})
    for sources, destination in (["a"], "a/b"), (["a"], ["a/b"]), (["a/1", "a/2"], ["a/2", "a/3"]):
        with pytest.raises(InvalidArgument):
            fs.mv(sources, destination, recursive=True)
    fs.mv(["a/1", "a/2"], ["a/3", "a/4"])
    fs.mv(["a/3"], "b")
    assert fs.cat("*/*") == {"a/4": b"2", "b/3": b"1"}


def test_moves_and_removals_take_folders_and_patterns(fs):
    fs.makedirs("a/b")
    fs.pipe({"a/b/x1": b"1", "a/b/x[1]": b"2", "a/y": b"3"})
    with pytest.raises(InvalidArgument, match="inside itself"):
        fs.mv("a", "a/b", recursive=True)
    fs.mv("a", "c", recursive=True)
    fs.rm("c/b/x[1]")
    fs.rm("c/y*")
    assert fs.find("") == ["c/b/x1"]


@pytest.mark.parametrize("source", ["run", "run/", "", "r*", "*/a"])
def test_the_top_of_a_mount_downloads_as_a_local_folder_would(
    fs, tmp_path, tmp_path_factory, source
):
    fs.mkdir("run")
    fs.pipe("run/a", b"1")
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    fs.get(source, str(ours), recursive=True)
    fsspec.filesystem("file", auto_mkdir=True).get(
        f"{tmp_path}/{source}", str(theirs), recursive=True
    )
    (got,), (wanted,) = ours.rglob("a"), theirs.rglob("a")
    assert got.relative_to(ours) == wanted.relative_to(theirs)
    assert (fs.glob("*"), fs.glob("/*")) == (["run"], ["/run"])


def test_a_registered_class_is_known_to_fsspec_until_it_is_unmounted():
    ckptlens.fs.register("ram", MemoryFileSystem)
    with fsspec.open("ram://registered", "wb") as file:
        file.write(b"1")
    assert ckptlens.fs.default_registry().open("ram://registered").read() == b"1"
    fsspec.filesystem("ram").rm("registered")
    ckptlens.fs.unmount("ram")
    assert "ram" not in fsspec.registry


def test_errors_keep_their_class_in_a_registry_that_finds_the_mount_through_fsspec(fs, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(FailedPrecondition, match=r"^shelf://loop: its symbolic links form a loop"):
        Registry().open("shelf://loop")


def test_a_filesystem_and_its_open_files_can_be_pickled(tmp_path):
    (tmp_path / "a").write_bytes(b"0123")
    registry = Registry()
    registry.mount("models", tmp_path)
    with registry.filesystem("models").open("models://a") as file:
        file.seek(1)
        with pickle.loads(pickle.dumps(file)) as copy:
            assert copy.read() == b"123"
    with pytest.raises(AccessDenied):
        copy.fs.rm("a")
