import threading
import time
import weakref

import numpy as np
import pytest

from ckptlens.fs._internal import OnePass, Shelf, keeper, parallel_map

MIB = 1 << 20


@pytest.fixture(autouse=True)
def room_for_three():
    before = keeper.max_bytes
    Shelf().put("evicts what other tests left", b"", 2 * before)
    keeper.resize(3 * MIB + MIB // 2)
    yield
    keeper.resize(before)


def test_the_least_recently_used_goes_first_whichever_shelf_it_is_on():
    one, other = Shelf(), Shelf()
    one.put("a", 1, MIB)
    other.put("a", 2, MIB)
    one.put("b", 3, MIB)
    assert one.get("a") == 1
    one.put("c", 4, MIB)
    assert (one.in_stock(), other.in_stock()) == (["a", "b", "c"], [])
    assert 3 * MIB <= keeper.nbytes <= keeper.max_bytes


def test_a_pass_drops_what_it_has_left_behind_unless_another_uses_it():
    shelf, one_pass = Shelf(), OnePass()
    with one_pass.step():
        for key in "left behind", "used again", "used by another":
            shelf.put(key, 1, 1)
    shelf.get("used by another")
    with one_pass.step():
        shelf.get("used again")
    assert shelf.in_stock() == ["used again", "used by another"]


def test_values_and_their_weight_go_with_the_shelf():
    shelf, value = Shelf(), np.zeros(1)
    shelf.put("a", value, MIB)
    alive = weakref.ref(value)
    del shelf, value
    assert alive() is None
    assert keeper.nbytes == 0


def test_taking_replacing_clearing_and_resizing_keep_the_weight_true():
    shelf = Shelf()
    for key in "abca":
        shelf.put(key, key, MIB)
    assert (shelf.take("b"), shelf.take("b")) == ("b", None)
    assert keeper.nbytes // MIB == 2
    keeper.resize(0)
    assert shelf.in_stock() == [
        "a"
    ]  # The newest stays, or reading in order would start over each time.
    shelf.clear()
    assert keeper.nbytes == 0


def test_a_finalizer_may_clear_a_shelf_in_the_middle_of_a_change():
    closed, other, evicted = Shelf(), Shelf(), np.zeros(1)
    other.put("a", evicted, MIB)
    closed.put("a", 1, MIB)
    weakref.finalize(evicted, closed.clear)
    del evicted
    other.put("b", 2, 2 * MIB)
    assert (closed.in_stock(), other.in_stock(), keeper.nbytes // MIB) == ([], ["b"], 2)

    other.clear()
    other.put("c", 3, MIB)
    assert (other.in_stock(), keeper.nbytes // MIB) == (["c"], 1)


def test_threads_share_one_load_and_an_error_is_not_kept():
    shelf, loads = Shelf(), []

    def load():
        loads.append(threading.get_ident())
        time.sleep(0.05)
        return b"value"

    with pytest.raises(ZeroDivisionError):
        shelf.get_or_load("a", lambda: 1 / 0, len)
    assert parallel_map(lambda _: shelf.get_or_load("a", load, len), range(8)) == [b"value"] * 8
    assert len(loads) == 1
