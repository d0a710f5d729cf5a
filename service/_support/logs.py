"""The log: one JSON object a line, so that no text from a client or a file can forge one."""

import json
import logging
import select
import sys
import time
import traceback
from asyncio import CancelledError, get_running_loop
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

logger = logging.getLogger("ckptlens.service")

_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512)
"""A pipe can mix a longer write with another worker's."""

Log = Callable[[int, dict[str, Any]], None]


class Aborted(Exception):
    """An error that makes the server drop a connection in mid-reply. It is already logged."""


def log_request(level: int, fields: dict[str, Any]) -> None:
    """Log a request through `logging`, as JSON, since an application has its own formatter."""
    if logger.isEnabledFor(level):
        logger.log(level, _encode(fields))


class StderrLog:
    """Logs requests straight to standard error, those of one turn of the event loop together.

    `logging` would take a fifth of a warm request's time, and a write for each line a tenth.
    """

    def __init__(self, level: str) -> None:
        self._threshold = logging.getLevelNamesMapping()[level.upper()]
        self._unwritten: list[tuple[float, int, dict[str, Any]]] = []

    def __call__(self, level: int, fields: dict[str, Any]) -> None:
        if level >= self._threshold:
            if not self._unwritten:
                get_running_loop().call_soon(self._write)
            self._unwritten.append((time.time(), level, fields))

    def _write(self) -> None:
        records, self._unwritten = self._unwritten, []
        text = ""
        with suppress(OSError):  # A full disk or a closed pipe is no reason to fail a request.
            for record in records:
                line = f"{_line(*record)}\n"
                if len(text) + len(line) > _ATOMIC_BYTES:
                    sys.stderr.write(text)
                    text = ""
                text += line
            sys.stderr.write(text)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = {"message": record.getMessage().strip()}
        if record.exc_info:
            fields["error"] = record.exc_info[1]
        return _line(record.created, record.levelno, fields)


def _is_not_yet_logged(record: logging.LogRecord) -> bool:
    """Filter out a request that was broken off or cancelled, since it has its own line."""
    return not (record.exc_info and isinstance(record.exc_info[1], Aborted | CancelledError))


def configuration() -> dict[str, Any]:
    """Return each worker's `dictConfig`, which logs uvicorn's warnings and nothing else."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonLines}},
        "handlers": {
            "stderr": {
                "class": "logging.StreamHandler",
                "formatter": "json",
                "filters": [_is_not_yet_logged],
            },
            # Storage libraries log URLs with their signatures, and paths behind mounts.
            "nowhere": {"class": "logging.NullHandler"},
        },
        "root": {"handlers": ["nowhere"]},
        "loggers": {
            "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
        },
    }


def _describe(error: BaseException) -> dict[str, Any]:
    """Describe an error without its message, which may hold a secret or a path behind a mount."""
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "type": type(error).__qualname__,
        "stack": [
            f"{frame.f_globals.get('__name__')}:{line} {frame.f_code.co_name}"
            for frame, line in frames
        ],
    }


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_describe).encode


def _line(moment: float, level: int, fields: dict[str, Any]) -> str:
    stamp = f"{_spelled(int(moment))}.{int(moment % 1 * 1000):03}Z"
    name = logging.getLevelName(level).lower()
    return f'{{"time":"{stamp}","level":"{name}",{_encode(fields)[1:]}'


@lru_cache(maxsize=1)
def _spelled(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
