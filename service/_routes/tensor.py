"""The route for a variable's values: JSON up to a limit, or binary, a chunk at a time."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from starlette.types import Scope

from ...checkpoint import Incomplete, Variable
from ...checkpoint._documents.listing import Tensor, tensor_document, with_notes
from ...checkpoint._engine.indexing import Index, parse_slice, select
from ...checkpoint._operations.convert.encoding import encode_tensor
from ...checkpoint._support.notes import is_complete
from ...fs import limits
from .._state.open_checkpoints import OpenCheckpoint
from .._state.service import InjectedService, Service, mount_of
from .._support.problems import Problem
from .._support.replies import REVALIDATE, Reply, encode_json, header, preferred
from .._support.schema import model_of
from .json_values import gzipped, json_count, with_values
from .notes import RequestNotes, Strict
from .parameters import API, UNCHANGED, Name, Slice, Wanted
from .streams import Download

router = APIRouter(prefix=API, tags=["Values"])

BinaryFormat = Literal["npy", "safetensors", "raw"]
TensorFormat = Literal["json", BinaryFormat]

_MEDIA_TYPES: dict[TensorFormat, str] = {
    "json": "application/json",
    "npy": "application/x-npy",
    "safetensors": "application/x-safetensors",
    "raw": "application/octet-stream",
}
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_LIGHT_BYTES = 1 << 20
_LIGHT_JSON_VALUES = 100_000
_TEXT_BYTES_PER_VALUE = 16
_OBJECT_BYTES = 64
_ENCODING_BYTES = 512 << 10  # A piece of text, and the state of gzip.
_MAX_HEADER_NOTE = 500
_MAX_HEADER_BYTES = 3000


@router.get(
    "/tensor",
    response_model=model_of(Tensor),
    responses={
        **UNCHANGED,
        200: {"content": {kind: _BINARY for name, kind in _MEDIA_TYPES.items() if name != "json"}},
    },
)
async def tensor(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    strict: Strict,
    wanted: Wanted,
    name: Name,
    slice: Slice = "",
    format: Annotated[TensorFormat | None, Query(description="Default: by `Accept`.")] = None,
) -> Response:
    """The values of a variable, or of a slice of it.

    A few rows fetch about their own bytes, and a few columns usually the whole tensor.

    `raw` is the bare elements, little-endian in C order, described by `X-Tensor-Shape` and
    `X-Tensor-Dtype`. A binary reply has any notes in `X-Notes`, as a JSON list.
    """
    index = parse_slice(slice)
    chosen = format or _accepted_format(header(request.scope, b"accept"))

    async def respond(opened: OpenCheckpoint, tag: str) -> Response:
        checkpoint = opened.checkpoint
        # Looking for near names among a million is no work for the event loop.
        variable = checkpoint.get(name) or await service.pool(opened.request).run(
            lambda: checkpoint[name]
        )
        all_notes = [*checkpoint._notes_and_problems, *notes]
        if strict and not is_complete(all_notes):
            raise Incomplete(all_notes)
        service.checkpoints.will_read(opened, [variable])
        if chosen == "json":
            return await _as_json(request.scope, service, opened, variable, index, tag, notes)
        reply = await _as_binary(service, opened, variable, index, tag, chosen)
        if all_notes:
            reply.headers["x-notes"] = _notes_header(all_notes)
        return reply

    return await service.answer(request.scope, wanted, respond)


def _accepted_format(accept: str) -> TensorFormat:
    formats = {kind: name for name, kind in _MEDIA_TYPES.items()}
    if kind := preferred(accept or "*/*", list(formats)):
        return formats[kind]
    raise Problem(406, "not_acceptable", f"Values can be sent as {', '.join(formats)}.")


async def _as_json(
    scope: Scope,
    service: Service,
    opened: OpenCheckpoint,
    variable: Variable,
    index: Index,
    tag: str,
    notes: list[str],
) -> Response:
    shape = select(index, variable.shape, variable._what).shape
    count = json_count(shape)
    if variable.dtype.kind == "string" and variable.size:
        count = max(count, variable.nbytes * count // variable.size // _TEXT_BYTES_PER_VALUE)
    if count > limits.json_values:
        error = limits.exceeded("json_values", f"{variable._what} would be {count:,} JSON values")
        advice = "Or ask for a part with slice=, or for all of it with format=npy."
        raise Problem(413, error.code, f"{error} {advice}")

    # Inline, so that a browser still shows it.
    disposition = f"inline; {_file_name(variable.name, 'json')}"
    pool = service.pool(opened.request)

    def reply() -> Reply:
        document = tensor_document(opened.checkpoint, variable, variable[index])
        return Reply(encode_json(with_notes(document, notes)), tag, disposition=disposition)

    if count <= _LIGHT_JSON_VALUES:
        return await pool.run(reply)

    def read() -> Iterator[bytes]:
        values = variable[index]
        document = tensor_document(opened.checkpoint, variable, np.zeros(0))
        document["shape"] = values.shape
        return with_values(with_notes(document, notes), values, variable.dtype.kind)

    headers = {
        "content-type": _MEDIA_TYPES["json"],
        "content-disposition": disposition,
        "etag": tag,
        "cache-control": REVALIDATE,
        "vary": "Accept, Accept-Encoding",
    }
    dtype = variable.dtype.numpy
    nbytes = count * _OBJECT_BYTES if dtype.hasobject else prod(shape) * dtype.itemsize
    with ExitStack() as held:
        held.enter_context(service.sending.holding(held, nbytes + _ENCODING_BYTES))
        # All values are read before the status is settled. Only their text waits for the client.
        pieces = await service.jobs.run(mount_of(opened.request), read)
        if preferred(header(scope, b"accept-encoding"), ["gzip"]):
            pieces, headers["content-encoding"] = gzipped(pieces), "gzip"
        return Download([b""], pieces, headers, pool, held.pop_all())


async def _as_binary(
    service: Service,
    opened: OpenCheckpoint,
    variable: Variable,
    index: Index,
    tag: str,
    format: BinaryFormat,
) -> Response:
    pool = service.pool(opened.request)
    shape = select(index, variable.shape, variable._what).shape
    nbytes, pieces = await pool.run(lambda: encode_tensor(variable, index, format))
    headers = {
        "content-type": _MEDIA_TYPES[format],
        "content-length": str(nbytes),
        "content-disposition": f"attachment; {_file_name(variable.name, format)}",
        "x-tensor-shape": ",".join(map(str, shape)),
        "x-tensor-dtype": variable.dtype.numpy.name,
        "etag": tag,
        "cache-control": REVALIDATE,
        "vary": "Accept",
    }
    if nbytes <= _LIGHT_BYTES:
        return Response(await pool.run(lambda: b"".join(pieces)), headers=headers)
    with ExitStack() as held:
        held.enter_context(service.downloads.slot(mount_of(opened.request)))
        # The file's header and the first values are read before the status is settled.
        first = await pool.run_reads(lambda: [next(pieces), next(pieces, b"")])
        held.callback(lambda: opened)  # The checkpoint stays open while something refers to it.
        return Download(first, pieces, headers, pool, held.pop_all())


def _notes_header(notes: list[str]) -> str:
    """Spell notes as JSON in printable ASCII, within the size that proxies allow a header."""
    shown = [note[:_MAX_HEADER_NOTE] for note in notes]
    while len(text := json.dumps(shown).replace("\x7f", "\\u007f")) > _MAX_HEADER_BYTES:
        shown = shown[:-1] or [notes[0][: _MAX_HEADER_BYTES // 16]]
    return text


def _file_name(name: str, format: TensorFormat) -> str:
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:150].strip(".") or "tensor"
    return f'filename="{plain}.{"bin" if format == "raw" else format}"'
