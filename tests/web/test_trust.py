"""Verify, Audit and Hash."""

import fractions
import pickle
import re

import numpy as np
import pytest

from ckptlens.checkpoint import fingerprint
from support.browser import expect
from support.builders import write_safetensors

pytestmark = pytest.mark.full

ONES = np.ones(4)


def test_verify_offers_to_allow_masks(tab, folder):
    write_safetensors(folder / "masked.safetensors", {"w": ONES, "causal": np.array([0, -np.inf])})
    tab.open("verify", uri="m://masked.safetensors", finite=1)
    expect(tab.verdict()).to_contain_text("1 problem foundThis looks like a mask")
    expect(tab.page.locator(".callout")).to_have_count(1)
    tab.role("link", "Allow masks").click()
    expect(tab.page.locator(".callout.good")).to_contain_text("outside masks")
    expect(tab.role("checkbox", "Allow masks")).to_be_checked()


def test_a_true_problem_is_not_lost_among_masks(tab, folder):
    arrays = dict.fromkeys("abc", np.array([0, -np.inf])) | {"w": ONES * np.nan}
    write_safetensors(folder / "mixed.safetensors", arrays)
    tab.open("verify", uri="m://mixed.safetensors", finite=1)
    expect(tab.verdict()).to_contain_text("4 problems found3 of them look like masks")
    expect(tab.card("Problems").get_by_role("link")).to_have_text([*"wabc"])


@pytest.mark.parametrize("page", ["verify", "hash"])
def test_a_verdict_with_skipped_variables_is_not_green(tab, page):
    tab.open(page, uri="fixtures://tensorflow/iterator", finite=1)
    expect(tab.verdict()).to_contain_class("warn")
    expect(tab.verdict()).to_contain_text("what was examined")
    expect(tab.card("Skipped")).to_be_visible()
    expect(tab.role("main")).to_contain_text("Caveats")


@pytest.mark.parametrize("page", ["Verify", "Audit", "Hash"])
def test_the_button_and_the_tab_run_the_work_again(tab, page):
    tab.open(page.lower(), uri="m://llm.safetensors")
    expect(tab.verdict()).to_be_visible()
    for role in "button", "button", "link":
        with tab.page.expect_request(re.compile(f"/api/v1/{page.lower()}")):
            tab.role(role, page).click()
        expect(tab.verdict()).to_be_visible()


def test_audit_names_what_would_be_called_until_it_is_allowed(tab, folder):
    (folder / "args.pkl").write_bytes(pickle.dumps({"w": ONES, "args": fractions.Fraction(1, 3)}))
    tab.open("audit", uri="m://args.pkl")
    expect(tab.verdict()).to_contain_text("Found 1 thing beyond tensors and containers")
    expect(tab.card("Findings")).to_contain_text("fractions.Fraction")
    tab.page.get_by_label("Also allow").fill("other.*, fractions.*")
    tab.press("Enter")
    expect(tab.verdict()).to_contain_class("good")
    expect(tab.card("Allowed")).to_contain_text("fractions.Fraction")


def test_an_audit_of_what_cannot_be_parsed_is_unknown(tab, folder):
    (folder / "half.pkl").write_bytes(pickle.dumps({"w": ONES})[:-20])
    tab.open("audit", uri="m://half.pkl")
    expect(tab.verdict()).to_contain_text("Unknown: 1 part could not be parsed")


@pytest.mark.parametrize("options", [{}, {"view": "model", "include": "*", "exclude": "é*"}])
def test_the_saved_lock_is_the_one_that_the_library_writes(tab, folder, tmp_path, options):
    names = "module.w", "module.10", "module.2", 'module."\\\n\x7f é😀', "module.é"
    path = folder / "odd.safetensors"
    write_safetensors(path, dict.fromkeys(names, np.ones((2, 3))) | {"module.s": np.array(1.0)})
    expected = fingerprint(path, out=tmp_path / "model.lock", **options)
    tab.open("hash", uri="m://odd.safetensors", **options)
    expect(tab.verdict()).to_contain_text(expected.digest)
    expect(tab.card("Variables").locator("code")).to_have_text(
        [each.digest for each in expected.variables]
    )
    saved = tab.download("Save the lock file")
    assert saved.suggested_filename == "odd.safetensors.lock"
    assert saved.path().read_bytes() == (tmp_path / "model.lock").read_bytes()


def test_a_check_against_a_lock_names_what_changed_in_the_view_of_the_lock(tab, folder):
    path = folder / "approved.safetensors"
    write_safetensors(path, {"module.w": ONES, "module.v": ONES})
    fingerprint(path, view="model", out=folder / "approved.lock")
    tab.open("hash", uri="m://approved.safetensors")
    tab.page.get_by_label("Check against a lock file").fill(" m://approved.lock")
    tab.role("button", "Check").click()
    expect(tab.verdict()).to_contain_text("It matches the lock.")
    write_safetensors(path, {"module.w": ONES * 7})
    tab.role("button", "Verify").click()
    expect(tab.verdict()).to_contain_text("2 problems found")
    expect(tab.figure("Missing")).to_have_text("1")
    tab.role("link", "w").click()
    expect(tab.figure("Mean")).to_have_text("7")
