"""One variable: what the page says covers what it seems to, and is of the file as it is now."""

import json
import os
import re

import h5py
import ml_dtypes
import numpy as np
import pytest

from support.browser import expect, tab_on
from support.builders import write_safetensors
from support.service import app_for, running

pytestmark = pytest.mark.full


def show(tab, folder, values, **more):
    """Open a new file that holds `values` as w."""
    name = f"single-{len(list(folder.glob('single-*')))}.npz"
    np.savez(folder / name, w=values)
    tab.open("checkpoint", uri=f"m://{name}", name="w", **more)
    return folder / name


def test_one_nan_among_millions_is_marked_and_can_be_gone_to(tab, folder):
    values = np.ones((2000, 1500), "f4")
    values[1234, 567], values[5, 7], values[1999, 1499] = np.nan, -np.inf, np.inf
    show(tab, folder, values)
    expect(tab.card("Heat map")).to_contain_text("In all: 1 NaN and 2 Inf. Each is marked.")
    expect(tab.page.locator(".heatmap .ring")).to_have_count(3)
    marked = tab.page.locator("td.marked")
    tab.role("button", "Go to NaN").click()
    expect(marked).to_have_attribute("title", "[1234, 567] = NaN")
    expect(tab.role("button", "Next NaN")).to_be_focused()
    for title in "[5, 7] = -Infinity", "[1999, 1499] = Infinity", "[5, 7] = -Infinity":
        tab.role("button", "Next Inf").click()
        expect(marked).to_have_attribute("title", title)
    expect(tab.card("Values")).to_contain_text("at [5, 7], 1 of 2")


def test_the_next_nan_may_be_in_another_plane_or_past_the_first_hundred(tab, folder):
    values = np.ones((3, 30, 40), "f4")
    values[1, 10:20, :10] = values[2, 29, 38] = np.nan
    tab.page.set_viewport_size({"width": 390, "height": 800})
    show(tab, folder, values, slice=":, ::-1, 0:39")
    expect(tab.card("Heat map")).to_contain_text("In all: 101 NaN. Some may not show here.")
    tab.role("button", "Go to NaN").click()
    expect(tab.page.locator("td.marked")).to_have_attribute("title", "[1, 10, 0] = NaN")
    expect(tab.page.get_by_label("Axis 0")).to_have_value("1")
    expect(tab.page.locator(".heatmap")).to_be_visible()
    expect(tab.page.locator("td.marked")).to_be_in_viewport()
    # The 98 windows of values that are passed over must not reach the service and make it busy.
    hurry = """next => {
        const real = fetch;
        fetch = () => new Promise(() => {});
        for (let n = 98; n--; ) next.click();
        fetch = real;
        next.click();
    }"""
    tab.role("button", "Next NaN").evaluate(hurry)
    expect(tab.card("Values")).to_contain_text("NaN at [1, 19, 9], 100 of 101")
    tab.press("Enter")
    expect(tab.page.locator("td.marked")).to_have_attribute("title", "[2, 29, 38] = NaN")


def test_statistics_are_of_the_slice_with_the_whole_a_click_away(tab, folder):
    values = np.arange(40.0).reshape(4, 10)
    values[3, 9] = np.nan
    show(tab, folder, values, slice="1, :4")
    statistics = tab.card("Statistics")
    expect(statistics).to_contain_text("Of the slice [1, :4]: 4 values.")
    expect(tab.figure("Mean")).to_have_text("11.5")
    tab.role("button", "Whole variable").click()
    expect(statistics).to_contain_text("Of the whole variable: 40 values.")
    expect(tab.figure("Mean")).to_have_text("19")
    tab.role("button", "Go to NaN").click()
    expect(tab.page.locator("td.marked")).to_have_attribute("title", "[3, 9] = NaN")
    expect(tab.role("textbox", "Slice")).to_have_value("")


