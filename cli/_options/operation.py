"""The options of stats, diff, verify, scan and convert: where they run, and renaming."""

import argparse
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...checkpoint._views.renaming import Rule, split_rule
from ...fs import InvalidArgument, StorageError
from .._output.progress import progress_bar
from .._output.terminal import complain
from .common import add_json, add_selection, add_strict, positive_int

_CONNECT_SECONDS = 10


def add_operation(parser: argparse.ArgumentParser, *, cluster: bool = True) -> None:
    """Add the options that `operation_keywords` reads, --json and --strict."""
    add_selection(parser)
    add_json(parser)
    add_strict(parser)
    parser.add_argument(
        "--workers",
        type=positive_int,
        metavar="N",
        help="threads, 32 at most; by default one a core up to 8, or 32 for remote storage",
    )
    if cluster:
        parser.add_argument(
            "--cluster",
            metavar="ADDRESS",
            help="run on the workers of this Dask scheduler, such as tcp://head:8786",
        )


def add_allow_masks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-masks",
        action="store_true",
        help="with --finite, report and do not blame -inf, or one infinite number",
    )


def add_renaming(parser: argparse.ArgumentParser, whose: str) -> None:
    rules: dict[str, Any] = {"action": "append", "dest": "rename", "metavar": "OLD=NEW"}
    parser.add_argument(
        "--rename", **rules, help=f"replace this text in {whose} names; rules apply in order"
    )
    parser.add_argument(
        "--rename-regex",
        **rules,
        type=_regex_rule,
        help=r"the same with a regular expression; NEW can use \1",
    )


def _regex_rule(text: str) -> Rule:
    try:
        old, new = split_rule(text)
        return re.compile(old), new
    except (InvalidArgument, re.error) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


@contextmanager
def operation_keywords(
    arguments: argparse.Namespace, label: str, *, in_bytes: bool = True
) -> Iterator[dict[str, Any]]:
    """Yield the keywords that every operation takes, with a cluster and a progress bar ready."""
    with ExitStack() as cleanup:
        keywords = {name: getattr(arguments, name) for name in ("include", "exclude", "workers")}
        if getattr(arguments, "cluster", None) is not None:
            keywords["client"] = cleanup.enter_context(_connected(arguments.cluster))
        progress = cleanup.enter_context(progress_bar(label, in_bytes=in_bytes))
        yield keywords | {"progress": progress}


def _connected(address: str) -> Any:
    if not address.strip():  # Dask would start a cluster of its own.
        raise InvalidArgument("--cluster needs a scheduler's address, such as tcp://head:8786.")
    try:
        from distributed import Client
    except ImportError:
        raise InvalidArgument("--cluster needs Dask: pip install 'ckptlens[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InvalidArgument(f"{address!r} is not a scheduler's address ({error}).") from None
    except OSError:
        raise StorageError(f"{address}: no Dask scheduler answers there.") from None
    if not client.nthreads():
        complain(f"{address} has no workers yet. Waiting for one.", "note")
    return client
