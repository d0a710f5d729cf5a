"""The log: one JSON object a line, so that no text from a client or a file can forge one."""

import json
import logging
import time
import traceback
from typing import Any

logger = logging.getLogger("ckptlens.service")

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Aborted(Exception):
    """Makes the server drop a connection whose reply cannot be finished. It is already logged."""


def log_request(level: int, fields: dict[str, Any]) -> None:
    """The message is JSON too, for applications that format records their own way."""
    if logger.isEnabledFor(level):
        if error := fields.get("error"):
            fields["error"] = _describe(error)
        # `logger.log` would walk the stack for a line number, on every request.
        record = logger.makeRecord(logger.name, level, "", 0, _encode(fields), (), None)
        logger.handle(record)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if record.name == logger.name:
            fields = record.msg
        elif record.exc_info and (error := record.exc_info[1]):
            fields = _encode({"message": record.getMessage().strip(), "error": _describe(error)})
        else:
            fields = _encode({"message": record.getMessage()})
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        level = record.levelname.lower()
        return f'{{"time":"{moment}.{int(record.msecs):03}Z","level":"{level}",{fields[1:]}'


def is_news(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], Aborted))


def configuration(level: str) -> dict[str, Any]:
    """For `logging.config.dictConfig`, in each worker."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonLines}},
        "handlers": {
            "stderr": {"class": "logging.StreamHandler", "formatter": "json", "filters": [is_news]},
            # Storage libraries log URLs with their signatures, and paths behind mounts.
            "nowhere": {"class": "logging.NullHandler"},
        },
        "root": {"handlers": ["nowhere"]},
        "loggers": {
            logger.name: {"handlers": ["stderr"], "level": level.upper(), "propagate": False},
            "uvicorn": {"handlers": ["stderr"], "level": "WARNING", "propagate": False},
        },
    }


def _describe(error: BaseException) -> dict[str, Any]:
    """Without its message: one that we did not write may hold a secret or a path behind a mount."""
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "type": type(error).__qualname__,
        "stack": [
            f"{frame.f_globals.get('__name__')}:{line} {frame.f_code.co_name}"
            for frame, line in frames
        ],
    }
