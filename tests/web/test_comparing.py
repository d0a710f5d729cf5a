"""The map and the table of a comparison, and the choice of its sides."""

import re

import numpy as np
import pytest

from support.browser import expect
from support.builders import write_safetensors

pytestmark = pytest.mark.full

ONES = np.ones(4, np.float32)
UNREADABLE = "fixtures://tensorflow/iterator"


def compare(tab, folder, name, a, b, **query):
    for side, arrays in ("a", a), ("b", b):
        write_safetensors(folder / f"{name}/{side}.safetensors", arrays)
    tab.open("diff", a=f"m://{name}/a.safetensors", b=f"m://{name}/b.safetensors", **query)


def row(tab, stack, module):
    header = tab.page.get_by_role("rowheader", name=module, exact=True)
    return tab.role("grid", stack).get_by_role("row").filter(has=header).locator(".cell")


def test_the_map_has_a_grid_for_each_stack_and_leads_to_the_tensor(tab, folder):
    stacks = "encoder", "decoder"
    a = {f"{x}.block.{n}.{y}.weight": ONES for x in stacks for n in range(3) for y in "qv"}
    a |= {"decoder.block.0.bias": ONES, "decoder.block.2.bias": ONES, "shared.weight": ONES}
    b = a | {"decoder.block.1.v.weight": ONES * 1.5, "decoder.block.2.v.weight": ONES * 1.01}
    del b["decoder.block.2.bias"]
    compare(tab, folder, "stacks", a, b)
    expect(row(tab, "encoder.block.*", "v.weight")).to_have_text(["=", "=", "="])
    cells = row(tab, "decoder.block.*", "v.weight")
    expect(cells).to_have_text(["=", "0.5", "0.01"])
    expect(row(tab, "decoder.block.*", "bias")).to_have_text(["=", "", "−"])  # noqa: RUF001
    expect(row(tab, "decoder.block.*", "Whole layer").nth(1)).to_have_text("0.35")
    expect(tab.role("list", "Outside the layers")).to_have_text("=shared.weight")
    strengths = cells.evaluate_all("all => all.map(x => +x.style.getPropertyValue('--strength'))")
    assert strengths[1] > strengths[2] > strengths[0]
    headers = tab.role("table", "Variables").get_by_role("columnheader")
    expect(headers.first).to_have_text("Relative L2")
    assert "Max rel" not in headers.all_inner_texts()

    cells.first.focus()
    tab.press("ArrowRight", "Enter")
    expect(tab.figure("Mean")).to_have_text("1.5")


def test_experts_share_a_row_whose_cell_leads_to_the_most_changed(tab, folder):
    a = {f"layers.{n}.experts.{e}.w": ONES for n in range(2) for e in range(40)}
    compare(tab, folder, "moe", a, a | {"layers.1.experts.17.w": ONES * 3})
    cells = row(tab, "layers.*", "experts.*.w")
    expect(cells).to_have_text(["=", "2"])
    expect(cells.last).to_have_accessible_name(
        "layers.1.experts.17.w: relative L2 2, the most changed of 40"
    )


def test_many_layers_share_columns_and_many_loose_variables_give_way(tab, folder):
    a = {f"state.{n}.m": ONES for n in range(1000)} | {f"w{n}": ONES for n in range(100)}
    compare(tab, folder, "many", a, a | {"state.999.m": ONES * 2, "w99": ONES * np.nan})
    expect(row(tab, "state.*", "m")).to_have_count(125)
    expect(tab.role("link", "state.999.m: relative L2 1, the most changed of 8")).to_be_visible()
    expect(tab.role("list", "Outside the layers").get_by_role("listitem").last).to_have_text("∞w99")
    expect(tab.role("main")).to_contain_text("The table below has 52 more variables.")


def test_what_cannot_be_read_is_undecided_and_never_untouched(tab):
    tab.open("diff", a=UNREADABLE, b=UNREADABLE)
    expect(tab.verdict()).to_contain_text("Undecided")
    expect(tab.role("main")).not_to_contain_text("changed")
    expect(tab.page.locator("a.cell.unexamined")).to_have_count(1)
    expect(tab.page.locator(".callout.good")).to_have_count(0)


def test_a_comparison_of_structure_calls_no_values_untouched(tab, folder):
    compare(tab, folder, "bare", {"w": ONES}, {"w": ONES * 2, "v": ONES}, structure_only=1)
    expect(tab.role("list", "No layers").get_by_role("listitem")).to_have_text(["+v", "?w"])


