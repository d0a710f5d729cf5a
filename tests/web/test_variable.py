"""One variable: the numbers on the page are the numbers in the file."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint
from support.browser import expect
from support.builders import write_safetensors

pytestmark = pytest.mark.full

COUNTED = "m://counted.npz"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def spelled(array):
    return [str(value) for value in array.ravel().tolist()]


def test_statistics_and_the_heat_map_mark_nan_and_inf(tab):
    tab.open("checkpoint", uri="m://diverged/step-300.safetensors", name="weight")
    for label, value in {"Mean": "3", "L2 norm": "11.22", "NaN": "1", "Inf": "1"}.items():
        expect(tab.figure(label)).to_have_text(value)
    expect(tab.card("Statistics")).to_contain_text("14 values, 100%")
    expect(tab.role("list", "Colours")).to_contain_text("NaN1-Infinity1")
    pixels = tab.page.locator("canvas").evaluate(
        "canvas => [...canvas.getContext('2d').getImageData(0, 0, 4, 4).data]"
    )
    colors = np.reshape(pixels, (4, 4, 4))
    assert np.argwhere((colors != colors[0, 0]).any(axis=-1)).tolist() == [[1, 2], [3, 0]]
    assert colors[1, 2].tolist() != colors[3, 0].tolist()


def test_a_large_matrix_is_sampled_and_dragging_zooms_in(tab):
    tab.open("checkpoint", uri=COUNTED, name="grid")
    picture = tab.page.locator(".heatmap")
    picture.click(position={"x": 300, "y": 100})
    assert any("slice=0:497:4,0:898:3" in url for url in tab.requests)
    readout = tab.card("Heat map").locator(".readout")
    row, column, value = map(int, re.findall(r"\d+", readout.inner_text()))
    assert value == 10_000 * row + column > 0
    expect(tab.page.locator("td.marked")).to_have_text(str(value))

    ends = {"source_position": {"x": 300, "y": 100}, "target_position": {"x": 400, "y": 150}}
    picture.drag_to(picture, **ends)
    expect(tab.role("textbox", "Slice")).to_have_value(re.compile(rf"{row}:\d+,{column}:\d+"))
    expect(tab.cells().first).to_have_text(str(value))


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("grid", "", np.s_[:12, :8]),
        ("grid", "::-50, -3:", np.s_[::-50, -3:]),
        ("grid", "..., 7", np.s_[:96, 7]),
        ("grid", "3, -1", np.s_[3, -1]),
        ("line", "5::-1", np.s_[5::-1]),
        ("cube", "", np.s_[0, :12, 0, :8]),
        ("cube", "1, 4, :, 2:4", np.s_[1, 4, :, 2:4]),
    ],
)
def test_the_slice_viewer_shows_what_numpy_would(tab, folder, name, text, shown):
    tab.open("checkpoint", uri=COUNTED, name=name, slice=text)
    expect(tab.cells()).to_have_text(spelled(np.load(folder / "counted.npz")[name][shown]))


def test_slices_mean_in_the_page_what_they_mean_in_python(tab):
    bounds = [None, -9, -5, -2, 0, 1, 4, 5, 9]
    slices = list(itertools.product(bounds, bounds, [None, 2, 7, -1, -3]))
    texts = [":".join("" if n is None else str(n) for n in parts) for parts in slices]
    tab.open()
    rewritten = tab.page.evaluate(
        """async (texts) => {
            const { parseSlice, formatSlice } = await import("./static/js/data/slices.js");
            return texts.map((text) => formatSlice(parseSlice(text, [5])));
        }""",
        texts,
    )
    for parts, text in zip(slices, rewritten, strict=True):
        again = slice(*(int(n) if n else None for n in text.split(":")))
        assert range(5)[again] == range(5)[slice(*parts)], (parts, text)


def test_other_axes_are_stepped_through_and_values_are_paged(tab, folder):
    cube = np.load(folder / "counted.npz")["cube"]
    tab.open("checkpoint", uri=COUNTED, name="cube")
    tab.page.get_by_label("Axis 2").press("ArrowUp")
    expect(tab.cells()).to_have_text(spelled(cube[0, :12, 1, :8]))
    tab.press("ArrowUp")
    expect(tab.cells()).to_have_text(spelled(cube[0, :12, 2, :8]))
    for label in "Next rows", "Next columns", "Next columns":
        tab.role("button", label).click()
    expect(tab.cells()).to_have_text(spelled(cube[0, 12:24, 2, 16:]))
    expect(tab.role("button", "Next columns")).to_be_disabled()


def test_a_slice_that_does_not_fit_is_explained(tab):
    tab.open("checkpoint", uri=COUNTED, name="grid")
    tab.role("textbox", "Slice").fill("500")
    tab.press("Enter")
    expect(tab.role("alert")).to_contain_text("Index 500 is out of range for axis 0")


def test_64_bit_integers_and_floats_are_shown_exactly(tab, folder):
    arrays = {
        "signed": np.array([2**63 - 1, -(2**63), 2**53 + 1]),
        "unsigned": np.array([2**64 - 1], np.uint64),
        "double": np.array([0.1 + 0.2, -0.0, 1e300, 2.0**60]),
        "single": np.array([0.1, 1 / 3], np.float32),
        "complex": np.array([1.5 - 2j], np.complex64),
        "digits": np.array(['"9007199254740993', "9007199254740993"]),
    }
    np.savez(folder / "exact.npz", **arrays)
    for name, texts in {
        "double": ["0.30000000000000004", "-0", "1e+300", "1.152921504606847e+18"],
        "single": ["0.1", "0.33333334"],
        "complex": ["1.5-2j"],
        "digits": spelled(arrays["digits"]),
        "unsigned": spelled(arrays["unsigned"]),
        "signed": spelled(arrays["signed"]),
    }.items():
        tab.open("checkpoint", uri="m://exact.npz", name=name)
        expect(tab.role("heading", name)).to_be_visible()
        if name != "digits":
            tab.role("checkbox", "All digits").check()
        expect(tab.cells()).to_have_text(texts)
    expect(tab.figure("Max")).to_have_text(str(2**63 - 1))


def test_every_dtype_of_the_fixtures_can_be_viewed(tab):
    examples = {}
    for path in *FIXTURES.glob("*/*/*.gguf"), *FIXTURES.glob("*/*/*.safetensors"):
        if "-of-" not in path.name:
            with open_checkpoint(path) as checkpoint:
                for variable in filter(lambda each: each.size > 1, checkpoint.values()):
                    examples.setdefault(str(variable.dtype), (path, variable.name))
    assert {"bool", "bfloat16", "q4_k"} <= examples.keys()
    for dtype, (path, name) in examples.items():
        tab.open("checkpoint", uri=f"fixtures://{path.relative_to(FIXTURES)}", name=name)
        expect(tab.page.locator(".detail-pane .heading")).to_contain_text(dtype)
        expect(tab.page.locator(".heatmap, .histogram, .values")).to_have_count(3)


def test_a_download_is_the_slice_that_is_set(tab, folder):
    tab.open("checkpoint", uri=COUNTED, name="grid", slice="::7,3")
    saved = tab.download("npy")
    assert saved.suggested_filename == "grid.npy"
    assert np.array_equal(np.load(saved.path()), np.load(folder / "counted.npz")["grid"][::7, 3])


def test_a_very_large_variable_is_read_whole_only_when_asked(tab, folder):
    write_safetensors(folder / "wide.safetensors", {"w": (8200, 8192)})
    tab.open("checkpoint", uri="m://wide.safetensors", name="w")
    expect(tab.card("Heat map")).to_contain_text("The rest may hold NaN or Inf")
    assert not any("/stats?" in url for url in tab.requests)
    tab.role("button", "Compute").click()
    expect(tab.figure("Zeros")).to_have_text("67,174,400")

    tab.open("checkpoint", uri="m://wide.safetensors", name="w", slice=":2100")
    expect(tab.figure("Zeros")).to_have_text("17,203,200")
    saved = tab.download("raw")
    assert saved.url.startswith(tab.base)  # Left to the browser, and not held in the page.
    assert saved.path().stat().st_size == 2100 * 8192 * 4
    expect(tab.card("Download")).to_contain_text("Your browser is fetching w.bin")


def test_a_mean_is_written_like_the_whole_numbers_beside_it(tab):
    tab.open("checkpoint", uri="m://counted.npz", name="grid", slice="1,100:104")
    expect(tab.figure("Mean")).to_have_text("10102")
