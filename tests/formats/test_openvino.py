"""OpenVINO IR. The fixtures' values are checked with every other format's."""

import shutil

import pytest

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    LimitExceeded,
    NotFound,
    UnknownFormat,
    UnsupportedFeature,
    open_checkpoint,
)
from support.formats import FIXTURES, digest, expected
from support.http_server import serve_folder

pytestmark = pytest.mark.usefixtures("no_safety_net")
CASE = "openvino/branches-fp16"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / CASE, tmp_path / "ir")


def edit(folder, old, new, encoding="utf-8"):
    text = (folder / "model.xml").read_text()
    assert old in text
    (folder / "model.xml").write_text(text.replace(old, new, 1), encoding)
    return folder / "model.xml"


def assert_is_the_model(path):
    found = {name: digest(array) for name, array in open_checkpoint(path).read_all().items()}
    assert found == {name: each["sha256"] for name, each in expected(CASE)["variables"].items()}


@pytest.mark.parametrize("name", ["", "model.xml", "model.bin"])
def test_either_file_or_their_folder_opens_the_model(folder, name):
    assert_is_the_model(folder / name)
    assert open_checkpoint(folder / name).metadata["model_info.labels"] == "cat dog"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_xml_may_be_saved_by_an_editor(folder, encoding):
    assert_is_the_model(edit(folder, "\n<net", "\r\n<!-- a -> b -->\r\n<net", encoding))


def test_missing_cut_and_pointer_weights_are_named(folder):
    (folder / "model.bin").write_bytes(bytes(80))
    with pytest.raises(CorruptCheckpoint, match=r"of 'model.bin', which has only 80"):
        open_checkpoint(folder)
    (folder / "model.bin").write_text("version https://git-lfs.github.com/spec/v1\nsize 96\n")
    with pytest.raises(UnknownFormat, match="Git LFS pointer"):
        open_checkpoint(folder / "model.xml")
    (folder / "model.bin").unlink()
    with pytest.raises(NotFound, match=r"'model\.bin', are missing"):
        open_checkpoint(folder / "model.xml")


def test_an_empty_graph_beside_its_weights_is_named(folder):
    (folder / "model.xml").write_text("")
    with pytest.raises(UnknownFormat, match=r"model\.xml: the file is empty"):
        open_checkpoint(folder)


@pytest.mark.parametrize(
    ("old", "new", "error", "said"),
    [
        ("<net", '<!DOCTYPE net [<!ENTITY a "aaaa">]><net', CorruptCheckpoint, "document type"),
        ("<net", '<!DOCTYPE net SYSTEM "model.bin"><net', CorruptCheckpoint, "document type"),
        ('"1.0"', '"1.0" encoding="nothing"', CorruptCheckpoint, "not valid XML"),
        ('version="11"', 'version="7"', UnsupportedFeature, "version '7'"),
        ("<layers>", "<a>" * 200, LimitExceeded, "nested"),
        ('offset="0"', 'offset="-1"', CorruptCheckpoint, "'-1' for an offset"),
        ('size="72"', 'size="70"', CorruptCheckpoint, "needs 72"),
    ],
)
def test_bad_xml_is_refused_with_its_cause(folder, old, new, error, said):
    with pytest.raises(error, match=said):
        open_checkpoint(edit(folder, old, new))


def test_an_unknown_element_type_does_not_stop_the_rest(folder):
    opened = open_checkpoint(edit(folder, 'element_type="f16"', 'element_type="u3"'))
    [odd] = [variable for variable in opened.values() if variable.dtype == "u3"]
    with pytest.raises(UnsupportedFeature, match="u3"):
        odd.read()


def test_a_remote_listing_takes_a_request_for_each_file(folder):
    with serve_folder(folder) as server:
        open_checkpoint(f"{server.url}/model.xml")
        assert server.request_count == 2
