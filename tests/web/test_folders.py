"""Folders and archives: their marks, and coming back to them."""

import pytest

from support.archives import files_in, pack
from support.browser import expect

pytestmark = pytest.mark.full


def row(tab, name):
    return tab.role("row").filter(has=tab.role("link", name))


def test_a_sharded_model_is_marked_and_opens_from_its_row_its_folder_and_a_shard(tab):
    tab.open("files", uri="m://")
    expect(row(tab, "llama-base")).to_contain_text("safetensors")
    tab.role("link", "Open llama-base").click()
    expect(tab.role("tree")).to_be_visible()
    tab.open("files", uri="m://llama-base")
    expect(tab.role("link", "Open")).to_have_attribute("href", "#/checkpoint?uri=m://llama-base")
    shard = row(tab, "model-00002-of-00003.safetensors")
    expect(shard).to_contain_text("shard 2 of 3")
    shard.get_by_text("Open all").click()
    expect(tab.role("heading", "model.safetensors.index.json")).to_be_visible()
    tab.open("files", uri="m://llama-run")
    expect(row(tab, "checkpoint-70")).to_contain_text("safetensors")
    expect(tab.role("link", "Open")).to_have_count(0)


def test_a_file_without_a_mark_is_not_greyed_out(tab, folder):
    (folder / "odd").mkdir()
    for name in "tied.bin", "weights.txt":
        (folder / "odd" / name).write_bytes((folder / "run/step-100.pt").read_bytes())
    tab.open("files", uri="m://odd")
    expect(row(tab, "tied.bin")).to_contain_text("pytorch")
    color = tab.role("link", "tied.bin").evaluate("link => getComputedStyle(link).color")
    expect(tab.role("link", "weights.txt")).to_have_css("color", color)
    tab.role("link", "weights.txt").click()
    expect(tab.role("tree")).to_be_visible()


def test_an_archive_is_a_folder_from_its_row_and_from_the_crumbs(tab, folder):
    pack(folder / "both.tar.gz", files_in(folder / "safetensors", "saves/"))
    tab.open("files", uri="m://")
    expect(row(tab, "both.tar.gz")).to_contain_text("archive")
    for name in "both.tar.gz", "saves", "tuned.safetensors":
        tab.role("table").get_by_role("link", name=name, exact=True).click()
    expect(tab.role("tree")).to_be_visible()
    tab.role("navigation", "Location").get_by_text("both.tar.gz").click()
    expect(row(tab, "saves")).to_be_visible()


def test_going_back_finds_a_folder_as_it_was_left(tab, folder):
    tab.statuses = {422}
    (folder / "long").mkdir()
    for number in range(300):
        (folder / f"long/f{number}.log").write_bytes(bytes(number))
    tab.open("files", uri="m://long")
    tab.role("button", "Size").click()
    tab.role("button", "Show more (100 left)").click()
    tab.role("checkbox", "Compare f41.log").check()
    top = tab.page.evaluate("scrollY")
    assert top > 5000
    tab.role("link", "f41.log").click()
    expect(tab.role("alert")).to_be_visible()
    tab.page.go_back()
    expect(tab.role("link", "f41.log")).to_be_focused()
    assert tab.page.evaluate("scrollY") == top
    expect(tab.role("checkbox", "Compare f41.log")).to_be_checked()
    tab.page.reload()
    expect(tab.page.locator("tbody a").first).to_have_text("f299.log")
    tab.role("searchbox").fill("f1")
    expect(tab.page.locator("tbody a").first).to_have_text("f199.log")


def test_a_name_has_a_line_to_itself_on_a_phone(tab):
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.open("files", uri="m://llama-base")
    names = "config.json", "model-00001-of-00003.safetensors"
    short, long = (tab.role("link", name).bounding_box() for name in names)
    assert long["height"] == short["height"]
    expect(tab.role("cell", "24.2 kB")).to_be_in_viewport()


@pytest.mark.parametrize("way", ["Show the folder", "Scan as a run"])
def test_a_run_that_is_opened_as_one_checkpoint_is_no_dead_end(tab, way):
    tab.statuses = {422}
    tab.open("checkpoint", uri="m://llama-run")
    tab.role("link", way).click()
    expect(tab.role("table")).to_contain_text("checkpoint-70")
