"""A format plugin that was written for the first release works in every operation.

These tests use only public names, so that they also pass against that release, but for pickling.
"""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    UnsupportedFeature,
    convert,
    open_checkpoint,
    plugin,
    scan,
    stats,
    verify,
)
from ckptlens.checkpoint._formats.catalog import plugin_formats
from ckptlens.fs import Registry
from support import cli, released_plugin
from support.http_server import serve_folder

VALUES = np.arange(24, dtype="uint8").reshape(4, 6)
KINDS = ["converted", "decoded", "gridded", "lazy", "own", "packed", "strided", "tiled"]
NAMES = [f"main.{kind}" for kind in KINDS]


@pytest.fixture(autouse=True)
def site(tmp_path_factory, monkeypatch):
    """Installs the plugin in this process, and gives the folder that does so for another."""
    folder = tmp_path_factory.mktemp("site")
    (info := folder / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ckptlens.formats]\ntoy = support.released_plugin:Toy\n"
    )
    monkeypatch.syspath_prepend(folder)
    plugin_formats.cache_clear()
    released_plugin.events.clear()
    yield folder
    plugin_formats.cache_clear()


@pytest.fixture
def write(tmp_path):
    def write(name="main.toy", values=VALUES):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(released_plugin.MAGIC + values.tobytes())
        return path

    return write


def assert_all_read(checkpoint, names=NAMES):
    read = {name: values.tolist() for name, values in checkpoint.read_all().items()}
    assert read == dict.fromkeys(names, VALUES.tolist())


def test_the_plugin_imports_every_name_that_was_released():
    assert len(plugin.__all__) >= 17
    assert [name for name in plugin.__all__ if not hasattr(released_plugin, name)] == ["Caveat"]


def test_ls(write):
    listed = json.loads(cli.call("ls", write(), "--json").stdout)
    assert [(x["name"], x["shape"]) for x in listed["variables"]] == [(x, [4, 6]) for x in NAMES]


def test_every_field_of_its_contents_is_kept(write):
    with open_checkpoint(path := write()) as checkpoint:
        assert checkpoint.files == [str(path)]
        assert checkpoint.metadata == {"words": ["a", "b"]}
        assert checkpoint.notes == ["It is a toy."]
        assert released_plugin.events == []
    assert released_plugin.events == ["closed"]
    with pytest.raises(CorruptCheckpoint, match="a part is lost"):
        open_checkpoint(write("torn.toy"))
    assert len(open_checkpoint(write("torn.toy"), partial=True).problems) == 1


@pytest.mark.parametrize("name", NAMES)
def test_read_and_slice(name, write):
    variable = open_checkpoint(write())[name]
    assert variable.read().dtype == ("float32" if name == "main.converted" else "uint8")
    for index in (..., np.s_[1:, ::-2], np.s_[3, 5], np.s_[:0]):
        assert np.array_equal(variable[index], VALUES[index])
    assert sum(variable[index].sum() for index in variable.iter_chunks(8)) == VALUES.sum()


def test_it_reads_over_http(write, tmp_path):
    write()
    with serve_folder(tmp_path) as server:
        assert_all_read(open_checkpoint(f"{server.url}/main.toy", registry=Registry()))


def test_a_lazy_source_is_built_once(write):
    checkpoint = open_checkpoint(write())
    assert_all_read(checkpoint)
    stats(checkpoint)
    checkpoint["main.lazy"].read()
    assert released_plugin.events == ["built"]


def test_an_unreadable_variable_is_listed(write):
    secret = open_checkpoint(write("sealed.toy"))["secret"]
    assert secret.nbytes == 99
    with pytest.raises(UnsupportedFeature, match="encrypted"):
        secret.read()


def test_stats(write):
    found = json.loads(cli.call("stats", write(), "--json").stdout)["variables"]
    figures = [(x["name"], x["min"], x["max"], x["mean"]) for x in found]
    assert figures == [(name, 0, 23, 11.5) for name in NAMES]


def test_verify(write):
    assert verify(write()).ok
    assert "bytes to spare" in str(verify(write(values=np.arange(25, dtype="uint8"))).problems)


def test_diff(write):
    assert cli.call("diff", write(), write("same/main.toy")).returncode == 0
    done = cli.call("diff", write(), write("other/main.toy", VALUES + 1))
    assert done.returncode == 1
    assert [name for name in NAMES if name in done.stdout] == NAMES


def test_convert(write, tmp_path):
    convert(write(), tmp_path / "out.safetensors")
    assert_all_read(open_checkpoint(tmp_path / "out.safetensors"))


def test_pickling(write, site):
    checkpoint = open_checkpoint(write())
    script = (
        "import pickle, sys; checkpoint, own = pickle.load(sys.stdin.buffer);"
        "print([int(x.sum()) for x in (own.read(), *checkpoint.read_all().values())])"
    )
    paths = [site, Path(__file__).parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((checkpoint, checkpoint["main.own"])),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
    )
    assert json.loads(printed) == [VALUES.sum()] * (1 + len(NAMES))


def test_it_can_be_the_shards_of_an_index(write, tmp_path):
    places = {f"{stem}.{kind}": write(f"{stem}.toy").name for stem in "ab" for kind in KINDS}
    (index := tmp_path / "model.index.json").write_text(json.dumps({"weight_map": places}))
    with open_checkpoint(index) as checkpoint:
        assert checkpoint.format == "toy-1"
        assert_all_read(checkpoint, places)
    assert released_plugin.events.count("closed") == 2


def test_find_redirect_and_groups_are_asked(write, tmp_path):
    write("other.toy")
    write()
    (tmp_path / "main.extra").write_bytes(b"more")
    assert (
        list(open_checkpoint(tmp_path)) == list(open_checkpoint(tmp_path / "main.extra")) == NAMES
    )
    write("main.extra")  # It now looks like a checkpoint, and only its group says that it is not.
    assert [Path(x.uri).name for x in scan(tmp_path).checkpoints] == ["main.toy", "other.toy"]
