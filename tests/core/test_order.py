import re

from hypothesis import given
from hypothesis import strategies as st

from ckptlens.checkpoint._support import order

pieces = st.sampled_from([*"0019a./:~é\0\udc80😀", "10", "00", "9" * 30, "1" + "0" * 30])
names = st.lists(pieces, max_size=5).map("".join)


def key(name):
    """A number stands where the digits do among characters, and compares by its value."""
    tokens = re.findall(r"[0-9]+|.", name, re.DOTALL)
    return [("0", int(token)) if token[0] in "0123456789" else (token, 0) for token in tokens]


@given(st.lists(names), st.booleans())
def test_names_are_sorted_with_their_numbers_as_numbers(monkeypatch, names, is_sorted):
    monkeypatch.setattr(order, "_BATCH", 3)
    wanted = sorted(names, key=key)
    assert order.natural_sorted(wanted if is_sorted else names) == wanted
