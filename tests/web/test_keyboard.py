"""The page without a pointer."""

import pytest

from support.browser import expect

pytestmark = pytest.mark.full


def tab_to(tab, target):
    expect(target).to_be_visible()
    tab.settle()
    for _ in range(40):
        tab.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


def active_row(tab):
    tab.settle()
    return tab.page.locator(f"#{tab.role('tree').get_attribute('aria-activedescendant')}")


def test_the_tree_follows_the_aria_pattern(tab):
    tab.open("checkpoint", uri="m://llm.safetensors")
    tab_to(tab, tab.role("tree"))
    for keys, path, expanded in [
        (["ArrowDown"], "model.", "true"),
        (["ArrowLeft"], "model.", "false"),
        (["End"], "model.", "false"),
        (["ArrowRight", "ArrowRight"], "model.embed_tokens.weight", None),
        (["ArrowDown", "Space"], "model.layers.", "false"),
        (["ArrowLeft"], "model.", "true"),
        (["Home", "ArrowUp"], "lm_head.weight", None),
    ]:
        tab.press(*keys)
        expect(active_row(tab)).to_have_attribute("title", path)
        assert active_row(tab).get_attribute("aria-expanded") == expanded
    tab.press("Enter")
    expect(tab.role("heading", "lm_head.weight")).to_be_visible()
    expect(tab.role("tree")).to_be_focused()


def test_keys_alone_lead_from_the_first_page_to_a_value(tab):
    tab.open()
    for name in "m://", "counted.npz":
        tab_to(tab, tab.page.get_by_role("link", name=name).last)
        tab.press("Enter")
    expect(tab.rows()).to_have_count(3)
    tab.press("/", *"grid", "ArrowDown", "Enter")
    picture = tab.page.locator(".heatmap")
    expect(tab.page.locator(".histogram")).to_be_visible()
    tab_to(tab, picture)
    tab.press("PageDown", "ArrowRight", "Enter")
    expect(tab.card("Heat map")).to_contain_text("[40, 3] = 400003")
    expect(tab.page.locator("td.marked")).to_have_text("400003")
    tab.press("+")
    expect(tab.role("textbox", "Slice")).to_have_value("0:168,0:231")
    expect(picture).to_be_focused()


def test_the_treemap_is_zoomed_by_keys(tab):
    tab.open("checkpoint", uri="m://llm.safetensors", zoom="model.layers.")
    tab_to(tab, tab.page.locator(".outermost").first)
    tab.press("ArrowRight", "Enter")
    trail = tab.role("navigation", "Zoom").get_by_role("button")
    expect(trail).to_have_text(["All", "model", "layers", "1"])
    tab.press("Escape")
    expect(trail).to_have_text(["All", "model", "layers"])


def test_the_points_of_a_plot_are_read_and_opened_by_keys(tab):
    tab.open("scan", uri="m://diverged", name="weight")
    tab_to(tab, tab.page.locator(".plot a").first)
    tab.press("ArrowRight")
    expect(tab.card("Over steps")).to_contain_text("step-200.safetensors · L2 norm: 8")
    tab.press("Enter")
    expect(tab.figure("Mean")).to_have_text("2")
