"""The tree and the treemap, which fetch only what is looked at."""

import numpy as np
import pytest

from support.browser import expect, tab_on
from support.builders import transformer_shapes, write_safetensors

pytestmark = pytest.mark.full

HUGE = "m://huge.safetensors"
COUNT = 100_000


@pytest.fixture(scope="module", autouse=True)
def files(folder):
    names = [f"layers.{n // 100}.experts.{n % 100}.w" for n in range(10_000)]
    names += [f"wide.k{n}" for n in range(COUNT)]
    write_safetensors(folder / "huge.safetensors", dict.fromkeys(names, (1,)) | {"wide.k777": (9,)})
    write_safetensors(folder / "deep.safetensors", transformer_shapes(12, 16, 64, 100))


def fetched(tab):
    """The size of each reply of the API, by route."""
    tab.settle()
    script = "performance.getEntriesByType('resource').map(x => [x.name, x.decodedBodySize])"
    sizes = {}
    for url, size in tab.page.evaluate(script):
        if "/api/v1/" in url:
            sizes.setdefault(url.partition("?")[0].rpartition("/")[2], []).append(size)
    return sizes


def row(tab, title):
    return tab.role("tree").get_by_title(title, exact=True)


@pytest.mark.parametrize("uri", ["m://deep.safetensors", HUGE])
def test_a_checkpoint_of_any_size_opens_with_three_small_replies(tab, uri):
    tab.open("checkpoint", uri=uri)
    expect(tab.page.locator(".tile").first).to_be_visible()
    expect(tab.card("Summary")).to_be_visible()
    sizes = fetched(tab)
    assert {route: len(sizes[route]) for route in ("tree", "checkpoint", "sizes")} == {
        "tree": 1,
        "checkpoint": 1,
        "sizes": 1,
    }
    assert sum(map(sum, sizes.values())) < 60_000


def test_repeated_layers_are_one_row_that_shows_any_of_them(tab):
    tab.open("checkpoint", uri="m://deep.safetensors")
    fold = row(tab, "model.layers.{0-11}.")
    expect(fold).to_contain_text("× 12")  # noqa: RUF001
    row(tab, "model.layers.0.mlp.up_proj.weight").click()
    fold.get_by_title("Show the repeat before").click()
    expect(tab.role("heading", "model.layers.11.mlp.up_proj.weight")).to_be_visible()
    tab.role("tree").press("-")
    tab.role("tree").press("-")
    tab.role("tree").press("+")
    selected = tab.role("treeitem", selected=True)
    expect(selected).to_have_attribute("title", "model.layers.10.mlp.up_proj.weight")
    expect(fold.locator(".turner")).to_contain_text("10")
    tab.role("checkbox", "Fold repeats").uncheck()
    tab.page.reload()
    expect(row(tab, "model.layers.9.")).to_be_visible()
    expect(selected).to_be_in_viewport()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("wide.k87654", {}),
        ("wide.k87654", {"flat": 1, "sort": "-size"}),
        ("layers.77.experts.33.w", {}),
        ("layers.77.experts.33.w", {"unfolded": 1}),
    ],
)
def test_a_link_leads_straight_to_one_variable(tab, name, options):
    tab.open("checkpoint", uri=HUGE, name=name, **options)
    expect(tab.role("heading", name)).to_be_visible()
    expect(tab.role("treeitem", selected=True)).to_have_attribute("title", name)
    expect(tab.role("treeitem", selected=True)).to_be_in_viewport()
    assert len(fetched(tab)["tree"]) <= 2
    assert sum(fetched(tab)["tree"]) < 100_000


