"""Whatever two layouts meet, every element is seen once, beside the right one."""

from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ckptlens.checkpoint._engine import tiled
from ckptlens.checkpoint._engine.indexing import select
from ckptlens.checkpoint._engine.source import layout_of
from ckptlens.checkpoint._engine.wrappers import Wrapper
from ckptlens.checkpoint._operations.diff import pairs
from ckptlens.checkpoint._operations.execution import restaging
from ckptlens.checkpoint.plugin import Strided, Tile, Tiled
from support.source_contract import INT32, Storage, counting, in_order, variable_of

shapes = npst.array_shapes(min_dims=1, max_dims=3, max_side=9)


class Stream(Wrapper):
    in_turn = True


def in_pieces(draw, storage, values):
    """An uneven grid of pieces, all stored in one way."""
    cuts = [draw(st.sets(st.integers(0, size), max_size=3)) | {0, size} for size in values.shape]
    store = getattr(storage, draw(st.sampled_from(["row_major", "column_major", "compressed"])))
    wrap = draw(st.sampled_from([Wrapper, Stream]))
    tiles = []
    for box in product(*(pairwise(sorted(each)) for each in cuts)):
        part = values[tuple(slice(*x) for x in box)]
        tiles.append(Tile(tuple(x for x, _ in box), part.shape, wrap(store(part))))
    return variable_of(Tiled(values.shape, INT32, tiles, "v", is_local=draw(st.booleans())))


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(tiled, "_MAX_STREAM_BYTES", 40)
    monkeypatch.setattr(pairs, "CHUNK_BYTES", 32)
    for module in pairs, restaging:
        monkeypatch.setattr(module, "CROSSED_BYTES", 128)


@given(st.data())
def test_any_slice_of_any_grid_comes_out_in_order(data):
    values = counting(data.draw(shapes))
    variable = in_pieces(data.draw, Storage(), values)
    index = tuple(data.draw(st.one_of(st.just(slice(None)), st.slices(n))) for n in values.shape)
    ranges = select(index, values.shape, "v").ranges
    assert in_order(data.draw, variable, ranges) == values[index].tobytes()


@given(st.data())
def test_two_grids_are_paired_element_by_element(data):
    values = counting(data.draw(shapes))
    order = data.draw(st.permutations(range(values.ndim)))
    a, b = (in_pieces(data.draw, Storage(), x) for x in (values, values.transpose(order)))
    axes = tuple(np.argsort(order).tolist())
    parts = pairs.map_side_by_side(lambda sides: [x.ravel() for x in sides], a, b, axes)
    left, right = map(np.concatenate, zip(*parts, strict=True))
    assert np.array_equal(left, right)
    assert np.array_equal(np.sort(left), values.ravel())


def test_a_seam_never_cuts_a_tile():
    boxes = ((0, 0), (2, 3)), ((2, 0), (2, 3)), ((0, 3), (4, 1))
    blob = Storage().blob(bytes(24))
    tiles = [Tile(at, shape, Strided(blob, 0, shape, INT32)) for at, shape in boxes]
    assert layout_of(Tiled((4, 4), INT32, tiles, "v", is_local=True)).seams == ([], [3])
