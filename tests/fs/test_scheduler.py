import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from ckptlens.fs._internal import (
    LOCAL_IO,
    REMOTE_IO,
    Cancelled,
    Job,
    add_progress,
    bytes_in_flight,
    cancelled_when,
    computing,
    expect_progress,
    holding,
    parallel_each,
    parallel_map,
    parallel_stream,
    progress_step,
)
from ckptlens.fs._scheduler.io_profile import CORES
from ckptlens.fs._scheduler.job import BUDGET_BYTES


class Gauge:
    """Records what was inside it at the same time. Nobody leaves until `crowd` were seen there."""

    def __init__(self, crowd=1):
        self.inside, self.seen = [], []
        self._crowd, self._have_met = crowd, threading.Event()

    def visit(self, amount=1):
        self.inside.append(amount)
        time.sleep(0.002)
        self.seen.append(company := list(self.inside))
        if len(company) >= self._crowd:
            self._have_met.set()
        assert self._have_met.wait(60)
        self.inside.remove(amount)
        return amount

    def hold(self, nbytes):
        with holding(nbytes):
            self.visit(nbytes)

    @property
    def most(self):
        return max(map(sum, self.seen))


def test_nested_work_keeps_its_order_and_raises_the_earliest_error():
    def row(number):
        return parallel_map(lambda column: 100 // (number * column + 1), range(number))

    with Job(LOCAL_IO, 5):
        assert parallel_map(row, range(30)) == [
            [100 // (n * c + 1) for c in range(n)] for n in range(30)
        ]
        with pytest.raises(ValueError, match="'x'"):
            parallel_map(int, [*"123", "x", *"yz" * 20])


@pytest.mark.parametrize("workers", [1, 3])
def test_nested_loops_together_use_the_workers_and_no_more(workers):
    gauge = Gauge(crowd=workers)
    with Job(REMOTE_IO, workers):
        parallel_each(lambda _: parallel_each(gauge.visit, [1] * 8), range(8))
    assert gauge.most == workers


def test_a_chunk_over_the_budget_runs_alone():
    gauge = Gauge()
    with Job(LOCAL_IO, 8):
        parallel_each(gauge.hold, [2 * BUDGET_BYTES, BUDGET_BYTES // 3, BUDGET_BYTES // 3] * 10)
    assert len(gauge.seen) == 30
    assert all(len(company) == 1 or sum(company) <= BUDGET_BYTES for company in gauge.seen)


def test_jobs_share_one_budget_and_each_may_hold_one_chunk():
    gauge, chunk = Gauge(crowd=4), BUDGET_BYTES // 4

    def run_job():
        with Job(REMOTE_IO):
            parallel_each(gauge.hold, [chunk] * 20)

    jobs = [threading.Thread(target=run_job) for _ in range(3)]
    for step in threading.Thread.start, threading.Thread.join:
        for job in jobs:
            step(job)
    assert len(gauge.seen) == 60
    assert BUDGET_BYTES <= gauge.most <= BUDGET_BYTES + 2 * chunk


def test_a_stream_keeps_its_order_and_runs_no_further_ahead_than_the_budget():
    started, leads, two = [], [], threading.Barrier(2, timeout=60)

    def work(number):
        started.append(number)
        if number < 2:
            two.wait()
        return number

    with Job(REMOTE_IO) as job:
        items = ((number, BUDGET_BYTES // 4) for number in range(20))
        for position, number in enumerate(parallel_stream(job, work, items, ahead=64)):
            assert number == position
            time.sleep(0.002)
            leads.append(len(started) - position)
    assert len(leads) == 20
    assert 1 < max(leads) <= 4


def test_a_step_counts_for_its_own_amount_whatever_is_counted_inside(monkeypatch):
    monkeypatch.setattr("ckptlens.fs._scheduler.job.REPORT_SECONDS", 0)
    reports = []
    with Job(LOCAL_IO, progress=lambda *report: reports.append(report)) as job:
        expect_progress(4)
        with progress_step(2, total=1000):
            expect_progress(1000)
            with progress_step(500, total=10):
                add_progress(5)
                job.check()
                add_progress(500)
                job.check()
        job.check()
    assert reports == [(0.5, 4), (1, 4), (2, 4), (4, 4)]


def test_raising_from_progress_stops_nested_loops_and_leaves_no_thread():
    gauge, before = Gauge(), set(threading.enumerate())

    def progress(done, total):
        if gauge.seen:
            raise TimeoutError

    with pytest.raises(TimeoutError), Job(REMOTE_IO, 4, progress):
        parallel_each(lambda _: parallel_each(gauge.visit, [1] * 1000), range(1000))
    assert 0 < len(gauge.seen) < 10_000
    assert not [x for x in set(threading.enumerate()) - before if x.name == "ckptlens-worker"]


def test_jobs_take_turns_at_the_cores():
    gauge = Gauge()

    def compute(_):
        with computing():
            gauge.visit()

    def run_job(_):
        with Job(REMOTE_IO):
            parallel_each(compute, range(10))

    with ThreadPoolExecutor(CORES + 2) as pool:
        list(pool.map(run_job, range(CORES + 2)))
    assert gauge.most <= CORES


@pytest.mark.parametrize("job", [nullcontext, lambda: Job(REMOTE_IO)])
def test_loops_stop_once_they_are_unwanted_with_or_without_a_job(job):
    gauge = Gauge()
    with pytest.raises(Cancelled), cancelled_when(lambda: len(gauge.seen) > 5), job():
        parallel_each(lambda _: parallel_each(gauge.hold, [1] * 1000), range(1000))
    assert len(gauge.seen) < 200
    assert bytes_in_flight() == 0
    assert parallel_map(abs, [-1, -2]) == [1, 2]


def test_a_loop_does_not_wait_for_the_budget_that_its_owner_holds():
    gauge, deadline = Gauge(), time.monotonic() + 60

    def give_up_in_time(done, total):
        assert time.monotonic() < deadline

    with Job(LOCAL_IO, 2, give_up_in_time), holding(BUDGET_BYTES):
        parallel_each(gauge.hold, [1, 2])
    assert len(gauge.seen) == 2
