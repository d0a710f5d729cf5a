"""The promises that every source keeps. A test class inherits them and supplies `build`."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ckptlens.checkpoint import DType, Variable
from ckptlens.checkpoint._engine.indexing import select
from ckptlens.checkpoint._operations.execution import in_order as ordering
from ckptlens.checkpoint._operations.execution import restaging
from ckptlens.checkpoint.plugin import Decoded, Strided
from ckptlens.fs._internal import BytesBlob

INT32 = DType.named("int32")
shapes = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)


def counting(shape, dtype="int32"):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def variable_of(source):
    return Variable("v", source.shape, source.dtype, source)


def in_order(draw, variable, ranges=None):
    """The bytes that `convert`, `hash` and a download see, with sizes that small arrays pass."""
    crossed = draw(st.sampled_from([16, 64, 1000]))
    with (
        patch.object(ordering, "CROSSED_BYTES", crossed),
        patch.object(restaging, "CROSSED_BYTES", crossed),
    ):
        runs = ordering.runs_of(
            variable, draw(st.integers(1, 50)), ranges, draw(st.sampled_from([0, 9999]))
        )
        return b"".join(run.read().tobytes() for run in runs)


class Storage:
    """Stores values, and counts the bytes that are then fetched or decoded."""

    def __init__(self):
        self.reads = []

    def blob(self, data):
        reads = self.reads

        class Counting(BytesBlob):
            def _read_into(self, offset, view):
                reads.append(len(view))
                super()._read_into(offset, view)

        return Counting(data, "blob")

    def row_major(self, values):
        return Strided(self.blob(values.tobytes()), 0, values.shape, INT32)

    def column_major(self, values):
        strides = np.empty(values.shape, "i4", order="F").strides
        return Strided(self.blob(values.tobytes("F")), 0, values.shape, INT32, strides=strides)

    def compressed(self, values):
        def load():
            self.reads.append(values.nbytes)
            return values

        return Decoded(values.shape, INT32, load, "chunk")

    def cost_of(self, reading):
        self.reads.clear()
        reading()
        return sum(self.reads)


class SourceContract:
    passes = 1
    """How many times over one pass may read the stored bytes, where its boxes cannot fit them."""

    def build(self, draw, storage):
        """Returns a source made from `storage`, and the values that it should have."""
        raise NotImplementedError

    def __init_subclass__(cls):
        # Hypothesis wants a function of its own for each class.
        for name in [name for name in dir(SourceContract) if name.startswith("promise_")]:
            test = given(data=st.data())(_as_method(getattr(SourceContract, name)))
            setattr(cls, name.replace("promise_", "test_"), test)
        if cls.passes is None:
            del cls.test_one_pass_costs_about_what_reading_it_whole_does

    def promise_any_index_gives_what_numpy_gives(self, data):
        source, reference = self.build(data.draw, Storage())
        variable = variable_of(source)
        index = data.draw(npst.basic_indices(reference.shape, allow_newaxis=True))
        got, want = variable[index], reference[index]
        assert (type(got), got.shape, got.tobytes()) == (type(want), want.shape, want.tobytes())
        ranges = select(index, variable.shape, "v").ranges
        assert in_order(data.draw, variable, ranges) == want.tobytes()

    def promise_chunks_cover_the_values_once(self, data):
        source, reference = self.build(data.draw, Storage())
        variable, max_bytes = variable_of(source), data.draw(st.integers(1, 200))
        parts = [variable[chunk].tobytes() for chunk in variable.iter_chunks(max_bytes)]
        assert b"".join(parts) == in_order(data.draw, variable) == reference.tobytes()
        visits = np.zeros(reference.shape, int)
        for chunk in variable.iter_chunks(max_bytes, ordered=False):
            visits[chunk] += 1
        assert (visits == 1).all()

    def promise_one_pass_costs_about_what_reading_it_whole_does(self, data):
        source, _ = self.build(data.draw, storage := Storage())
        variable = variable_of(source)
        whole = storage.cost_of(variable.read)
        chunks = variable.iter_chunks(data.draw(st.integers(1, 200)), ordered=False)
        assert storage.cost_of(lambda: [variable[chunk] for chunk in chunks]) <= self.passes * whole
        assert storage.cost_of(lambda: in_order(data.draw, variable)) <= self.passes * whole


def _as_method(promise):
    return lambda self, data: promise(self, data)
