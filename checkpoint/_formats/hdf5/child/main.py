"""Answers the parent's requests, one at a time, until it hangs up or leaves us idle."""

import codecs
import gc
import os
import sys
from contextlib import suppress
from typing import Any

from .confinement import Confinement, NoConfinement
from .refusal import explain
from .stream import Stream
from .wire import BUFFER_BYTES, Hangup, Wire


def main(idle_seconds: float) -> None:
    wire = Wire(os.fdopen(0, "rb", BUFFER_BYTES), os.fdopen(os.dup(1), "wb", BUFFER_BYTES))
    confinement: Any = NoConfinement() if sys.platform == "win32" else Confinement()
    for descriptor in 1, 2:  # A stray print must not garble a reply, or fill a pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    # An orderly exit would close the pipes first, and the parent would never see this status.
    sys.excepthook = lambda *_: os._exit(1)
    with suppress(Hangup):
        try:
            _import_h5py()
        except Exception as error:
            _next_request(wire)
            detail = f"needs h5py, which cannot be imported ({type(error).__name__}: {error})"
            wire.send_message({"refused": ("unsupported", detail)})
        else:
            _serve(wire, confinement, idle_seconds)
    os._exit(0)  # HDF5's own shutdown would read from the files that are still open.


def _import_h5py() -> None:
    gc.disable()  # Importing makes no garbage, and looking for some takes a tenth of the time.
    try:
        import h5py
    except ModuleNotFoundError:
        import site

        site.main()  # Skipped at start-up for speed, but an editable install needs its hooks.
        import h5py  # noqa: F401
    gc.freeze()
    gc.enable()


def _next_request(wire: Wire) -> tuple[Any, bytes]:
    return wire.receive_message(*wire.receive_header()[1:])


def _serve(wire: Wire, confinement: Confinement, idle_seconds: float) -> None:
    from . import tree, values

    jobs: dict[str, Any] = {
        "list": tree.list_datasets,
        "attributes": tree.read_attributes,
        "layout": values.describe_layout,
        "chunks": values.locate_chunks,
        "read": values.read_region,
    }
    codecs.lookup("ascii")  # h5py would import it on meeting the first string.
    confinement.forbid_opening_files()
    # The last file stays open, since its next request is likely to come here too.
    file = stream = token = None
    while not confinement.is_bloated():
        confinement.rest(idle_seconds)
        request, pages = _next_request(wire)
        confinement.begin(request["seconds"], request["memory_bytes"])
        try:
            if file is None or stream is None or request["token"] != token:
                file = None
                token = request["token"]
                stream = Stream(wire, request["size"], request["claimed_size"], confinement.credit)
                file = _open(stream)
            stream.begin_request(request["pages"], pages)
            del pages
            result, payload = jobs[request["job"]](file, **request["arguments"])
            wire.send_message({"result": result}, payload)
        except Exception as error:
            file = None
            refusal = explain(error)
        else:
            del result, payload
            if stream.failed:
                file = None
            continue
        wire.send_message({"refused": refusal})


def _open(stream: Stream) -> Any:
    """Open the file and return its root group. It closes when the last reference goes."""
    from h5py import h5f, h5fd, h5g, h5p

    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5fd.fileobj_driver, stream)
    return h5g.open(h5f.open(b"checkpoint", h5f.ACC_RDONLY, access), b"/")
