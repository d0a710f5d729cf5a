"""Failures and notes are in words for a person at a page."""

import re
from pathlib import Path

import pytest

from ckptlens import checkpoint
from ckptlens.fs import CkptlensError, limits
from support.browser import expect
from support.service import get

SERVICE = Path(__file__).parents[2] / "service"
FOR_PROGRAMS = re.compile(r"(^|\s)--\w|`|\w ?=|CKPTLENS_|Unprocessable|Forbidden|Bad Request")


def codes_of(kind):
    yield from [kind.code] if kind.__module__.startswith("ckptlens") else ()
    for subclass in kind.__subclasses__():
        yield from codes_of(subclass)


def test_every_code_has_a_title():
    codes = {*codes_of(CkptlensError)}
    assert checkpoint.UnknownVariable.code in codes
    for path in SERVICE.rglob("*.py"):
        codes.update(re.findall(r'Problem\(\s*\d+,\s*"(\w+)"', path.read_text()))
    titles = (SERVICE / "static/js/core/problems.js").read_text().partition("};")[0]
    assert codes - {*re.findall(r"(?m)^  (\w+):", titles), CkptlensError.code} == set()


@pytest.mark.full
def test_a_failure_has_a_plain_title_and_no_advice_for_programs(tab, folder):
    tab.statuses = {403, 404, 422, 400}
    (folder / "cut.pt").write_bytes((folder / "run/step-100.pt").read_bytes()[:500])
    (folder / "link.pt").symlink_to(folder.parent)
    for uri, title, detail in [
        ("m://cut.pt", "This checkpoint is damaged", "m://cut.pt"),
        ("m://llama-run", "This does not open as a checkpoint", "Scan lists them all"),
        ("m://link.pt", "Access is not allowed", "Whoever runs the service"),
        ("mm://cut.pt", "There is no such mount", "m://"),
    ]:
        tab.open("checkpoint", uri=uri)
        expect(tab.role("alert").locator("strong")).to_have_text(title)
        expect(tab.role("alert")).to_contain_text(detail)
        assert not FOR_PROGRAMS.search(tab.role("alert").inner_text())


@pytest.mark.full
def test_the_services_advice_is_reworded(tab, client, monkeypatch):
    monkeypatch.setattr(limits, "json_values", 10)
    said = [get(client, "tensor", uri="m://counted.npz", name="line").json()["detail"]]
    said += get(client, "checkpoint", uri="m://llama-nf4").json()["notes"]
    said += get(client, "checkpoint", uri="m://llama-lora", view="model").json()["notes"]
    said = list(filter(FOR_PROGRAMS.search, said))
    assert len(said) == 3
    tab.open()
    reword = "async texts => texts.map((await import('./static/js/core/problems.js')).inPageWords)"
    ours = tab.page.evaluate(reword, said)
    assert list(filter(FOR_PROGRAMS.search, ours)) == []
    assert "50,000 JSON values, and the limit is 10." in ours[0]
    tab.open("checkpoint", uri="m://llama-nf4")
    expect(tab.role("main")).to_contain_text("The model view decodes them")


@pytest.mark.full
def test_spaces_around_a_pasted_address_are_ignored(tab):
    tab.open("checkpoint", uri=" m://llm.safetensors")
    expect(tab.role("tree")).to_be_visible()
    tab.open()
    tab.role("textbox", "Address").fill(" m://run\t")
    tab.press("Enter")
    expect(tab.role("link", "step-100.pt")).to_be_visible()
    tab.open("diff")
    tab.page.locator("[name=a]").fill(" m://llm.safetensors ")
    tab.page.locator("[name=b]").fill("  m://llm.safetensors ")
    tab.press("Enter")
    expect(tab.page.locator(".callout.good")).to_be_visible()
