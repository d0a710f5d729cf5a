"""What a client needs to look closely at one variable: its NaN, its version and its file name."""

import threading

import h5py
import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint._operations.stats import locate
from ckptlens.fs import FileChanged
from ckptlens.service._routes import non_finite
from support.builders import write_safetensors
from support.service import documented, get, lines, problem

MODEL = "m://model.safetensors"
VERSION = "x-checkpoint-version"


def all_found(client, **query):
    found, start = [], 0
    while start is not None:
        page = documented(get(client, "non-finite", start=start, **query).raise_for_status())
        found, start = found + page["found"], page["next_start"]
    return found


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("kind", "text", "index"),
    [
        ("any", "", np.s_[:]),
        ("nan", "::-1, 100:", np.s_[:, 100:]),
        ("inf", "1, ..., 1::2", np.s_[1, ..., 1::2]),
    ],
)
def test_nan_and_inf_are_found_in_the_order_of_their_indexes(
    client, root, order, kind, text, index
):
    values = np.zeros((2, 900, 1, 800), "f4", order)
    rng = np.random.default_rng(0)
    for special in np.nan, np.inf, -np.inf:
        values.flat[rng.integers(values.size, size=12)] = special
    np.savez(root / "w.npz", w=values)
    is_in_slice = np.zeros(values.shape, bool)
    is_in_slice[index] = True
    is_sought = {"any": ~np.isfinite(values), "nan": np.isnan(values), "inf": np.isinf(values)}
    expected = np.argwhere(is_sought[kind] & is_in_slice)

    found = all_found(client, uri="m://w.npz", name="w", kind=kind, slice=text, limit=5)
    assert [each["index"] for each in found] == expected.tolist() != []
    np.testing.assert_equal([float(each["value"]) for each in found], values[tuple(expected.T)])


def test_any_kind_of_number_can_be_searched_and_nothing_else(client, root):
    arrays = {
        "small": np.array([1, np.nan], ml_dtypes.float8_e4m3fn),
        "complex": np.array([1, complex(0, np.inf)], "c8"),
        "scalar": np.array(np.nan),
        "integers": np.arange(3),
        "empty": np.zeros((0, 3)),
    }
    write_safetensors(root / "k.safetensors", arrays)
    found = [all_found(client, uri="m://k.safetensors", name=name) for name in arrays]
    assert [[each["index"] for each in one] for one in found] == [[[1]], [[1]], [[]], [], []]
    np.savez(root / "text.npz", w=["nan"])
    problem(get(client, "non-finite", uri="m://text.npz", name="w"), 422, "unsupported_feature")


def test_a_search_stops_reading_once_it_has_enough(client, root, monkeypatch):

    values = np.zeros((64, 1 << 19), "f4")  # A chunk a row.
    values[[0, 1, 62, 63], 5] = np.nan
    np.save(root / "w.npy", values)
    rows, read_box = [], locate.read_box
    monkeypatch.setattr(
        locate, "read_box", lambda v, box: rows.append(box[0][0]) or read_box(v, box)
    )
    [name] = [
        each["name"] for each in get(client, "variables", uri="m://w.npy").json()["variables"]
    ]
    page = get(client, "non-finite", uri="m://w.npy", name=name, limit=1).json()
    assert (page["found"], len(rows) < 64) == ([{"index": [0, 5], "value": "NaN"}], True)
    rows.clear()
    get(client, "non-finite", uri="m://w.npy", name=name, start=62 << 19)
    assert sorted(rows) == [62, 63]


def test_every_reply_about_a_checkpoint_has_its_version(client, root, arrays):
    def versions():
        replies = [get(client, route, uri=MODEL) for route in ("checkpoint", "tree") * 2]
        for route in "variable", "tensor", "stats", "non-finite":
            replies += [get(client, route, uri=MODEL, name=name) for name in ("odd", "absent")]
        replies += [get(client, "stats", uri=MODEL, stream=True)]
        replies += [get(client, "tensor", uri=MODEL, name="odd", format="npy")]
        return {reply.headers[VERSION] for reply in replies}

    [before] = versions()
    write_safetensors(root / "new", arrays | {"odd": np.ones(4, "f4")}, {"author": "me"})
    (root / "new").replace(root / "model.safetensors")
    [after] = versions()
    assert before != after


def test_a_stream_that_was_tried_again_gives_the_version_that_it_read(live, root, monkeypatch):

    client, has_headers = live({"m": root}), threading.Event()

    def replaced_midway(*_, progress, **__):
        progress(1, 2)
        has_headers.wait(30)
        write_safetensors(root / "model.safetensors", {"odd": np.ones(9)})
        raise FileChanged("replaced")

    attempts = iter([replaced_midway, locate.locate_non_finite])
    monkeypatch.setattr(non_finite, "locate_non_finite", lambda *a, **k: next(attempts)(*a, **k))
    query = {"uri": MODEL, "name": "odd", "stream": True}
    with client.stream("GET", "/api/v1/non-finite", params=query) as reply:
        has_headers.set()
        last = lines(reply)[-1]
    assert (
        last["version"] == get(client, "tree", uri=MODEL).headers[VERSION] != reply.headers[VERSION]
    )


def test_json_is_named_after_its_variable(client):
    reply = get(client, "tensor", uri=MODEL, name="layer10.weight")
    assert reply.headers["content-disposition"] == 'inline; filename="layer10.weight.json"'


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="There is no float128 here.")
def test_float128_is_numbers_or_a_refusal(client, root):
    values = np.array(["1.5", "1e4000", "-1e-4000", "inf", "0"], np.longdouble)
    np.savez(root / "w.npz", w=values)
    with h5py.File(root / "w.h5", "w") as file:
        file["w"] = values
    shown = get(client, "tensor", uri="m://w.h5", name="w").json()["values"]
    assert shown == [1.5, "1e+4000", "-1e-4000", "Infinity", 0]
    assert get(client, "tensor", uri="m://w.h5", name="w", slice="1").json()["values"] == "1e+4000"
    problem(get(client, "tensor", uri="m://w.npz", name="w"), 422, "unsupported_feature")
    assert (
        get(client, "tensor", uri="m://w.npz", name="w", format="raw").content == values.tobytes()
    )
