"""The `ckptlens` command."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, and return its exit status."""
    from . import _main  # Only now, so that the imports run as `_run_and_exit` has tuned them.

    return _main.main(argv)


def _run_and_exit() -> NoReturn:
    """Run the command line as a program, which may tune the process as `main` must not."""
    # Most of what a command makes lives until it ends, and the collector would walk it in vain.
    gc.set_threshold(200_000, 20, 20)
    # No command multiplies matrices, and the pool of threads for it spins as NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[1:2] in (["convert"], ["diff"], ["scan"], ["stats"], ["verify"]):
        from ..fs._internal import LOCAL_IO, share_heaps

        share_heaps(LOCAL_IO.bulk_width + 2)  # Local work keeps one a thread. Remote has dozens.
    status = main()
    gc.freeze()  # Nor need it walk them on the way out.
    sys.exit(status)
