import os
import random

import pytest

from ckptlens.fs._backends.http.backend import HttpBackend
from ckptlens.fs._cache.block_cache import BlockCache
from support.http_server import serve_folder


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith(("HF_", "HUGGING_")):
            monkeypatch.delenv(name)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def data():
    return random.Random(0).randbytes(1_500_000)


@pytest.fixture
def root(tmp_path, data):
    """A folder that holds `data` as model.bin, written long ago."""
    root = tmp_path / "served"
    root.mkdir()
    (root / "model.bin").write_bytes(data)
    os.utime(root / "model.bin", (1e9, 1e9))
    return root


@pytest.fixture
def server(root):
    with serve_folder(root) as server:
        yield server


@pytest.fixture
def connect():
    """Makes HTTP backends that retry without waiting."""
    made = []

    def connect(cache=None, **options):
        made.append(
            HttpBackend.from_options(cache or BlockCache(), **{"retry_delay": 0, **options})
        )
        return made[-1]

    yield connect
    for backend in made:
        backend.flush()


@pytest.fixture
def backend(connect):
    return connect()


@pytest.fixture
def open_model(server, backend):
    def open_model(through=backend, name="model.bin"):
        return through.open(f"{server.url}/{name}", f"models://{name}")

    return open_model
