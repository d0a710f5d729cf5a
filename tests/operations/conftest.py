import threading

import pytest

from support.builders import write_safetensors


@pytest.fixture
def saved(tmp_path):
    """Writes arrays as safetensors under a name, and gives the path."""
    return lambda arrays, name="model.safetensors": write_safetensors(tmp_path / name, arrays)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    left = [thread.name for thread in set(threading.enumerate()) - before]
    assert not [name for name in left if name.startswith(("ckptlens-work", "ckptlens-compute"))]
