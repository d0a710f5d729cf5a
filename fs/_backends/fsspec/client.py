"""Makes requests to an fsspec filesystem, with retries and with errors turned into ours."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from ..._scheduler.job import REPORT_SECONDS, Cancelled, check_cancelled
from ..._support.errors import (
    CkptlensError,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    StorageError,
)
from ..._support.fork import reset_after_fork
from ..._support.retry import TransientError
from ..remote import Remote
from .errors import our_error

Result = TypeVar("Result")

_MAX_INSTANCES = 8
_inherited: list[object] = []
"""The instances that a fork inherited, kept so that no finaliser hangs up the parent's sockets."""


def unreachable_name(url: str, mark: str) -> InvalidArgument:
    return InvalidArgument(f"{url}: this backend cannot reach a name that holds {mark!r}.")


def accepted(function: Callable[..., object], **keywords: object) -> dict[str, object]:
    """Return those of `keywords` that a plugin's function accepts."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}


def while_wanted(fs: Any, read: Coroutine[Any, Any, Result]) -> Result:
    """Await a read on the filesystem's loop, and break it off if the work is cancelled."""
    future = asyncio.run_coroutine_threadsafe(read, fs.loop)
    try:
        while not wait([future], REPORT_SECONDS).done:
            check_cancelled()
        return future.result()
    finally:
        future.cancel()
        del future  # Its error leads back to this frame, and holds buffers.


def _uncached(filesystem: Any, options: Mapping[str, Any]) -> Any:
    ours = accepted(filesystem.__init__, use_listings_cache=False)
    fs = filesystem(**{**options, **ours, "skip_instance_cache": True})
    with suppress(AttributeError):  # For a class that does not pass its keywords on.
        fs.dircache.use_listings_cache = False
    return fs


def _lost_mark(fs: Any, path: str) -> str | None:
    """Return a character at which `fs` would cut `path` short, and so reach another file."""
    for mark in "#?\t\r\n":
        if mark in path and fs._strip_protocol(path).count(mark) < path.count(mark):
            return mark
    return None


class Client:
    """A pool of instances of one fsspec filesystem, through which every request is made.

    With `is_mounted`, errors omit the backend's own words, which may name what a mount hides.
    """

    def __init__(
        self,
        filesystem: Any,
        options: Mapping[str, Any],
        remote: Remote,
        is_mounted: bool,
        retries: int | None,
    ) -> None:
        self._class = filesystem
        self._options = options
        self._remote = remote
        self._is_mounted = is_mounted
        # A mount that was published to fsspec raises our errors already, under its own name.
        self._may_pass_errors = hasattr(filesystem, "_raises_our_errors") and not is_mounted
        self._retries = retries
        self._idle: list[Any] = []
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        _inherited.extend(self._idle)
        self._idle = []
        self._turns = threading.Semaphore(1 if self._class.async_impl else _MAX_INSTANCES)

    def call(self, path: str, url: str, request: Callable[[Any], Result]) -> Result:
        """Return `request(fs)`, retrying after transient errors."""

        def attempt() -> Result:
            with self.attempt(url) as fs:
                if not (mark := _lost_mark(fs, path)):
                    return request(fs)
            raise unreachable_name(url, mark)

        return self._remote.call(attempt)

    @contextmanager
    def attempt(self, url: str) -> Iterator[Any]:
        """Lend a filesystem for one request, and turn its errors into ours."""
        lend = self._shared if self._class.async_impl else self._borrowed
        with lend(url) as fs, self.translated(url):
            self._remote.traffic.count(requests=1)
            yield fs

    @contextmanager
    def translated(self, url: str) -> Iterator[None]:
        """Turn what the filesystem raises into our errors. Raise a final error outside this."""
        try:
            yield
        except TransientError:  # Only our own checks of a reply raise this class.
            raise
        except Exception as error:
            if isinstance(error, CkptlensError) and self._may_pass_errors:
                raise
            raise self.our_error(error, url, self._retries) from None

    def our_error(self, error: Exception, url: str, retries: int | None) -> CkptlensError:
        return our_error(error, url, None if self._is_mounted else self._options, retries)

    @contextmanager
    def _shared(self, url: str) -> Iterator[Any]:
        with self._turns:
            if not self._idle:
                self._idle.append(self._connect(url))
        yield self._idle[0]

    @contextmanager
    def _borrowed(self, url: str) -> Iterator[Any]:
        """Lend an instance to this thread alone, as a synchronous filesystem needs."""
        with self._turns:
            try:
                fs = self._idle.pop()
            except IndexError:
                fs = None
            fs = self._connect(url) if fs is None else fs
            try:
                yield fs
            except (CkptlensError, Cancelled) as error:
                if not isinstance(error, TransientError):  # Else its connection may be broken.
                    self._idle.append(fs)
                raise
            self._idle.append(fs)

    def _connect(self, url: str) -> Any:
        try:
            return _uncached(self._class, self._options)
        except CkptlensError as error:
            raise type(error)(f"{url}: {error}") from None
        except Exception as error:
            ours = self.our_error(error, url, retries=2)
            if isinstance(ours, NotFound | FailedPrecondition):  # Of a key file, not of `url`.
                ours = StorageError(f"{url}: a file that the options name cannot be read.")
            elif isinstance(error, TypeError | ValueError) and isinstance(ours, StorageError):
                names = ", ".join(self._options) or "none"
                ours = InvalidArgument(f"{ours} Check the options. Those given: {names}.")
            raise ours from None
