"""From the mounts down to a checkpoint's overview and tree."""

import re

import numpy as np
import pytest
from fastapi import FastAPI

from support.browser import expect, tab_on
from support.builders import write_safetensors
from support.service import app_for, running

pytestmark = pytest.mark.full

LLM = "m://llm.safetensors"


def test_links_lead_from_a_mount_to_a_variable_and_history_retraces_them(tab):
    tab.open()
    tab.page.get_by_role("link", name="m://").click()
    tab.role("link", "safetensors").click()
    tab.role("link", "base.safetensors").click()
    expect(tab.figure("Variables")).to_have_text("27")
    tab.page.get_by_title("head.weight", exact=True).click()
    expect(tab.role("heading", "head.weight")).to_be_visible()
    tab.page.reload()
    expect(tab.role("treeitem", selected=True)).to_have_attribute("title", "head.weight")
    tab.page.go_back()
    expect(tab.card("Where the bytes go")).to_be_visible()
    tab.page.go_back()
    expect(tab.role("link", "tuned.safetensors")).to_be_visible()
    tab.page.go_forward()
    expect(tab.role("heading", "base.safetensors")).to_be_visible()


def test_a_folder_is_filtered_sorted_and_shown_in_batches(tab, folder):
    (folder / "many").mkdir()
    for number in range(250):
        (folder / f"many/f{number}").write_bytes(bytes(number))
    tab.open("files", uri="m://many")
    names = tab.page.locator("tbody a")
    expect(names).to_have_count(200)
    tab.role("button", "Show more (50 left)").click()
    expect(names).to_have_count(250)
    tab.role("searchbox").fill("f24")
    tab.role("button", "Size").click()
    expect(names).to_have_text([*(f"f{n}" for n in range(249, 239, -1)), "f24"])


def test_a_mount_that_is_one_file_opens_as_a_checkpoint(browser, folder):
    app = app_for({"one": folder / "llm.safetensors"})
    with running(app) as client, tab_on(browser, client) as tab:
        tab.statuses = {400}
        tab.open()
        tab.page.get_by_role("link", name="one://").click()
        expect(tab.figure("Variables")).to_have_text("30")
        tab.page.go_back()
        expect(tab.role("list", "Mounts")).to_be_visible()


def test_the_treemaps_areas_are_sizes_and_it_zooms(tab):
    tab.open("checkpoint", uri=LLM, zoom="model.layers.0.mlp.")
    tiles = tab.page.locator(".tile")
    expect(tiles).to_have_count(3)
    whole = tab.page.locator(".treemap").bounding_box()
    for box in (tile.bounding_box() for tile in tiles.all()):
        share = box["width"] * box["height"] / (whole["width"] * whole["height"])
        assert share == pytest.approx(1 / 3, abs=0.005)
    tab.role("button", "All").click()
    tab.page.get_by_role("button", name="model.layers. ·").click(position={"x": 9, "y": 9})
    expect(tab.role("navigation", "Zoom").get_by_role("button").last).to_have_text("layers")
    tab.page.get_by_role("button", name="model.layers.1.mlp.up_proj.weight").click()
    expect(tab.role("heading", "model.layers.1.mlp.up_proj.weight")).to_be_visible()


def test_search_and_sorting_are_part_of_the_link(tab):
    tab.open("checkpoint", uri=LLM)
    tab.role("searchbox").fill("LAYERS.2*proj up")
    tab.role("checkbox", "Flat list").check()
    expect(tab.rows()).to_have_text(["model.layers.2.mlp.up_proj.weight"])
    tab.role("searchbox").fill("s.2.*t*_*t")
    tab.role("button", "Sort by size").click()
    tab.page.reload()
    expect(tab.rows()).to_have_count(7)
    expect(tab.rows().first).to_have_text("model.layers.2.mlp.gate_proj.weight")
    expect(tab.rows().last).to_have_text("model.layers.2.post_attention_layernorm.weight")


HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "<script>alert(1)</script>",
    '"><svg onload=alert(1)>',
    "javascript:alert(1)",
    "a&name=b#c%2F+d e",
    "__proto__",
    "constructor",
]