@pytest.mark.parametrize(
    ("values", "ticks", "readout"),
    [
        ([0.9996, 1.0004], ["0.9996", "0.9998", "1", "1.0002", "1.0004"], "0.9996 to 0.99961: 1"),
        ([1, 1, 3], ["1", "2", "3"], "1: 2 values"),
        (np.array([-128, 127], "i1"), ["-128", "-64", "0", "60", "127"], "-128 to -125: 1 value"),
        ([2**62 + 1, 2**62 + 2], [f"{2**62 + 1}", f"{2**62 + 2}"], f"{2**62 + 1}: 1 value"),
        ([True, False, True], ["false", "true"], "true: 2 values"),
        ([3 + 4j, 5j], ["5"], "Magnitude 5: 2 values"),
    ],
)
def test_a_histogram_says_what_its_bins_hold(tab, folder, values, ticks, readout):
    show(tab, folder, values)
    expect(tab.page.locator(".ticks span")).to_have_text(ticks)
    expect(tab.card("Statistics").locator(".readout")).to_contain_text(readout)


@pytest.mark.parametrize(
    ("shape", "action"), [((40, 20), "Next rows"), ((20, 40), "Next rows"), ((2,), "npy")]
)
def test_a_file_that_is_replaced_is_never_mixed_with_what_was_shown(tab, folder, shape, action):
    path = show(tab, folder, np.zeros((40, 20)))
    expect(tab.figure("Max")).to_have_text("0")
    tab.settle()
    np.savez(folder / "next.npz", w=np.full(shape, 7.0))
    (folder / "next.npz").replace(path)
    tab.role("button", action).click()
    expect(tab.role("alert")).to_contain_text("This file changed")
    expect(tab.cells()).to_have_count(0)
    tab.press("Enter")
    expect(tab.page.locator(".detail-pane .heading")).to_contain_text(str(list(shape)))
    expect(tab.cells().first).to_have_text("7")


def test_statistics_of_another_version_are_not_shown(tab, folder):
    path = show(tab, folder, np.zeros((4, 4)), slice="0")
    expect(tab.figure("Max")).to_have_text("0")
    tab.settle()
    np.savez(folder / "next.npz", w=np.ones((4, 4)))
    (folder / "next.npz").replace(path)
    tab.role("button", "Whole variable").click()
    expect(tab.role("alert")).to_contain_text("This file changed")


def test_a_large_download_with_a_bad_checksum_is_not_said_to_be_saved(tab, folder):
    np.savez(path := folder / "damaged.npz", w=np.zeros(65 << 20, "u1"))
    with path.open("r+b") as file:
        file.seek(60 << 20)
        file.write(b"\1")
    tab.statuses.add(422)
    tab.open("checkpoint", uri="m://damaged.npz", name="w")
    expect(tab.card("Statistics").get_by_role("alert")).to_contain_text("CRC")
    tab.role("button", "npy").click()
    expect(tab.card("Download").get_by_role("alert")).to_contain_text("CRC")

    # A new version, whose damage no read has met when the download starts.
    os.utime(path, (0, 0))
    tab.statuses.add(502)
    tab.page.route(re.compile("/stats|format=json"), lambda route: route.fulfill(status=502))
    tab.page.reload()
    saved = tab.download("npy")
    expect(tab.role("link", "verify the checkpoint")).to_be_visible()
    expect(tab.card("Download")).not_to_contain_text("is in your downloads")
    saved.cancel()


def test_json_is_named_after_the_variable_or_refused_in_plain_words(tab, folder):
    tab.statuses.add(413)
    arrays = {"a.bias": np.array([1.5]), "large": (1100, 1000)}
    write_safetensors(folder / "json.safetensors", arrays)
    tab.open("checkpoint", uri="m://json.safetensors", name="a.bias")
    saved = tab.download("json")
    assert saved.suggested_filename == "a.bias.json"
    assert json.loads(saved.path().read_text())["values"] == [1.5]
    tab.open("checkpoint", uri="m://json.safetensors", name="large")
    expect(tab.role("heading", "large")).to_be_visible()
    tab.role("button", "json").click()
    expect(tab.role("alert")).to_contain_text("Set a smaller slice, or download it as npy.")
    expect(tab.role("alert")).not_to_contain_text("=")


