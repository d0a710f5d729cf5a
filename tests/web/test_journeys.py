"""The main ways through the page, in both browsers, and however the service is reached."""

import io
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

from ckptlens.checkpoint import fingerprint, open_checkpoint
from ckptlens.fs import Registry
from ckptlens.service import Settings, create_app
from support.archives import files_in, zip_of
from support.browser import expect, tab_on
from support.http_server import serve_folder
from support.hub_server import serve_hub
from support.service import client_for, running, wait_until
from support.storage_servers import nginx

DEMO = Path(__file__).parents[2] / "examples/checkpoints"
TOKEN, PREFIX = "open-sesame", "/tools/lens"
LEAPER = "model.layers.2.mlp.down_proj.weight"
SETTINGS = [
    ("chromium", "remote"),
    ("chromium", "token"),
    ("chromium", "proxy"),
    ("firefox", "remote token proxy"),
]

pytestmark = [
    pytest.mark.full,
    pytest.mark.parametrize(("browser", "setting"), SETTINGS, indirect=True, scope="module"),
]


@pytest.fixture(scope="module")
def setting(request):
    return request.param.split()


@pytest.fixture(scope="module")
def files():
    return files_in(DEMO) | {"base.zip": zip_of(files_in(DEMO / "llama-base"))}


@pytest.fixture(scope="module")
def visit(browser, setting, files, tmp_path_factory):
    """One tab for all the journeys, with the demo as m:// and, on a plain web server, as web://."""
    scratch = tmp_path_factory.mktemp("journeys")
    with ExitStack() as stack:
        registry = Registry()
        registry.mount("web", stack.enter_context(serve_folder(DEMO)).url)
        hub = stack.enter_context(serve_hub(scratch / "hub"))
        commit = hub.commit("org/demo", files)
        if "remote" in setting:
            registry.mount("m", "hf://org/demo", endpoint=hub.url)
        else:
            registry.mount("m", hub.root / commit)
        prefix, token = PREFIX * ("proxy" in setting), TOKEN if "token" in setting else None
        app = create_app(registry, Settings(token=token, root_path=prefix))
        client = stack.enter_context(running(app))
        if prefix:
            behind = str(client.base_url).rstrip("/")
            rule = f"location {prefix}/ {{ proxy_pass {behind}/; proxy_buffering off; }}"
            client = stack.enter_context(client_for(stack.enter_context(nginx(scratch, rule))))
        tab = stack.enter_context(tab_on(browser, client, prefix))
        tab.statuses = {400, 401, 404, 422}
        tab.open()
        if token:
            tab.role("dialog").get_by_label("Token").fill(token)
            tab.press("Enter")
        expect(tab.role("list", "Mounts")).to_be_visible()
        yield tab


def test_from_a_mount_to_a_variable_and_its_download(visit, browser):
    visit.open()
    visit.page.get_by_role("link", name="m://").click()
    visit.role("link", "llama-base").click()
    expect(visit.role("table")).to_contain_text("shard 2 of 3")
    visit.role("link", "Open").click()
    expect(visit.role("main")).to_contain_text("LlamaForCausalLM")
    visit.page.get_by_title("lm_head.weight", exact=True).click()
    expect(visit.figure("Mean")).to_be_visible()
    expect(visit.page.locator(".heatmap")).to_be_visible()

    # Firefox does not announce the saving of a blob, so its folder is watched.
    np.save(wanted := io.BytesIO(), open_checkpoint(DEMO / "llama-base")["lm_head.weight"].read())
    values = wanted.getvalue()[128:]
    earlier = set(browser.downloads.iterdir())
    visit.role("button", "npy").click()
    expect(visit.role("main")).to_contain_text("lm_head.weight.npy")
    wait_until(lambda: any(ends_with(x, values) for x in {*browser.downloads.iterdir()} - earlier))
    visit.page.go_back()
    expect(visit.card("Where the bytes go")).to_be_visible()
    visit.page.go_back()
    expect(visit.role("link", "config.json")).to_be_visible()


def ends_with(download, values):
    with suppress(FileNotFoundError):  # A browser renames a file when it is done with it.
        return download.read_bytes().endswith(values)


def test_ranks_quantised_weights_and_an_adapter_show_as_the_model(visit):
    visit.open("checkpoint", uri="m://llama-nf4")
    visit.role("link", "Show the model view").click()
    expect(visit.card("Summary")).to_contain_text("dequantised 28 weights")
    for opened in {"uri": "m://llama-zero3"}, {"uri": "m://llama-lora", "base": "m://llama-base"}:
        visit.open("checkpoint", **opened, view="model", name=LEAPER)
        expect(visit.role("heading", opened["uri"][4:])).to_be_visible()
        expect(visit.card("Statistics")).to_contain_text("768 values")


def test_a_run_leads_to_the_tensor_that_went_bad(visit):
    visit.open("files", uri="m://llama-run")
    visit.role("link", "Scan as a run").click()
    visit.role("link", "Find where it went bad").click()
    drift = visit.page.get_by_role("group", name="Drift")
    expect(drift.locator(".mark")).to_have_text(
        ["first jump: step 50", "first NaN or Inf: step 70"]
    )
    drift.locator(".dot.warn").click()
    expect(visit.role("heading", LEAPER)).to_be_visible()


def test_a_comparison_leads_to_a_tensor_that_changed(visit):
    visit.open("diff", a="m://llama-base", b="m://llama-lora", view="model")
    header = visit.role("rowheader", "self_attn.q_proj.weight")
    visit.role("row").filter(has=header).locator(".cell").first.click()
    expect(visit.role("heading", "model.layers.0.self_attn.q_proj.weight")).to_be_visible()


def test_verify_audit_and_hash(visit):
    visit.open("checkpoint", uri="m://llama-base")
    for page in "Verify", "Audit":
        visit.role("link", page).click()
        expect(visit.page.locator(f".{page.lower()}-view .callout.good")).to_be_visible()
    visit.role("link", "Hash").click()
    expect(visit.verdict()).to_contain_text(fingerprint(DEMO / "llama-base").digest)


def test_an_archive_a_server_without_listings_and_a_failure(visit):
    visit.open("files", uri="m://")
    visit.role("link", "base.zip").click()
    visit.role("link", "Open").click()
    expect(visit.role("main")).to_contain_text("LlamaForCausalLM")
    visit.open("files", uri="web://llama-nf4")
    expect(visit.figure("Quantisation")).to_be_visible()
    visit.open("checkpoint", uri="m://llama-base/config.json")
    expect(visit.role("alert")).to_contain_text("This does not open as a checkpoint")


def test_the_reference_tries_a_route(visit):
    visit.page.goto(f"{visit.base}docs#mounts")
    route = visit.page.locator("#mounts")
    route.get_by_role("button", name="Send").click()
    expect(route).to_contain_text(f"{visit.base}api/v1/mounts")
    expect(route).to_contain_text('"web://"')
