"""Objects that were saved to one file, one after another."""

import io
import pickle

import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, LimitExceeded, open_checkpoint, verify
from ckptlens.fs import limits
from support.formats import case_path

pytestmark = pytest.mark.usefixtures("no_safety_net")

ARRAYS = [np.arange(3.0), np.arange(50_000, dtype="i4").reshape(100, 500), np.array(7)]
SAVERS = {
    "npy": ("tensor", np.save),
    "npy-dict": ("w", lambda file, array: np.save(file, {"w": array})),
    "npz": ("w", lambda file, array: np.savez(file, w=array)),
    "npz-deflated": ("w", lambda file, array: np.savez_compressed(file, w=array)),
    **{
        f"pickle-{n}": ("w", lambda file, array, n=n: pickle.dump({"w": array}, file, n))
        for n in (0, 1, 2, 4, 5)
    },
}


def saved(path, save, values=ARRAYS):
    with open(path, "wb") as file:
        for value in values:
            save(file, value)
    return path


def values_in(path):
    return {name: array.tolist() for name, array in open_checkpoint(path).read_all().items()}


@pytest.mark.parametrize("kind", SAVERS)
def test_every_object_is_listed_and_no_caveat_is_left(tmp_path, kind):
    name, save = SAVERS[kind]
    path = saved(tmp_path / "log", save)
    names = name, f"{name}#2", f"{name}#3"
    assert values_in(path) == {x: array.tolist() for x, array in zip(names, ARRAYS, strict=True)}
    result = verify(path, strict=True)
    assert result.ok
    assert any("3 objects" in note for note in result.notes)


@pytest.mark.parametrize("kind", SAVERS)
def test_only_the_bytes_after_the_last_object_are_unexplained(tmp_path, kind):
    path = saved(tmp_path / "log", SAVERS[kind][1])
    path.write_bytes(path.read_bytes() + b"\x07junk" * 5)
    result = verify(path)
    assert (result.ok, result.variables, result.complete) == (True, 3, False)
    assert any(": 25 bytes follow" in note for note in result.notes)


@pytest.mark.parametrize("kind", ["npy", "pickle-2", "pickle-4"])
def test_a_cut_object_hides_none_before_it_and_fails_verify(tmp_path, kind):
    name, save = SAVERS[kind]
    path = saved(tmp_path / "log", save, ARRAYS[:2])
    path.write_bytes(path.read_bytes()[:-1000])
    assert values_in(path) == {name: [0, 1, 2]}
    assert not verify(path).ok


def test_settings_may_come_before_the_weights(tmp_path):
    values = [{"lr": 0.1}, 5, {"w": ARRAYS[0], "lr": 0.2}]
    path = saved(tmp_path / "run.pkl", lambda file, value: pickle.dump(value, file), values)
    metadata = open_checkpoint(path).metadata
    assert values_in(path) == {"w": [0, 1, 2]}
    assert [metadata[key] for key in ("lr", "value", "lr#2")] == [0.1, 5, 0.2]
    assert "numpy.ndarray" in metadata["pickle_globals"]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CorruptCheckpoint, match="middle of a pickle"):
        open_checkpoint(path)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("words", [0, 40])
def test_one_pickler_may_dump_them_all(tmp_path, protocol, words):
    pickler = pickle.Pickler(file := io.BytesIO(), protocol)
    for number, array in enumerate(ARRAYS):
        pickler.dump({f"words{number}": [f"{number} {n}" for n in range(words)], "w": array})
    (tmp_path / "log").write_bytes(file.getvalue())
    assert list(values_in(tmp_path / "log").values()) == [array.tolist() for array in ARRAYS]


def test_ties_do_not_reach_across_objects(tmp_path):
    path = saved(tmp_path / "log", lambda file, x: pickle.dump({"a": x, "b": x}, file), ARRAYS[:2])
    tie = {row.name: row.spec.traits.tie for row in open_checkpoint(path)._listing}
    assert tie["a"] == tie["b"] != tie["a#2"] == tie["b#2"]


def test_objects_past_the_limit_are_a_caveat(tmp_path, monkeypatch):
    monkeypatch.setitem(limits._assigned, "shards", 2)
    result = verify(saved(tmp_path / "log", np.save))
    assert (result.ok, result.variables, result.complete) == (True, 2, False)
    assert "CKPTLENS_LIMIT_SHARDS" in " ".join(result.notes)


def test_many_objects_share_one_room_for_metadata(tmp_path):
    values = [{"w": np.ones(1), "text": ["x" * 4000] * 200}] * 100
    path = saved(tmp_path / "log", lambda file, value: pickle.dump(value, file), values)
    checkpoint = open_checkpoint(path)
    assert len(checkpoint) == 100
    assert sum(key.startswith("text") for key in checkpoint.metadata) < 20


def test_many_archives_share_one_budget(tmp_path):
    bomb = []
    for _ in range(40):
        bomb = [bomb, bomb, np.ones(1)]
    with open(tmp_path / "log", "wb") as file:
        for _ in range(100):
            np.savez_compressed(file, w={"tree": bomb})
    with pytest.raises(LimitExceeded):
        open_checkpoint(tmp_path / "log")["w#100"].read()


def test_the_line_before_an_equinox_model_is_metadata():
    assert open_checkpoint(case_path("numpy/appended")).metadata == {"header": '{"width": 5}'}
