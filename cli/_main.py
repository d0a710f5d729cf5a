"""Picks the command, runs it, and turns whatever goes wrong into a message and an exit status."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import NoReturn

from ..fs import CkptlensError, configured_registry
from ..fs._internal import VERSION, Progress, announce_long_waits, unpacking_watcher
from ._output.terminal import complain

_COMMANDS = {
    "ls": "list variables with their shapes, dtypes and sizes",
    "info": "summarise a checkpoint: format, files, parameters, metadata",
    "show": "print or save a variable's values, or a slice of them",
    "stats": "is it healthy? min, max, mean, std, NaN and Inf counts, histograms",
    "diff": "what changed? compare two checkpoints, in any formats",
    "verify": "is it whole? check structure, sizes and every stored checksum",
    "hash": "is it the approved model? digests that survive a change of format",
    "audit": "is it safe to load? list what its pickles and configs would call",
    "scan": "when did it go bad? go through every checkpoint under a folder",
    "convert": "write chosen variables as safetensors, npz or HDF5",
    "serve": "serve mounted storage as a REST API and a web page",
    "fs": "ls, cat, cp, mv, rm, mkdir, stat and glob on any scheme",
    "mounts": "list the mounts and schemes there are",
    "inspect": "TensorFlow's inspect_checkpoint, for every format",
}
_EPILOG = """\
examples:
  ckptlens ls hf://openai-community/gpt2 --depth 2
  ckptlens show model.pt encoder.weight --slice 0:2,::4
  ckptlens diff base.safetensors s3://bucket/tuned
  ckptlens scan runs/42 --finite
  ckptlens serve ./checkpoints

exit status: 0 fine, 1 the check found something, 2 could not do it
Run `ckptlens COMMAND --help` for a command's options."""

_FAILED = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_MAY_START_WITH_A_DASH = ("--slice", "--sort")
# Flags that a command gained after its first release, which no abbreviation of an older one means.
_LATER_EVERYWHERE = ("--allow-masks", "--base", "--strict", "--view")
_LATER_FLAGS = {
    "convert": ("--like", "--loadable", "--transpose"),
    "diff": ("--depth", "--sort", "--strip-prefix", "--top"),
    "ls": ("--fold",),
    "scan": ("--drift",),
    "stats": ("--slice",),
    "verify": ("--against",),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on `argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name need not fit the locale.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(str(message), "warning")
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        complain("interrupted", "ckptlens")
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("CKPTLENS_DEBUG"):
            raise
        if isinstance(error, CkptlensError | OSError):
            complain(str(error))
        elif isinstance(error, MemoryError):
            complain("there is not enough memory for this.")
        else:
            complain(f"{error!r}. This is a bug in ckptlens; CKPTLENS_DEBUG=1 shows where.")
        return _FAILED
    finally:
        announce_long_waits(None)
    return status


def _dispatch(words: list[str]) -> int:
    # Storage options are taken out first, so that they can stand anywhere.
    storage = _storage_options()
    chosen, words = storage.parse_known_args(_join_dashed_values(words))
    if not words or words[0] not in _COMMANDS:
        _explain(words, storage)
    name, *words = words
    command = import_module(f"._commands.{name}", __package__)
    examples = "".join(f"\n  {line}" for line in command.EXAMPLES.strip().splitlines())
    parser = argparse.ArgumentParser(
        f"ckptlens {name}",
        description=command.__doc__,
        epilog=f"examples:{examples}",
        # Adding an option makes a formatter, which without a width imports shutil: 3 ms.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=80),
        parents=[storage],
    )
    command.configure(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    arguments = parser.parse_args(_with_released_abbreviations(name, words, parser), chosen)
    if sys.platform == "win32" and name != "fs":  # `fs` takes patterns everywhere.
        from ._options.wildcards import expand_paths

        expand_paths(arguments)
    if name != "serve":  # Its clients would give up, and its threads are few.
        announce_long_waits(lambda message: complain(message, "note"))
    registry = configured_registry(arguments.config, arguments.mount)
    watching = unpacking_watcher.set(None if name == "serve" else _unpacking_bar)
    try:
        status: int = command.run(arguments, registry)
    finally:
        unpacking_watcher.reset(watching)
    return status


def _unpacking_bar(url: str) -> AbstractContextManager[Progress]:
    from ._output.progress import progress_bar

    return progress_bar(f"decompressing {url.rpartition('/')[2]}")


def _storage_options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ckptlens", add_help=False, allow_abbrev=False)
    group = parser.add_argument_group("storage")
    group.add_argument(
        "--mount",
        action="append",
        default=[],
        metavar="NAME=URL",
        help="make NAME://path mean URL/path; can be repeated",
    )
    group.add_argument(
        "--config",
        metavar="FILE",
        help="read mounts and settings from this TOML file, not the user's own",
    )
    return parser


def _join_dashed_values(words: list[str]) -> list[str]:
    """Turn `--slice -2:` into `--slice=-2:`, or argparse would take the value for an option."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _MAY_START_WITH_A_DASH and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _with_released_abbreviations(
    name: str, words: list[str], parser: argparse.ArgumentParser
) -> list[str]:
    """Spell out abbreviations of older flags, so that a later flag cannot make one ambiguous."""
    later = *_LATER_EVERYWHERE, *_LATER_FLAGS.get(name, ())
    flags = [flag for flag in parser._option_string_actions if flag not in later]
    spelled: list[str] = []
    for at, word in enumerate(words):
        if word == "--":
            return spelled + words[at:]
        start, equals, value = word.partition("=")
        meant = [flag for flag in flags if flag.startswith(start)]
        is_short = start.startswith("--") and start not in parser._option_string_actions
        spelled.append(meant[0] + equals + value if is_short and len(meant) == 1 else word)
    return spelled


def _explain(words: list[str], storage: argparse.ArgumentParser) -> NoReturn:
    """Answer --help, --version, a mistyped command or none."""
    from ..checkpoint._support.names import near_names

    listing = "".join(f"\n  {name:9}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "ckptlens",
        usage="ckptlens COMMAND [options]",
        description=f"Look inside any checkpoint, wherever it is stored.\n\ncommands:{listing}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[storage],
    )
    parser.add_argument("--version", action="version", version=f"ckptlens {VERSION}")
    parser.parse_known_args(words)
    if not words or words[0] == "help":
        parser.print_help(sys.stderr)
    elif "://" in words[0] or os.path.exists(words[0]):
        complain("a command must come before the checkpoint, as in `ckptlens ls URI`.")
    else:
        near = near_names(words[0], _COMMANDS, 1)
        hint = f"Did you mean {near[0]!r}?" if near else f"There are: {', '.join(_COMMANDS)}."
        complain(f"{words[0]!r} is not a command. {hint}")
    sys.exit(_FAILED)
