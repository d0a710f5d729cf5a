"""Runs the application under uvicorn, in this process or in several workers."""

import atexit
import gc
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from ..fs import InvalidArgument, Registry
from ..fs._internal import share_heaps
from ._app import build_app, without_outer_layers
from ._state.metrics import SHARED_FOLDER_VARIABLE
from ._state.service import Service
from ._support import logs
from ._support.protocol import HttpProtocol
from ._support.settings import Settings, is_loopback

_BACKLOG = 2048


def listen(settings: Settings) -> socket.socket:
    """Open the listening socket. Clients are answered once `serve` has started."""
    host, port = settings.host.strip("[]"), settings.port
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not (is_loopback(str(address[0])) or settings.token or settings.allow_anonymous):
            raise InvalidArgument(
                f"Anyone who can reach {host} could read every mount. Set CKPTLENS_TOKEN, "
                "or pass --allow-anonymous if that is what you want."
            )
        listener = socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "The host is unknown"
        raise InvalidArgument(
            f"Cannot listen on {host}:{port}. {cause}. Choose another with --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # uvicorn closes a connection only once all is sent, which to a stalled client is never.
        milliseconds = min(int((settings.timeout_seconds + 1) * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def serve(
    listener: socket.socket,
    settings: Settings,
    registry: Registry,
    rebuild_registry: Callable[[], Registry],
) -> None:
    """Serve until SIGINT or SIGTERM. Each of several workers unpickles `rebuild_registry`."""
    if settings.workers == 1:
        app = _app(lambda: registry, settings, None)
        # uvicorn raises the signal again once it has shut down. Both mean a clean exit.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(_configuration(lambda: app, settings)).run([listener])
        return
    # Not a documented name, so pyproject.toml bounds the version. `uvicorn.run` takes neither a
    # factory with arguments nor, on Windows, a socket that is open already.
    from uvicorn.supervisors import Multiprocess

    with tempfile.TemporaryDirectory(prefix="ckptlens-") as folder:
        journal = os.path.join(folder, "mounts.jsonl")
        os.close(os.open(journal, os.O_CREAT | os.O_EXCL, 0o600))
        os.environ[SHARED_FOLDER_VARIABLE] = folder
        factory = partial(_app, rebuild_registry, settings, journal)
        Multiprocess(_configuration(factory, settings), sockets=[listener]).run()


def _app(registry: Callable[[], Registry], settings: Settings, journal: str | None) -> ASGIApp:
    _tune_process()
    if journal:
        folder = os.path.dirname(journal)
        threading.Thread(target=_end_with_supervisor, args=(folder,), daemon=True).start()
    app = build_app(Service(registry(), settings, journal), logs.StderrLog(settings.log_level))
    return without_outer_layers(app)


def _end_with_supervisor(folder: str) -> None:
    """Shut this worker down once its supervisor has been killed, and tidy up in its place."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()  # It waits for the end of a pipe, so it works on every system.
        mark = Path(folder, f"{os.getpid()}.ending")
        with suppress(OSError):
            mark.touch()
        atexit.register(_remove_folder_if_last, mark)
        signal.raise_signal(signal.SIGINT)  # After SIGTERM, uvicorn would skip `atexit`.


def _remove_folder_if_last(mark: Path) -> None:
    """Leave the shared folder. Workers that are still finishing requests write metrics there."""
    mark.unlink(missing_ok=True)
    if not any(mark.parent.glob("*.ending")):
        shutil.rmtree(mark.parent, ignore_errors=True)


def _tune_process() -> None:
    """Tune the process for a long life, with many threads that briefly hold large arrays."""
    gc.set_threshold(10_000, 10, 10)  # The command line's setting suits only a short one.
    share_heaps(2)  # It saves 100 MB under load.


def _configuration(factory: Callable[[], ASGIApp], settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        interface="asgi3",
        http=HttpProtocol,
        workers=settings.workers,
        backlog=_BACKLOG,
        root_path=settings.root_path,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        # Parsing a million variables can keep a worker from answering its supervisor for seconds.
        timeout_worker_healthcheck=60,
        log_config=logs.configuration(),
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
    )
