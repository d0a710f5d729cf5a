"""Lets a program show the progress of decompression, which comes before any operation's own."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from .job import Progress

Watcher = Callable[[str], AbstractContextManager[Progress]]
"""Given a file's URL, a context with the function that is told how many of its bytes are read."""

unpacking_watcher: ContextVar[Watcher | None] = ContextVar("unpacking_watcher", default=None)
