"""Every format's recorded cases, through the routes."""

import os
import shutil

import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient

from support.formats import FIXTURES, cases, digest, expected, on_disk
from support.hdf5 import write_damaged
from support.service import app_for, documented, get, problem


@pytest.fixture(scope="module")
def fixtures():
    with TestClient(app_for({"m": FIXTURES})) as client:
        yield client


@pytest.mark.parametrize("case", cases())
def test_values_are_those_that_the_framework_read(fixtures, case):
    uri, recorded = f"m://{case}/{expected(case)['open']}", expected(case)["variables"]
    assert documented(get(fixtures, "checkpoint", uri=uri))["variables"] == len(recorded)
    assert documented(get(fixtures, "files", uri=f"m://{case}"))["entries"]
    listed = documented(get(fixtures, "variables", uri=uri))["variables"]
    assert {each["name"]: each["shape"] for each in listed} == {
        name: entry["shape"] for name, entry in recorded.items()
    }
    for name in {entry["dtype"]: name for name, entry in recorded.items()}.values():
        entry = recorded[name]
        as_json = get(fixtures, "tensor", uri=uri, name=name)
        raw = get(fixtures, "tensor", uri=uri, name=name, format="raw")
        if entry["sha256"] is not None:
            assert as_json.json()["shape"] == entry["shape"]
        if entry["sha256"] is None or entry["dtype"] == "string":
            problem(raw, 422, "unsupported_feature")
        else:
            dtype = raw.headers["x-tensor-dtype"]
            values = np.frombuffer(raw.content, getattr(ml_dtypes, dtype, dtype))
            assert digest(values) == entry["sha256"], name


@pytest.mark.parametrize("case", cases())
def test_replacing_any_file_of_a_checkpoint_changes_its_etag(client, root, case):
    shutil.copytree(FIXTURES / case, root / "case")
    uri = f"m://case/{expected(case)['open']}"
    before = get(client, "checkpoint", uri=uri)
    assert before.json()["files"]
    for number, file in enumerate(before.json()["files"][:6]):
        path = on_disk(root / file.removeprefix("m://"))
        os.utime(path, (number, number))
        after = get(client, "checkpoint", uri=uri)
        assert after.headers["etag"] != before.headers["etag"], file
        before = after


def test_a_bad_checksum_is_a_problem_reply(client, root):
    shutil.copytree(FIXTURES / "tensorflow/dtypes", root / "tf")
    [data] = (root / "tf").glob("*.data-*")
    data.write_bytes(bytes(byte ^ 1 for byte in data.read_bytes()))
    [name, *_] = expected("tensorflow/dtypes")["variables"]
    problem(get(client, "tensor", uri="m://tf/model", name=name), 422, "corrupt_checkpoint")


@pytest.mark.parametrize("how", ["crash", "spin"])
def test_a_file_that_kills_or_hangs_h5py_leaves_the_service_running(live, root, monkeypatch, how):
    monkeypatch.setenv("CKPTLENS_LIMIT_HDF5_SECONDS", "1")
    write_damaged(root / "damaged.h5", how)
    client = live({"m": root, "good": FIXTURES / "hdf5/keras2-model"})
    problem(get(client, "checkpoint", uri="m://damaged.h5"), 422)
    assert get(client, "checkpoint", uri="good://").json()["variables"] > 0
