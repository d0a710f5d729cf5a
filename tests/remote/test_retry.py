import random

import pytest

from ckptlens.fs import NotFound, StorageError
from ckptlens.fs._support.retry import RetryPolicy
from support.http_server import status


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, which are recorded and not made."""
    pauses = []
    monkeypatch.setattr(
        "ckptlens.fs._support.retry.time", type("Time", (), {"sleep": pauses.append})
    )
    return pauses


def test_waits_double_up_to_a_cap_with_jitter_and_then_end(server, connect, open_model, pauses):
    server.fault, seeded = status(503), random.getstate()
    with pytest.raises(StorageError, match=r"HTTP 503.*after 9 attempts") as caught:
        open_model(connect(**RetryPolicy()._asdict()))
    ceilings = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 1.6, 1.6]
    shares = [pause / ceiling for pause, ceiling in zip(pauses, ceilings, strict=True)]
    assert all(0.5 <= share <= 1 for share in shares)
    assert len(set(shares)) > 1
    assert type(caught.value) is StorageError
    assert random.getstate() == seeded


@pytest.mark.parametrize(
    ("retry_after", "pause"),
    [("7", 7), ("Thu, 01 Jan 2026 00:00:09 GMT", 9), ("soon", 0), ("-3", 0), ("\xb2", 0)],
)
def test_retry_after_is_obeyed(server, open_model, pauses, retry_after, pause):
    server.inject(
        status(429, {"Retry-After": retry_after, "Date": "Thu, 01 Jan 2026 00:00:00 GMT"})
    )
    open_model()
    assert pauses == [pause]


@pytest.mark.parametrize("retry_after", ["3600", "9" * 400])
def test_a_wait_past_the_budget_is_an_error_at_once(server, open_model, pauses, retry_after):
    server.fault = status(503, {"Retry-After": retry_after})
    with pytest.raises(StorageError, match="max_retry_wait = 60"):
        open_model()
    assert pauses == []


def test_retries_can_be_turned_off(server, connect, open_model):
    server.inject(status(503))
    with pytest.raises(StorageError, match="503"):
        open_model(connect(retries=0))


def test_a_clear_answer_is_not_retried(server, open_model):
    with pytest.raises(NotFound):
        open_model(name="absent")
    assert server.request_count == 1
