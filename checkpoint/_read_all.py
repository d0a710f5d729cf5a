"""Reads many variables whole: the large ones side by side, and small neighbours in one request."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..fs import Blob
from ..fs._parallel import LOCAL_WIDTH, REMOTE_WIDTH, parallel_each, parallel_map
from ..fs._remote import BULK_BYTES
from ._engine.source import Array
from ._variable import Variable

_TINY = 64 << 10
_MAX_RUN = 2 << 20
_MAX_GAP = 16 << 10


class _Run(NamedTuple):
    """Variables for one thread to read, and the bytes that hold them all if they are several."""

    variables: list[Variable]
    length: int
    blob: Blob | None = None
    offset: int = 0


def read_together(variables: Sequence[Variable], *, is_local: bool) -> dict[str, Array]:
    values: dict[str, Any] = dict.fromkeys(variable.name for variable in variables)  # In order.

    def read(run: _Run) -> None:
        if run.blob is not None and len(run.variables) > 1:
            run.blob._read_ahead(run.offset, run.length)
        for variable in run.variables:
            values[variable.name] = variable.read()

    if is_local:
        # Reading a tiny variable is all interpreter time, in which threads only hinder each other.
        tiny = [variable for variable in variables if variable.nbytes < _TINY]
        runs = [_Run(tiny, len(tiny) * _TINY)]
        runs += (_Run([each], each.nbytes) for each in variables if each.nbytes >= _TINY)
    else:
        runs = list(_joined(parallel_map(_locate, variables, REMOTE_WIDTH)))
    # Longest first, so that the end of the job is not one thread with one big variable.
    runs.sort(key=lambda run: -run.length)
    parallel_each(read, runs, LOCAL_WIDTH if is_local else REMOTE_WIDTH)
    return values


def _locate(variable: Variable) -> _Run:
    from ._engine.strided import Strided

    if variable.nbytes <= BULK_BYTES and isinstance(source := variable._resolve(), Strided):
        blob, offset, length = source._extent()
        if 0 < length <= BULK_BYTES:
            return _Run([variable], length, blob, offset)
    return _Run([variable], variable.nbytes)


def _joined(singles: list[_Run]) -> Iterator[_Run]:
    run = None
    for single in sorted(singles, key=lambda each: (id(each.blob), each.offset)):
        if run is not None:
            start = single.offset - run.offset
            is_near = start <= run.length + _MAX_GAP and start + single.length <= _MAX_RUN
            if is_near and run.blob is not None and run.blob is single.blob:
                run.variables.extend(single.variables)
                run = run._replace(length=max(run.length, start + single.length))
                continue
            yield run
        run = single
    if run is not None:
        yield run
