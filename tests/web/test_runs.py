"""The plots and verdicts of a scan."""

import json

import numpy as np
import pytest

from support.browser import expect
from support.builders import write_safetensors

pytestmark = pytest.mark.full


def save(run, step, weight, moment=1.0, **more):
    """Write one step as a Trainer lays it out."""
    place = run / f"checkpoint-{step}"
    write_safetensors(place / "model.safetensors", {"w": np.full(32, float(weight)), **more})
    write_safetensors(place / "optimizer.safetensors", {"state.0.exp_avg": np.full(2, moment)})
    write_safetensors(place / "rng_state.safetensors", {"cpu": np.ones(2, np.int32)})
    history = [{"step": step, "loss": 100 / step}]
    (place / "trainer_state.json").write_text(json.dumps({"log_history": history}))


@pytest.fixture(scope="module", autouse=True)
def sweep(folder):
    steps = 100, 200, 300, 400, 500, 600
    for step, weight in zip(steps, [1, 1.01, 1.02, 3, 3.01, np.nan], strict=True):
        save(folder / "sweep/wild", step, weight)
        save(folder / "sweep/calm", step, 1 + step / 10_000)


def sides(tab):
    return [tab.page.get_by_label(label) for label in ("Before (A)", "After (B)")]


def test_drift_and_loss_mark_the_jump_and_the_nan_of_each_run_and_lead_to_the_tensor(tab):
    tab.open("scan", uri="m://sweep", view="model")
    tab.role("link", "Find where it went bad").click()
    expect(tab.role("main")).to_contain_text("First jump: step 400, wild/checkpoint-400/model")
    wild, calm = (tab.card(f"{run}/checkpoint-*/model.safetensors") for run in ("wild", "calm"))
    for title, points in ("Drift", 5), ("Loss", 6):
        plot = wild.get_by_role("group", name=title)
        expect(plot.locator(".mark")).to_have_text(
            ["first jump: step 400", "first NaN or Inf: step 600"]
        )
        expect(calm.get_by_role("group", name=title).locator(".dot")).to_have_count(points)
    expect(calm.locator(".mark")).to_have_count(0)
    wild.get_by_role("group", name="Drift").locator(".dot.warn").click()
    expect(tab.figure("Mean")).to_have_text("3")
    assert "view=model" in tab.page.url


def test_a_variable_is_followed_through_the_weights_of_each_step(tab):
    tab.open("scan", uri="m://sweep/calm", name="*", followed="w")
    expect(tab.role("group", "L2 norm").locator(".dot")).to_have_count(6)
    ticks = tab.role("group", "L2 norm").locator("text.x")
    expect(ticks.first).to_have_text("100")
    expect(ticks.last).to_have_text("600")
    tab.role("combobox", "Variable").select_option("state.0.exp_avg")
    points = tab.role("group", "L2 norm").get_by_role("link", name="optimizer.safetensors")
    expect(points).to_have_count(6)


def test_the_last_good_one_is_the_weights_of_the_same_run(tab, folder):
    for step in 1, 2, 3:
        save(folder / "moments/a", step, step, np.inf if step == 3 else 1.0)
        save(folder / "moments/b", step, step)
    for uri, run, steps in ("sweep", "wild", (500, 600)), ("moments", "a", (2, 3)):
        tab.open("scan", uri=f"m://{uri}", finite=1)
        tab.role("link", "Compare with the last good one").click()
        for side, step in zip(sides(tab), steps, strict=True):
            expect(side).to_have_value(f"m://{uri}/{run}/checkpoint-{step}/model.safetensors")


def test_an_infinity_is_marked_before_a_later_nan(tab, folder):
    for step, weight in enumerate([1, np.inf, np.inf, np.nan], 1):
        save(folder / "overflow", step, weight)
    tab.open("scan", uri="m://overflow", name="w")
    expect(tab.page.locator(".mark")).to_have_text("first NaN or Inf: step 2")


def test_masks_are_explained_and_scanning_again_finds_a_new_step(tab, folder):
    mask = np.array([0, -np.inf])
    for step in 1, 2:
        save(folder / "live", step, 1, mask=mask)
    tab.open("scan", uri="m://live", name="mask")
    tab.page.get_by_label("Find the first NaN").click()
    expect(tab.page.locator(".callout.good")).to_contain_text("No new NaN or Inf")
    expect(tab.page.locator(".callout", has_text="Taken for masks")).to_contain_text("-inf")
    expect(tab.page.locator(".dot")).to_have_count(2)
    expect(tab.page.locator(".mark")).to_have_count(0)
    save(folder / "live", 3, np.nan, mask=mask)
    tab.role("button", "Scan").click()
    expect(tab.role("main")).to_contain_text("First NaN or Inf: step 3")
    expect(tab.page.locator(".callout.good")).to_have_count(0)


