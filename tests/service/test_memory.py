"""One setting, `memory`, gives every cache and budget its size."""

import re
from pathlib import Path

import pytest

from ckptlens.fs import BlockCache, InvalidArgument
from ckptlens.fs._internal import keeper
from ckptlens.fs._scheduler import job
from ckptlens.fs._support.keeper import KEPT_BYTES
from ckptlens.service import Settings, _server
from ckptlens.service._support.memory import shares_of
from support.cli import call
from support.service import app_for

MiB = 1 << 20


@pytest.fixture(autouse=True)
def _restore_the_process():
    yield
    job.resize_budget(job.BUDGET_BYTES)
    keeper.resize(KEPT_BYTES)


def sizes(settings):
    return settings.open_checkpoint_bytes, settings.reply_cache_bytes, settings.max_downloads


def test_the_default_gives_what_each_part_has_by_itself():
    shares = shares_of(Settings().memory)
    assert sizes(Settings()) == (128 * MiB, 32 * MiB, 16)
    assert shares.blocks == BlockCache().max_bytes
    assert (shares.in_flight, shares.decoded) == (job.BUDGET_BYTES, KEPT_BYTES)


def test_sizes_follow_memory_unless_they_are_given(monkeypatch):
    assert sizes(Settings(memory="4GiB")) == (512 * MiB, 128 * MiB, 64)
    assert sizes(Settings(memory="64MiB")) == (8 * MiB, 2 * MiB, 1)
    monkeypatch.setenv("CKPTLENS_MEMORY", "2GiB")
    monkeypatch.setenv("CKPTLENS_REPLY_CACHE_BYTES", "0")
    assert sizes(Settings(max_downloads=16)) == (256 * MiB, 0, 16)


def test_a_number_without_its_unit_is_refused():
    with pytest.raises(InvalidArgument, match=r"CKPTLENS_MEMORY.*at least 64MiB"):
        Settings(memory=512)


def test_an_embedded_application_resizes_the_process_only_if_told_to(root):
    app_for({"m": root}, memory="2GiB")
    app_for({"m": root})
    assert (job._process.budget_bytes, keeper.max_bytes) == (128 * MiB, 192 * MiB)


@pytest.mark.parametrize(("table", "blocks"), [("", 128 * MiB), ("max_bytes = 4096", 4096)])
def test_the_flag_sizes_the_block_cache_of_every_worker(root, monkeypatch, table, blocks):
    served = []
    monkeypatch.setattr(_server, "serve", lambda *arguments: served.extend(arguments))
    (config := root / "config.toml").write_text(f'[service]\nmemory = "8GiB"\n[cache]\n{table}')
    call("serve", root, "--port", 0, "--config", config, "--memory", "512MiB")
    _, settings, registry, rebuild = served
    assert settings.memory == 512 * MiB
    assert registry.cache.max_bytes == rebuild().cache.max_bytes == blocks


def test_the_manual_has_the_shares():
    manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \|.*\| (\d+) MiB \|", manual, re.MULTILINE)
    assert {name: int(size) * MiB for name, size in rows} == shares_of(1 << 30)._asdict()