def test_suggested_prefixes_are_stripped_with_a_click_and_kept(tab, folder):
    a, b = ({f"{prefix}{name}": ONES for name in "uvw"} for prefix in ("module.", "net."))
    compare(tab, folder, "wrapped", a, b | {"net.w": ONES * 2})
    tab.role("link", "Strip “module.” and “net.”").click()
    expect(tab.verdict()).to_have_text("1 of 3 variables changed")
    with tab.page.expect_request(re.compile("strip_prefix=module.&strip_prefix=net.")):
        tab.role("button", "Compare").click()
    for name, mean in ("module.w in A", "1"), ("net.w in B", "2"):
        tab.role("link", name).click()
        expect(tab.figure("Mean")).to_have_text(mean)
        tab.page.go_back()


def test_an_adapter_is_compared_and_opened_with_its_base(tab):
    case = "fixtures://views/lora/attention"
    tab.open("diff", a=f"{case}/base.safetensors", b=f"{case}/adapter")
    tab.role("combobox", "View").select_option("Model")
    tab.page.locator("a.cell.changed").last.click()
    expect(tab.figure("Mean")).to_be_visible()
    assert f"adapter&view=model&base={case}/base.safetensors" in tab.page.url


def test_typed_addresses_are_trimmed_and_survive_a_swap(tab):
    base, tuned = (f"m://safetensors/{name}.safetensors" for name in ("base", "tuned"))
    tab.open("diff", a=base)
    tab.page.get_by_label("After (B)").fill(f" {tuned} ")
    tab.role("button", "Swap A and B").click()
    expect(tab.verdict()).to_contain_text("14 of 27 variables changed")
    expect(tab.page.get_by_label("Before (A)")).to_have_value(tuned)
    expect(tab.page.get_by_label("After (B)")).to_have_value(base)


def test_comparing_again_sees_a_replaced_file(tab, folder):
    compare(tab, folder, "replaced", {"w": ONES}, {"w": ONES})
    expect(tab.verdict()).to_have_text("The same")
    for count in 1, 2:  # The first press may respell the address, and the second cannot.
        arrays = {f"w{'x' * n}": ONES * 2 for n in range(count)}
        write_safetensors(folder / "replaced/b.safetensors", arrays)
        tab.role("button", "Compare").click()
        expect(tab.verdict()).to_contain_text(f"{count} of {count} variable")


def test_every_layer_is_in_sight_on_a_narrow_screen(tab, folder):
    tab.page.set_viewport_size({"width": 390, "height": 800})
    a = {f"layers.{n}.post_attention_layernorm.weight": ONES for n in range(32)}
    compare(tab, folder, "deep", a, a | {"layers.31.post_attention_layernorm.weight": ONES * 2})
    box = tab.page.locator("a.cell.changed").bounding_box()
    assert 0 < box["x"] < box["x"] + box["width"] < 360


def test_quantised_weights_are_a_click_from_the_model_view_which_back_and_the_crumb_keep(tab):
    tab.open("diff", a="m://llama-base", b="m://llama-nf4")
    tab.role("link", "Compare in the model view").click()
    expect(tab.verdict()).to_have_text("28 of 39 variables changed")
    tab.role("link", "model.layers.0.mlp.up_proj.weight in B").click()
    expect(tab.page.locator("#crumbs a").last).to_have_attribute("href", re.compile("view=model"))
    tab.page.go_back()
    expect(tab.verdict()).to_contain_text("From earlier")
    assert sum("/api/v1/diff" in url for url in tab.requests) == 2
    with tab.page.expect_request(re.compile("/api/v1/diff")):
        tab.role("button", "Compare").click()
    expect(tab.verdict()).to_have_text("28 of 39 variables changed")


def test_values_that_are_only_close_are_not_called_just_the_same(tab):
    tab.open("diff", a="m://llama-base", b="m://llama-nf4", view="model", atol=1)
    expect(tab.verdict()).to_contain_text("within the tolerance")


def test_an_adapter_that_is_compared_as_stored_offers_the_model_view(tab):
    tab.open("diff", a="m://llama-base", b="m://llama-lora")
    tab.role("link", "Compare in the model view").click()
    expect(tab.verdict()).to_have_text("8 of 39 variables changed")
