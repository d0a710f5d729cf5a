import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ckptlens.fs._support.expiring_lru import ExpiringLRU


def test_an_entry_lives_through_exactly_its_age_and_a_lookup_does_not_renew_it(clock):
    cache = ExpiringLRU(5, clock=clock)
    cache.put("a", 1)
    clock.now = 5
    assert cache.get("a") == 1
    clock.now = 5.01
    assert (len(cache), cache.get("a")) == (0, None)


def test_inserting_again_replaces_and_restarts_the_age(clock):
    cache = ExpiringLRU(5, clock=clock)
    cache.put("a", 1)
    clock.now = 4
    cache.put("a", 2)
    clock.now = 9
    assert cache.get("a") == 2


def test_an_age_limit_of_zero_stores_nothing(clock):
    cache = ExpiringLRU(0, clock=clock)
    cache.put("a", 1)
    assert cache.get_or_compute("a", lambda: 2) == 2
    assert cache.get("a") is None


@pytest.mark.parametrize("bound", [{"max_entries": 2}, {"weigh": len, "max_weight": 8}])
def test_the_least_recently_used_goes_first(bound):
    cache = ExpiringLRU(None, **bound)
    for key in "abb":
        cache.put(key, key * 3)
    cache.get("a")
    cache.put("c", "ccc")
    assert [cache.get(key) for key in "abc"] == ["aaa", None, "ccc"]


def test_delete_says_whether_the_key_was_there_and_clear_empties():
    cache = ExpiringLRU(None)
    for key in range(1000):
        cache.put(key, None)
    assert (cache.delete(1), cache.delete(1), len(cache)) == (True, False, 999)
    cache.clear()
    assert len(cache) == 0


def test_threads_share_one_computation_and_other_keys_do_not_wait_for_it():
    cache, release, calls = ExpiringLRU(None), threading.Event(), []

    def compute():
        calls.append(1)
        release.wait()

    with ThreadPoolExecutor(32) as pool:
        results = [pool.submit(cache.get_or_compute, "slow", compute) for _ in range(32)]
        while not calls:
            time.sleep(0.001)
        assert cache.get_or_compute("quick", lambda: 7) == 7
        release.set()
    assert [result.result() for result in results] == [None] * 32
    assert calls == [1]


def test_an_error_is_not_stored():
    cache = ExpiringLRU(None)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("a", lambda: 1 / 0)
    assert cache.get_or_compute("a", lambda: 1) == 1


@pytest.mark.parametrize("invalidate", [lambda c: c.delete("a"), lambda c: c.clear()])
def test_a_value_that_was_invalidated_while_being_computed_is_not_stored(invalidate):
    cache = ExpiringLRU(None)
    assert cache.get_or_compute("a", lambda: invalidate(cache) or "old") == "old"
    assert cache.get("a") is None
