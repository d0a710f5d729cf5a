import shutil

import numpy as np
import pytest

from ckptlens.checkpoint import NotFound, StorageError, UnknownFormat, convert, verify
from ckptlens.fs import Registry
from support.formats import FIXTURES, case_path, cases
from support.http_server import serve_folder, status


def flip(path, marker):
    data = bytearray(path.read_bytes())
    data[data.index(marker)] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("case", cases())
def test_what_a_framework_wrote_is_whole(case):
    result = verify(case_path(case))
    assert (result.ok, result.problems) == (True, ())
    assert result.checksum_good + result.no_checksum + len(result.skipped) == result.variables


def test_a_good_checksum_is_told_from_none(saved, tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(3))
    with_crc, without = verify(tmp_path / "w.npz"), verify(saved({"w": np.ones(3)}))
    assert (with_crc.checksum_good, with_crc.no_checksum) == (1, 0)
    assert (without.checksum_good, without.no_checksum) == (0, 1)


@pytest.mark.parametrize("finite", [False, True])
def test_every_damaged_variable_is_reported(tmp_path, finite):
    values = {name: np.full(600_000, n + 0.1) for n, name in enumerate("abc")}
    np.savez(path := tmp_path / "w.npz", **values)
    for name in "ac":
        flip(path, values[name][:1].tobytes())
    result = verify(path, finite=finite)
    assert [(x.variable, x.code) for x in result.problems] == [
        ("a", "corrupt_checkpoint"),
        ("c", "corrupt_checkpoint"),
    ]
    assert (result.ok, result.checksum_good) == (False, 1)
    assert verify(path, include="b").ok


def test_a_missing_shard_a_cut_one_and_excess_bytes_are_all_reported(saved, tmp_path):
    source = saved({name: np.ones(100) for name in "abcd"})
    files = convert(source, f"{tmp_path}/out/", max_shard_size=800).files
    first, second, third = (tmp_path / file for file in files[:3])
    first.unlink()
    second.write_bytes(second.read_bytes()[:-1])
    third.write_bytes(third.read_bytes() + b"x")
    messages = "\n".join(problem.message for problem in verify(tmp_path / "out").problems)
    assert f"{first.name}' is missing" in messages
    assert f"{second.name}: 'b' ends at byte" in messages
    assert f"{third.name}: 1 bytes follow" in messages
    assert not verify(tmp_path / "out", include="a").ok


@pytest.mark.parametrize(
    "content",
    [b"", b"version https://git-lfs.github.com/spec/v1\n", b"<html>", b'\x50\0\0\0\0\0\0\0{"w":'],
)
@pytest.mark.parametrize("path", ["", "model.safetensors"])
def test_a_file_too_damaged_to_open_is_a_problem_not_an_error(tmp_path, content, path):
    (tmp_path / "model.safetensors").write_bytes(content)
    result = verify(tmp_path / path)
    assert (result.ok, result.format, len(result.problems)) == (False, None, 1)


@pytest.mark.parametrize(
    ("case", "lost"), [("safetensors/sharded", "*.safetensors"), ("tensorflow/dtypes", "*.data-*")]
)
def test_an_index_with_none_of_its_data_is_a_problem(tmp_path, case, lost):
    shutil.copytree(FIXTURES / case, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    assert not verify(tmp_path / "copy").ok


def test_a_path_that_leads_to_no_one_checkpoint_is_an_error(saved, tmp_path):
    with pytest.raises(NotFound):
        verify(tmp_path / "absent.safetensors")
    with pytest.raises(UnknownFormat, match="empty"):
        verify(tmp_path)
    saved({}, "a.safetensors"), saved({}, "b.safetensors")
    with pytest.raises(UnknownFormat, match="holds 2 checkpoints"):
        verify(tmp_path)


def test_failing_storage_is_not_blamed_on_the_checkpoint(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(1_000_000))
    with serve_folder(tmp_path) as server:
        registry = Registry()
        registry.mount("web", server.url, retries=0)

        def break_the_server(done, total):
            server.fault = status(500)

        with pytest.raises(StorageError):
            verify("web://w.npz", registry=registry, progress=break_the_server)


def test_finite_names_each_variable_with_nan_or_inf(saved):
    path = saved({"a": np.float16([1, np.nan, np.inf]), "b": np.ones(2), "c": np.int8([1])})
    assert verify(path).ok
    [problem] = verify(path, finite=True).problems
    assert (problem.code, problem.variable) == ("non_finite", "a")
    assert "1 NaN and 1 Inf" in problem.message


def test_finite_and_the_checksum_share_one_reading(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(1_000_000))
    with serve_folder(tmp_path) as server:
        assert verify(f"{server.url}/w.npz", finite=True).checksum_good == 1
        assert server.bytes_sent < 9_000_000


@pytest.mark.full
def test_a_flipped_bit_that_torch_accepts_is_caught(tmp_path):
    import torch

    weights = torch.full((1000,), 1.25)
    torch.save({"w": weights, "v": weights + 1}, path := tmp_path / "model.pt")
    flip(path, weights.numpy().tobytes())
    assert not torch.equal(torch.load(path)["w"], weights)
    assert [problem.variable for problem in verify(path).problems] == ["w"]


def test_an_absurd_size_in_a_damaged_file_is_damage(tmp_path):
    with open(tmp_path / "w.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
        np.lib.format.write_array_header_1_0(file, header)
    assert [each.code for each in verify(tmp_path / "w.npy").problems] == ["corrupt_checkpoint"]