def test_each_kind_of_element_is_spelled_as_what_it_is(tab, folder):
    record = np.dtype([("count", "i8"), ("label", "S4"), ("pair", "f4", 2)])
    times = ["1969-12-31T23:59:59.000000001", "NaT"]
    cases = {
        "bool": (np.array([True, False]), ["true", "false"]),
        "largest": (np.array([np.finfo("f8").max]), ["1.7977e+308"]),
        "close": (np.array([1.000001, 1.000002]), ["1.000001", "1.000002"]),
        "complex": (np.array([complex(np.nan, -np.inf)]), ["NaN-Infinityj"]),
        "bytes": (np.array([b"\xff", b"", b"NaN"]), ["\\xff", "", "NaN"]),
        "times": (np.array(times, "M8[ns]"), [times[0].replace("T", " "), "NaT"]),
        "day": (np.array(["2020-01-02"], "M8[D]"), ["2020-01-02"]),
        "span": (np.array([5], "m8[ns]"), ["5 ns"]),
        "record": (np.array([(2**62, "a, b", (1, 2))], record), [f'({2**62}, "a, b", (1, 2))']),
        "scalar": (np.array(0.1, "f4"), ["0.1"]),
        "empty": (np.zeros((0, 3)), []),
    }
    np.savez(folder / "kinds.npz", **{name: values for name, (values, _) in cases.items()})
    small = {"float8": np.array([-448, 0.015625], ml_dtypes.float8_e4m3fn)}
    write_safetensors(folder / "kinds.safetensors", small)
    for name, (_, texts) in cases.items():
        tab.open("checkpoint", uri="m://kinds.npz", name=name)
        expect(tab.role("heading", name)).to_be_visible()
        expect(tab.cells()).to_have_text(texts)
    expect(tab.card("Slice")).to_contain_text("There are no values.")
    tab.open("checkpoint", uri="m://kinds.safetensors", name="float8")
    expect(tab.cells()).to_have_text(["-448", "0.015625"])


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="There is no float128 here.")
def test_float128_is_its_values_or_a_refusal(tab, folder):
    values = np.array(["1.5", "2.5", "1e4000"], np.longdouble)
    with h5py.File(folder / "long.h5", "w") as file:
        file["w"] = values
    tab.open("checkpoint", uri="m://long.h5", name="w")
    expect(tab.cells()).to_have_text(["1.5", "2.5", "1e+4000"])
    expect(tab.role("list", "Colours")).not_to_contain_text("Infinity")
    expect(tab.card("Values")).to_contain_text("Rounded to float64")
    tab.statuses.add(422)
    show(tab, folder, values)
    expect(tab.role("alert")).to_contain_text("not shown as numbers")
    expect(tab.page.locator(".heatmap")).to_have_count(0)


def test_the_view_and_base_reach_every_request_and_notes_are_shown(browser, tmp_path):
    weight = np.ones((200, 400), "f4")
    weight[199, 399] = np.nan
    write_safetensors(tmp_path / "base/model.safetensors", {"q.weight": weight})
    factors = {"lora_A": np.ones((1, 400), "f4"), "lora_B": np.ones((200, 1), "f4")}
    adapter = {f"base_model.model.q.{name}.weight": each for name, each in factors.items()}
    write_safetensors(tmp_path / "lora/adapter_model.safetensors", adapter)
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["q"]}
    (tmp_path / "lora/adapter_config.json").write_text(json.dumps(config))
    write_safetensors(tmp_path / "model-00001-of-00002.safetensors", {"w": np.ones(2)})
    with running(app_for({"m": tmp_path})) as client, tab_on(browser, client) as tab:
        tab.page.goto(f"{tab.base}#/checkpoint?uri=m://lora&view=model&base=m://base&name=q.weight")
        expect(tab.figure("Max")).to_have_text("3")
        tab.role("button", "Go to NaN").click()
        expect(tab.page.locator("td.marked")).to_have_text("NaN")
        np.testing.assert_equal(np.load(tab.download("npy").path()), weight + 2)
        assert "base=m://base" in tab.role("link", "Plot over steps").get_attribute("href")

        tab.open("checkpoint", uri="m://model-00001-of-00002.safetensors", name="w")
        expect(tab.page.locator(".callout.warn")).to_contain_text("Caveats")
