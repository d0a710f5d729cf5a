"""PROMETHEUS_MULTIPROC_DIR, and what several workers need of their libraries."""

import inspect
import os
import subprocess
import sys

import pytest

from support.service import metric, serve_command

OTHER = "import prometheus_client as p; p.Counter('theirs', '').inc()"
EMBEDDED = """
from ckptlens.fs import Registry
from ckptlens.service._state.metrics import Metrics

metrics = Metrics(Registry())
metrics.running.labels("jobs").inc()
metrics.record("GET", "/x", 200, 0, 0)
print(metrics.exposition().decode())
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "metrics").mkdir()
    return tmp_path / "metrics"


def python(code, folder):
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)


def test_the_command_neither_reads_nor_writes_an_inherited_folder(root, folder):
    python(OTHER, folder)
    before = list(folder.iterdir())
    environment = os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(folder)}
    with serve_command(root, env=environment) as server:
        assert "theirs" not in server.client.get("/metrics").text
        assert metric(server.client, "requests_total") > 0
    assert list(folder.iterdir()) == before


def test_embedded_processes_share_our_metrics_only_and_drop_the_gauges_of_the_dead(folder):
    python(OTHER, folder)
    python(EMBEDDED, folder)
    shown = python(EMBEDDED, folder)
    assert 'ckptlens_requests_total{method="GET",route="/x",status="200"} 2.0' in shown
    assert 'ckptlens_running{kind="jobs"} 1.0' in shown
    assert "theirs" not in shown
    assert "pid" not in shown


def test_uvicorn_s_supervisor_is_where_and_what_we_expect():
    from uvicorn.supervisors import Multiprocess

    assert list(inspect.signature(Multiprocess).parameters) == ["config", "sockets"]
