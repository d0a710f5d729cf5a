import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.browser import launched, tab_on
from support.builders import transformer_shapes, write_safetensors
from support.service import app_for, running

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def browser(request):
    """The one that `TEST_BROWSER` names, unless the test is parametrised with another."""
    name = getattr(request, "param", os.environ.get("TEST_BROWSER", "chromium"))
    with launched(name) as browser:
        yield browser


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What is mounted as m://. Tests add files of their own."""
    root = tmp_path_factory.mktemp("mount")
    shutil.copytree(TESTS.parent / "examples/checkpoints", root, dirs_exist_ok=True)
    write_safetensors(root / "llm.safetensors", transformer_shapes(3, 16, 64, 100), {"by": "tests"})
    for step in 100, 200, 300, 1000:
        weight = np.full((4, 4), step / 100, np.float32)
        if step >= 300:
            weight[1, 2], weight[3, 0] = np.nan, -np.inf
        arrays = {"weight": weight, "bias": np.ones(4, np.float32)}
        write_safetensors(root / f"diverged/step-{step}.safetensors", arrays)
    # Each value spells its own index.
    grid = np.add.outer(10_000 * np.arange(500), np.arange(900)).astype(np.int32)
    cube = np.arange(2 * 30 * 3 * 20, dtype=np.int16).reshape(2, 30, 3, 20)
    np.savez(root / "counted.npz", grid=grid, cube=cube, line=np.arange(50_000))
    return root


@pytest.fixture(scope="module")
def client(folder):
    with running(app_for({"m": folder, "fixtures": TESTS / "fixtures"})) as client:
        yield client


@pytest.fixture
def tab(browser, client):
    with tab_on(browser, client) as tab:
        yield tab
