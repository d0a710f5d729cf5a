"""Runs the command line as a user would, or inside the test's process where that is enough."""

import contextlib
import io
import subprocess
import sys

from ckptlens.cli import main

COMMAND = [sys.executable, "-m", "ckptlens.cli"]


def run(*arguments, **options):
    """A real process. `options` go to subprocess.run."""
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], check=False, **options)


def call(*arguments):
    """The same result as `run`, without the cost of starting Python."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    printed = (stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
    return subprocess.CompletedProcess(arguments, status, *printed)
