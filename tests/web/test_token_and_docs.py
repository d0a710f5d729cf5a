"""The token prompt, and the API reference."""

import numpy as np
import pytest

from support.browser import expect, tab_on
from support.service import app_for, running

pytestmark = pytest.mark.full

TOKEN = "open-sesame"


@pytest.fixture
def guarded(browser, folder):
    app = app_for({"m": folder}, token=TOKEN, admin_token="the-admin")
    with running(app) as client, tab_on(browser, client) as tab:
        tab.statuses = {401}
        yield tab
        assert not any(TOKEN in url for url in [*tab.requests, tab.page.url])


def give(tab, token):
    expect(tab.role("dialog").get_by_label("Token")).to_be_focused()
    tab.page.keyboard.type(f"{token}\n")


def try_route(tab, route, **fields):
    operation = tab.page.locator(f"#{route}")
    operation.locator("> summary").click()
    for name, value in fields.items():
        operation.locator(f"[name={name}]").fill(value)
    operation.get_by_role("button", name="Send").click()
    return operation


def test_the_token_is_asked_for_once_and_downloads_carry_it(guarded, folder):
    guarded.open("checkpoint", uri="m://counted.npz", name="cube")
    give(guarded, "wrong")
    expect(guarded.role("dialog")).to_contain_text("not accepted")
    give(guarded, TOKEN)
    expect(guarded.role("heading", "cube")).to_be_visible()
    guarded.page.reload()
    saved = np.load(guarded.download("npy").path())
    assert np.array_equal(saved, np.load(folder / "counted.npz")["cube"])
    guarded.role("button", "Forget token").click()
    expect(guarded.role("dialog")).to_be_visible()


def test_dismissing_the_prompt_leaves_a_way_back(guarded):
    guarded.open()
    expect(guarded.role("dialog")).to_be_visible()
    guarded.press("Escape")
    guarded.role("button", "Try again").click()
    give(guarded, TOKEN)
    expect(guarded.role("list", "Mounts")).to_contain_text("m://")


def test_the_reference_has_every_route_and_tries_them(tab, client, folder):
    tab.statuses = {404}
    np.save(folder / "long.npy", np.array([2**63 - 1]))
    tab.page.goto(f"{tab.base}docs")
    paths = client.get("/openapi.json").json()["paths"]
    listed = tab.page.locator(".operation > summary > code")
    routes = sorted(path for path, methods in paths.items() for _ in methods)
    expect(listed).to_have_count(len(routes))
    assert sorted(listed.all_inner_texts()) == routes
    tensor = try_route(tab, "tensor", uri="m://long.npy", name="tensor")
    expect(tensor).to_contain_text(str(2**63 - 1))
    stats = try_route(tab, "stats", uri="m://diverged/step-100.safetensors", name="bias\nweight")
    expect(stats.locator(".parameter").first).to_contain_text("uri")
    expect(stats).to_contain_text("name=bias&name=weight")
    expect(stats).to_contain_text('"l2": 4')
    expect(try_route(tab, "variable", uri="m://long.npy", name="x")).to_contain_text(
        "unknown_variable"
    )


def test_the_reference_sends_the_token_or_the_admin_token_and_shows_neither(guarded):
    guarded.page.goto(f"{guarded.base}docs")
    body = '{"target": "m://diverged"}'
    added = try_route(guarded, "mount", scheme="run", body=body, admin=" the-admin ")
    expect(added.get_by_role("status")).to_contain_text("201")
    mounts = try_route(guarded, "mounts")
    give(guarded, TOKEN)
    expect(mounts).to_contain_text('"run://"')
    expect(mounts).to_contain_text("Bearer $CKPTLENS_TOKEN")
    expect(guarded.role("main")).not_to_contain_text(TOKEN)


@pytest.mark.parametrize("wrong", ["wrong", TOKEN])
def test_a_wrong_admin_token_is_refused_once_and_the_saved_token_stays(guarded, wrong):
    guarded.statuses.add(403)
    guarded.page.goto(f"{guarded.base}docs")
    mounts = try_route(guarded, "mounts")
    give(guarded, TOKEN)
    expect(mounts).to_contain_text('"m://"')
    removal = try_route(guarded, "unmount", scheme="m", admin=wrong)
    expect(removal.get_by_role("alert")).to_contain_text("admin token was not accepted")
    expect(guarded.role("dialog")).to_have_count(0)
    assert sum("mounts/m" in url for url in guarded.requests) == 1
    assert guarded.page.evaluate("Object.values(sessionStorage)") == [TOKEN]