def test_a_level_of_100_000_is_scrolled_sorted_and_searched_by_the_page(tab):
    tab.open("checkpoint", uri=HUGE)
    expect(tab.card("Explorer")).to_contain_text("110,000 variables")
    row(tab, "wide.").click()
    expect(row(tab, "wide.k0")).to_be_visible()
    tab.role("tree").evaluate("tree => tree.scrollTop = tree.scrollHeight")
    expect(tab.rows().last).to_have_text(f"k{COUNT - 1}")
    expect(tab.rows().last).to_be_in_viewport()
    tab.role("button", "Sort by size").click()
    expect(tab.rows().nth(1)).to_have_text("k777")
    tab.role("checkbox", "Flat list").check()
    tab.role("tree").press("End")
    expect(tab.rows().last).to_have_text(f"wide.k{COUNT - 1}")
    tab.role("searchbox").fill("s.77.experts.77")
    expect(tab.rows()).to_have_text(["layers.77.experts.77.w"])
    expect(tab.card("Explorer")).to_contain_text("1 of 110,000 variables")
    assert tab.page.locator("*").count() < 3000
    sizes = fetched(tab)
    assert "variables" not in sizes
    assert len(sizes["tree"]) <= 10
    assert max(sizes["tree"]) < 40_000


def test_a_page_that_fails_to_come_is_asked_for_again_only_by_hand(tab):
    tab.statuses = {502}
    tab.open("checkpoint", uri=HUGE)
    expect(row(tab, "wide.")).to_be_visible()
    tab.answer_once("/tree", status=502)
    row(tab, "wide.").click()
    expect(tab.card("Explorer").get_by_role("alert")).to_be_visible()
    assert sum("prefix=wide" in url for url in tab.requests) == 1
    tab.role("button", "Try again").click()
    expect(row(tab, "wide.k0")).to_be_visible()
    expect(tab.role("alert")).to_have_count(0)


def test_a_click_survives_a_redraw_between_its_press_and_its_release(tab):
    tab.open("checkpoint", uri="m://deep.safetensors")
    row(tab, "model.embed_tokens.weight").locator(".shape").hover()
    tab.page.mouse.down()
    tab.role("tree").dispatch_event("scroll")
    tab.page.mouse.up()
    expect(tab.role("heading", "model.embed_tokens.weight")).to_be_visible()


def test_a_row_that_looks_the_same_after_sorting_still_opens(tab):
    tab.open("checkpoint", uri=HUGE, sort="dtype")
    tab.role("button", "Sort by name").click()
    row(tab, "wide.").click()
    expect(row(tab, "wide.k0")).to_be_visible()


def test_the_smaller_parts_of_a_treemap_open(tab):
    tab.open("checkpoint", uri=HUGE)
    tab.page.get_by_role("button", name="wide. ·").click()
    tab.page.get_by_role("button", name="100,000 smaller parts").click()
    expect(tab.card("Where the bytes go")).to_contain_text("Parts 1 to 400 of 100,000")
    tab.role("button", "Smaller").click()
    expect(tab.card("Where the bytes go")).to_contain_text("Parts 401 to 800 of 100,000")
    tab.page.get_by_role("button", name="wide.k400 ·").click()
    expect(tab.role("heading", "wide.k400")).to_be_visible()


def test_dtypes_are_whole_and_long_names_show_their_ends(browser, client, folder):
    start = "a_long_name." * 12
    arrays = {f"{start}one": np.ones(2, np.complex64), f"{start}two": np.ones(2, np.complex128)}
    np.savez(folder / "complex.npz", **arrays)
    with tab_on(browser, client, viewport={"width": 1280, "height": 720}) as tab:
        tab.open("checkpoint", uri="m://complex.npz", flat=1)
        dtypes = tab.page.locator(".tree-row .dtype")
        expect(dtypes).to_have_text(["complex64", "complex128"])
        assert dtypes.evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth)")
        expect(dtypes.last).to_be_visible()
        text, room = tab.rows().last.locator("bdi").bounding_box(), tab.rows().last.bounding_box()
        assert text["x"] < room["x"]
        assert text["x"] + text["width"] == pytest.approx(room["x"] + room["width"], abs=1)