def test_names_like_html_stay_text_in_every_view(tab, folder):
    place = "<b onclick=alert(1)>&#?%41"
    for step, value in (1, 1.0), (2, np.nan):
        arrays = {name: np.full(2, value) for name in HOSTILE}
        path = folder / place / f"<i>-{step}.safetensors"
        write_safetensors(path, arrays, {name: name for name in HOSTILE})
    a, b = (f"m://{place}/<i>-{step}.safetensors" for step in (1, 2))
    views = [
        ("checkpoint", {"uri": a}),
        ("diff", {"a": a, "b": b}),
        ("verify", {"uri": b, "finite": 1}),
        ("scan", {"uri": f"m://{place}", "finite": 1}),
    ]
    for view, query in views:
        tab.open(view, **query)
        if view == "scan":
            tab.role("button", "and 3 more").click()
        for name in HOSTILE:
            expect(tab.page.locator(f".{view}-view")).to_contain_text(name)
        expect(tab.page.locator("main :is(img, script, b, [onload])")).to_have_count(0)
    tab.open("files", uri="m://")
    tab.role("link", place).click()
    tab.role("link", "<i>-1.safetensors").click()
    for name in HOSTILE:
        tab.page.get_by_title(name, exact=True).click()
        expect(tab.role("heading", name)).to_be_visible()
        expect(tab.figure("Mean")).to_have_text("1")


def test_awkward_names_are_all_in_the_tree_and_cannot_reorder_their_text(tab, folder):
    names = ["", "a", "a.", "a.b", "a.b/c", "a.b/d", "a/", "a//b", "/", "x\u202egnp\x1b"]
    names += ["d." * 5000 + end for end in "ab"]
    write_safetensors(folder / "awkward.safetensors", dict.fromkeys(names, (1,)))
    tab.open("checkpoint", uri="m://awkward.safetensors", q="*")
    leaves = tab.page.locator("[role=treeitem][aria-selected]")
    expect(leaves).to_have_count(len(names))
    assert {leaf.get_attribute("title") for leaf in leaves.all()} == set(names)
    expect(tab.role("tree")).to_contain_text(r"x\u202egnp\u001b")
    leaves.first.click()
    expect(tab.role("heading", '""')).to_be_visible()


def test_failures_and_empty_places_say_so_and_can_be_retried(tab, folder):
    tab.statuses = {404, 422}
    (folder / "empty").mkdir()
    tab.open("files", uri="m://empty")
    expect(tab.role("main")).to_contain_text("This folder is empty")
    tab.open("scan", uri="m://empty")
    expect(tab.role("alert")).to_contain_text("the folder is empty")
    tab.open("nowhere")
    expect(tab.role("main")).to_contain_text("There is no such page")
    tab.open("checkpoint", uri="m://late.safetensors", name="y")
    expect(tab.role("alert")).to_contain_text("not_found")
    write_safetensors(folder / "late.safetensors", {"x": (1,)})
    tab.role("button", "Try again").click()
    expect(tab.role("main")).to_contain_text("has no variable named y")


def test_the_theme_follows_the_system_until_one_is_chosen(browser, client):
    dark, light = "rgb(18, 20, 24)", "rgb(246, 246, 244)"
    with tab_on(browser, client, color_scheme="dark") as tab:
        tab.open()
        expect(tab.page.locator("body")).to_have_css("background-color", dark)
        tab.role("button", "Dark theme", pressed=True).click()
        tab.page.reload()
        expect(tab.page.locator("body")).to_have_css("background-color", light)


@pytest.mark.parametrize(
    ("path", "last_to_load"),
    [
        ("#/", ".mounts"),
        ("#/files?uri=m://tensorflow", "table"),
        ("#/checkpoint?uri=m://tensorflow", ".tile"),
        ("#/checkpoint?uri=m://counted.npz&name=cube", ".heatmap"),
        ("#/verify?uri=m://tensorflow", ".figures"),
        ("#/audit?uri=m://run/step-100.pt", "table"),
        ("#/hash?uri=m://tensorflow", "table"),
        ("#/diff?a=m://tensorflow/ckpt-100&b=m://tensorflow/ckpt-200", "table"),
        ("#/scan?uri=m://diverged&finite=1", ".dot"),
        ("docs#diff", ".operation"),
    ],
)
def test_each_view_fits_a_phone_and_works_under_a_prefix(browser, folder, path, last_to_load):
    outer = FastAPI()
    outer.mount("/tools/lens", app_for({"m": folder}))
    phone = {"width": 360, "height": 720}
    with running(outer) as client, tab_on(browser, client, "/tools/lens", viewport=phone) as tab:
        tab.page.goto(tab.base + path)
        expect(tab.page.locator(last_to_load).first).to_be_visible()
        expect(tab.page).to_have_title(re.compile("ckptlens$"))
        tab.settle()
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= phone["width"]
