from contextlib import ExitStack

import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.service._state.threads import MountPool
from support.builders import write_safetensors
from support.service import app_for, running


@pytest.fixture
def arrays():
    return {
        "layer2.weight": np.arange(12, dtype=np.float32).reshape(3, 4),
        "layer10.weight": np.linspace(-1, 1, 600).reshape(20, 30),
        "half": np.array([1.5, -2], ml_dtypes.bfloat16),
        "odd": np.array([np.nan, np.inf, -np.inf, 0], np.float32),
        "step": np.array(2**60 + 1),
    }


@pytest.fixture
def root(tmp_path, arrays):
    """The folder behind m://. Its name must never be told."""
    folder = tmp_path / "behind-the-mount"
    write_safetensors(folder / "model.safetensors", arrays, {"author": "me"})
    return folder


@pytest.fixture
def client(root):
    """In process, with no lifespan events, and a new event loop for every request."""
    return TestClient(app_for({"m": root}))


@pytest.fixture
def patient_with_storage(monkeypatch):
    """A short `timeout_seconds` then holds only for clients, and a slow machine causes no 504."""
    monkeypatch.setattr(
        "ckptlens.service._state.service.MountPool",
        lambda name, threads, _: MountPool(name, threads, 60),
    )


@pytest.fixture
def live():
    """`live(mounts, **settings)` is a client of a real server."""
    with ExitStack() as stack:
        yield lambda mounts, **settings: stack.enter_context(running(app_for(mounts, **settings)))
