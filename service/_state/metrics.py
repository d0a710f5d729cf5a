"""Prometheus metrics. Labels come from fixed sets or from mounts, never from a client."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

import prometheus_client as prometheus
from prometheus_client import multiprocess
from prometheus_client.registry import Collector

from ...fs import Registry
from ...fs._internal import keeper

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""If this names a folder when a worker starts, prometheus_client keeps its values there."""

_ALIVE = "ckptlens_worker_alive"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self, registry: Registry) -> None:
        self._storage = registry
        self._collectors = prometheus.CollectorRegistry()
        self._lock = threading.Lock()  # Guards _copied.
        self._copied: dict[prometheus.Counter, int] = {}

        self._requests = self._counter("requests", "Requests", "method", "route", "status")
        self._seconds = prometheus.Histogram(
            "ckptlens_request_duration_seconds",
            "Time to the last byte of a reply",
            ["route"],
            buckets=_SECONDS,
            registry=self._collectors,
        )
        self._sent = self._counter("sent_bytes", "Bytes of reply bodies", "route")
        self.hits = self._counter("cache_hits", "Lookups that a cache answered", "cache")
        self.misses = self._counter("cache_misses", "Lookups that it did not", "cache")
        self._evictions = self._counter("cache_evictions", "Entries dropped to make room", "cache")
        self._fetched = self._counter("fetched_bytes", "Bytes read from storage", "mount")
        self._fetches = self._counter("storage_requests", "Reads made of storage", "mount")
        self._retries = self._counter("storage_retries", "Reads that were tried again", "mount")
        self._held = self._gauge("cache_bytes", "Memory that a cache holds", "cache")
        self._taken = self._gauge("budget_bytes", "Memory that work under way holds", "budget")
        self.running = self._gauge("running", "Heavy work under way", "kind")
        # In a shared folder, this has one sample for each process, with its pid as a label.
        prometheus.Gauge(_ALIVE, "", registry=None, multiprocess_mode="liveall").set(1)
        self._series = cache(self._find_series)
        self._memory: dict[prometheus.Gauge, Callable[[], int]] = {}
        self.track_memory("blocks", lambda: registry.cache.stats().bytes)

    def track_memory(self, cache: str, measure: Callable[[], int]) -> None:
        self._memory[self._held.labels(cache)] = measure

    def track_budget(self, budget: str, measure: Callable[[], int]) -> None:
        self._memory[self._taken.labels(budget)] = measure

    def record(self, method: str, route: str, status: int, seconds: float, sent: int) -> None:
        requests, durations, nbytes = self._series(method, route, status)
        requests.inc()
        durations.observe(seconds)
        nbytes.inc(sent)

    def copy_storage_counts(self) -> None:
        """Copy into the metrics what the registry has counted since the last call.

        A collector that asked the registry at each scrape would see only the scraped worker's.
        """
        with self._lock:
            for gauge, measure in self._memory.items():
                gauge.set(measure())
            for counter, total in self._storage_counts():
                last = self._copied.get(counter, 0)
                counter.inc(total - last if total >= last else total)
                self._copied[counter] = total

    def exposition(self) -> bytes:
        self.copy_storage_counts()
        folder = os.environ.get(SHARED_FOLDER_VARIABLE)
        if not folder:
            return prometheus.generate_latest(self._collectors)
        collectors = prometheus.CollectorRegistry()
        collectors.register(_AllWorkers(folder))
        return prometheus.generate_latest(collectors)

    def _storage_counts(self) -> Iterator[tuple[prometheus.Counter, int]]:
        blocks = self._storage.cache.stats()
        yield self.hits.labels("blocks"), blocks.hits
        yield self.misses.labels("blocks"), blocks.misses
        yield self._evictions.labels("blocks"), blocks.evictions
        yield self._evictions.labels("decoded"), keeper.evictions
        for mount, traffic in self._storage._traffic().items():
            yield self._fetched.labels(mount), traffic.bytes_fetched
            yield self._fetches.labels(mount), traffic.requests
            yield self._retries.labels(mount), traffic.retries

    def _find_series(
        self, method: str, route: str, status: int
    ) -> tuple[prometheus.Counter, prometheus.Histogram, prometheus.Counter]:
        requests = self._requests.labels(method, route, status)
        return requests, self._seconds.labels(route), self._sent.labels(route)

    def _counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(f"ckptlens_{name}", meaning, labels, registry=self._collectors)

    def _gauge(self, name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(
            f"ckptlens_{name}",
            meaning,
            labels,
            registry=self._collectors,
            multiprocess_mode="livesum",
        )


class _AllWorkers(Collector):
    """Our metrics in a shared folder, which may also hold those of a program that embeds us."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def collect(self) -> Iterable[prometheus.Metric]:
        found = self._read()
        workers = [s.labels["pid"] for each in found if each.name == _ALIVE for s in each.samples]
        if dead := [pid for pid in workers if _has_ended(int(pid))]:
            for pid in dead:
                with suppress(FileNotFoundError):  # Another worker was first.
                    multiprocess.mark_process_dead(pid, self._folder)  # type: ignore[no-untyped-call]
            found = self._read()
        return [each for each in found if each.name.startswith("ckptlens_") and each.name != _ALIVE]

    def _read(self) -> list[prometheus.Metric]:
        reader = multiprocess.MultiProcessCollector(None, self._folder)  # type: ignore[no-untyped-call]
        return list(reader.collect())  # type: ignore[no-untyped-call]


def _has_ended(pid: int) -> bool:
    if os.name == "posix":  # Elsewhere, signal 0 is not a mere question.
        with suppress(PermissionError):
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return True
    return False