def test_a_mask_that_the_glob_matches_marks_no_other_variable(tab, folder):
    for step, weight in enumerate([1, 1, np.nan], 1):
        save(folder / "globbed", step, weight, mask=np.array([0, -np.inf]))
    tab.open("scan", uri="m://globbed", name="*", followed="w")
    expect(tab.page.locator(".mark")).to_have_text("first NaN or Inf: step 3")
    expect(tab.page.locator(".dot.bad")).to_have_count(1)


def test_the_state_of_each_step_is_in_sight_on_a_phone(tab):
    tab.page.set_viewport_size({"width": 390, "height": 800})
    tab.open("scan", uri="m://sweep/wild", finite=1, drift=1)
    box = tab.role("table").get_by_text("1 not finite").bounding_box()
    assert box["x"] + box["width"] < 390


def test_a_run_with_an_unreadable_step_is_not_green(tab, folder):
    for step in 1, 2, 3, 4:
        save(folder / "cut", step, 1 + step / 100)
    damaged = folder / "cut/checkpoint-2/model.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-8])
    tab.open("scan", uri="m://cut", finite=1, drift=1)
    expect(tab.page.locator(".callout.bad")).to_contain_text("1 checkpoint could not be read")
    expect(tab.role("main")).to_contain_text("No jump in what was examined")
    expect(tab.page.locator(".callout.good")).to_have_count(0)


@pytest.mark.parametrize(
    "layout",
    [
        "checkpoint-{}/model.safetensors",
        "checkpoint-{0}/global_step{0}/model.safetensors",
        "{}/params/model.safetensors",
        "7/step-{}.safetensors",
    ],
)
def test_plot_over_steps_finds_the_run_above_a_steps_folder(tab, folder, tmp_path, layout):
    for step in 10, 20, 30:
        write_safetensors(folder / tmp_path.name / layout.format(step), {"w": np.ones(2)})
    tab.open("checkpoint", uri=f"m://{tmp_path.name}/{layout.format(20)}", name="w")
    tab.role("link", "Plot over steps").click()
    expect(tab.card("Over steps").locator(".dot")).to_have_count(3)
    expect(tab.role("heading", "7" if layout[0] == "7" else tmp_path.name)).to_be_visible()


def test_a_followed_variable_with_an_infinity_does_not_pass_for_finite(tab, folder):
    for step, last in enumerate([1, np.inf], 1):
        save(folder / "spot", step, 1, v=np.array([1, last], float))
    tab.open("scan", uri="m://spot", name="v")
    expect(tab.card("Over steps")).to_contain_text("leaves out NaN and Inf")
    expect(tab.page.locator("tr", has=tab.page.locator(".bad"))).to_contain_text("checkpoint-2")
    tab.open("scan", uri="m://spot", drift=1)
    expect(tab.role("main")).to_contain_text("No jump before NaN or Inf")
    tab.role("link", "Find where it went bad").click()
    expect(tab.role("main")).to_contain_text("First NaN or Inf: step 2")


@pytest.mark.parametrize("button", ["Scan", "Run again"])
def test_back_shows_the_earlier_scan_as_such_until_it_is_run_again(tab, folder, button):
    run = button.replace(" ", "")
    for step in range(1, 15):
        save(folder / run, step, 1)
    tab.open("scan", uri=f"m://{run}", finite=1)
    last = tab.role("link", "checkpoint-14/model.safetensors")
    expect(last).to_be_visible()
    tab.settle()
    last.scroll_into_view_if_needed()
    top = tab.page.evaluate("scrollY")
    expect(tab.page.locator(".kept")).to_have_count(0)
    last.click()
    expect(tab.card("Summary")).to_be_visible()
    save(folder / run, 15, np.nan)
    tab.page.go_back()
    expect(tab.page.locator(".kept")).to_contain_text("The files may have changed since.")
    expect(last).to_be_in_viewport()
    assert top > 0
    assert sum("/api/v1/scan" in url for url in tab.requests) == 1
    tab.role("button", button).click()
    expect(tab.role("main")).to_contain_text("First NaN or Inf: step 15")
    expect(tab.page.locator(".kept")).to_have_count(0)
