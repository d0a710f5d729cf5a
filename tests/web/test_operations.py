"""Diff, verify and scan, and how long work is shown and stopped."""

import shutil

import numpy as np
import pytest

from support.browser import expect
from support.builders import write_safetensors
from support.service import metric, wait_until

pytestmark = pytest.mark.full

VERIFY = "/api/v1/verify"


def column(tab, number):
    return tab.page.locator(f"tbody td:nth-child({number})")


def test_two_ticked_checkpoints_are_compared(tab, folder):
    ones = np.ones(4)
    a = {"same": ones, "nudged": ones, "far": ones, "gone": ones, "grown": ones}
    b = {"same": ones, "nudged": ones + 0.25, "far": ones * 9, "new": ones, "grown": np.ones(5)}
    write_safetensors(folder / "pair/a.safetensors", a)
    write_safetensors(folder / "pair/b.safetensors", b)
    tab.open("files", uri="m://pair")
    for name in "ab":
        tab.role("checkbox", f"Compare {name}.safetensors").check()
    tab.role("button", "Compare two").click()
    expect(tab.role("main")).to_contain_text("5 of 6 variables changed")
    expect(column(tab, 1)).to_have_text(["8", "0.25", "", "", ""])
    expect(tab.role("table", "Variables")).to_contain_text("[4] → [5]")
    tab.role("button", "equal 1").click()
    tab.role("button", "Max abs").click()
    expect(column(tab, 8)).to_have_text(["8", "0.25", "0", "", "", ""])

    tab.page.get_by_text("Options").click()
    tab.page.get_by_label("Absolute tolerance").fill("0.5")
    tab.page.get_by_label("Rename in A").fill("gone=new")
    tab.press("Enter")
    expect(tab.role("main")).to_contain_text("2 of 5 variables changed")
    tab.role("searchbox").fill("new")
    tab.role("button", "equal 2").click()
    expect(column(tab, 2)).to_have_text(["gone → new"])
    tab.role("searchbox").fill("")
    tab.role("link", "nudged").click()
    expect(tab.figure("Mean")).to_have_text("1")


def test_a_checkpoint_offers_its_neighbours_to_compare_with(tab):
    tab.open("checkpoint", uri="m://safetensors/base.safetensors")
    tab.role("navigation", "Pages of this checkpoint").get_by_text("Compare").click()
    tab.role("link", "tuned.safetensors").click()
    expect(tab.role("main")).to_contain_text("14 of 27 variables changed")


def test_verify_tells_a_whole_checkpoint_from_a_damaged_one(tab, folder):
    tab.open("verify", uri="m://tensorflow")
    expect(tab.role("main")).to_contain_text("No problems found")
    expect(tab.figure("Passed a checksum")).to_have_text("23")
    damaged = shutil.copytree(folder / "tensorflow", folder / "damaged")
    with open(damaged / "ckpt-200.data-00000-of-00001", "r+b") as file:
        file.seek(5000)
        file.write(b"\xff")
    tab.open("verify", uri="m://damaged")
    expect(tab.role("main")).to_contain_text("1 problem found")
    expect(tab.card("Problems")).to_contain_text("corrupt checkpoint")


def test_a_scan_plots_steps_and_calls_out_the_first_non_finite_checkpoint(tab):
    tab.open("files", uri="m://diverged")
    tab.role("link", "Scan as a run").click()
    expect(column(tab, 1)).to_have_text(["100", "200", "300", "1,000"])
    expect(tab.page.locator(".callout")).to_have_count(0)  # Nothing is claimed before it is read.
    tab.page.get_by_label("Follow a variable").fill("weight")
    tab.page.get_by_label("Find the first NaN").click()
    expect(tab.page.locator(".callout")).to_contain_text("step 300, step-300.safetensors")
    tab.role("combobox", "Measure").select_option("Mean")
    tab.page.reload()
    expect(tab.role("group", "Mean").locator(".dot.bad")).to_have_count(2)
    for attribute in "cx", "cy":
        places = [float(dot.get_attribute(attribute)) for dot in tab.page.locator(".dot").all()]
        assert np.diff(places) / (places[1] - places[0]) == pytest.approx([1, 1, 7])
    tab.role("link", "Compare with the last good one").click()
    expect(tab.page.get_by_label("Before (A)")).to_have_value("m://diverged/step-200.safetensors")


@pytest.mark.parametrize("leave", [("link", "ckptlens"), ("button", "Stop")])
def test_long_work_shows_progress_and_ends_on_the_server_when_left(tab, client, folder, leave):
    write_safetensors(folder / "endless.safetensors", {"w": (1 << 19, 1 << 19)})  # A sparse 1 TB.
    tab.open("verify", uri="m://endless.safetensors", finite=1)
    expect(tab.page.locator("progress[value]")).to_be_visible()
    wait_until(lambda: metric(client, "running", kind="jobs") == 1)
    tab.role(*leave).click()
    wait_until(lambda: metric(client, "running", kind="jobs") == 0)
    expect(tab.role("alert")).to_have_count(0)


def test_a_busy_service_is_asked_again(tab):
    tab.statuses = {503}
    tab.answer_once(VERIFY, status=503, headers={"Retry-After": "1"})
    tab.open("verify", uri="m://tensorflow")
    expect(tab.role("main")).to_contain_text("No problems found")
    assert sum("/api/v1/verify?" in url for url in tab.requests) == 2


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ('{"type":"error","error":{"detail":"The bucket went away."}}\n', "The bucket went away."),
        ('{"type":"result","res', "closed before the work was done"),
    ],
)
def test_a_stream_that_ends_badly_is_an_error(tab, last_line, message):
    body = f'{{"type":"progress","done":1,"total":2}}\n{last_line}'
    tab.answer_once(VERIFY, body=body)
    tab.open("verify", uri="m://tensorflow")
    expect(tab.role("alert")).to_contain_text(message)
