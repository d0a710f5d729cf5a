"""A progress bar on standard error, for a terminal and for work that lasts long enough."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ...fs._internal import printable
from .terminal import is_fancy

_QUIET_SECONDS = 0.3  # Quick jobs show nothing, and never pay for importing rich.
_screen = threading.Lock()  # Held by the one bar that is drawn.


@contextmanager
def progress_bar(label: str, *, in_bytes: bool = True) -> Iterator[Callable[[float, float], None]]:
    """Yield `report(done, total)`, which any thread may call. The bar is gone on leaving."""
    shown_from = time.monotonic() + _QUIET_SECONDS if is_fancy(sys.stderr) else float("inf")
    lock = threading.Lock()  # Guards `draw`.
    draw: Callable[[float, float], None] | None = None

    def report(done: float, total: float) -> None:
        nonlocal draw
        if total and time.monotonic() >= shown_from:
            with lock:
                if draw is None and _screen.acquire(blocking=False):
                    cleanup.callback(_screen.release)
                    draw = cleanup.enter_context(_rich_bar(label, in_bytes))
            if draw:
                draw(done, total)

    with ExitStack() as cleanup:
        yield report


@contextmanager
def _rich_bar(label: str, in_bytes: bool) -> Iterator[Callable[[float, float], None]]:
    from rich import progress
    from rich.console import Console

    amounts = (
        [progress.DownloadColumn(), progress.TransferSpeedColumn()]
        if in_bytes
        else [progress.MofNCompleteColumn()]
    )
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        *amounts,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)
