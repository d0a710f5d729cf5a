"""What stats, diff, verify, scan and convert share: where they run, and how they print figures."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import isnan
from typing import Any

from ..checkpoint import Skipped, VariableStats
from ..checkpoint._views.renaming import Rule, split_rule
from ..fs import InvalidArgument, Registry, StorageError
from ._arguments import add_json, add_selection, positive_int
from ._progress import progress_bar
from ._terminal import Cell, can_print, complain

STATS_HEADINGS = ("MIN", "MAX", "MEAN", "STD", "L2", "ZEROS", "NAN", "INF")

_CONNECT_SECONDS = 10
_MAX_SKIPPED = 5


def add_work(parser: argparse.ArgumentParser, *, cluster: bool = True) -> None:
    """What `working` needs, and --json."""
    add_selection(parser)
    add_json(parser)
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
def working(
    arguments: argparse.Namespace, registry: Registry, label: str, *, in_bytes: bool = True
) -> Iterator[dict[str, Any]]:
    """The keywords that every operation takes."""
    with ExitStack() as cleanup:
        keywords = {name: getattr(arguments, name) for name in ("include", "exclude", "workers")}
        if getattr(arguments, "cluster", None) is not None:
            keywords["client"] = cleanup.enter_context(_connected(arguments.cluster))
        progress = cleanup.enter_context(progress_bar(label, in_bytes=in_bytes))
        yield keywords | {"registry": registry, "progress": progress}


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


def figure(value: float | None) -> str:
    """Four digits of a float, and all of an integer."""
    if value is None or isnan(value):
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.4g}"


def share(part: int, whole: int) -> str:
    """A percentage that reads 0% or 100% only if it is."""
    if part in (0, whole):
        return "100%" if part else "0%"
    ratio = part / whole
    return "<0.1%" if ratio < 0.001 else ">99.9%" if ratio > 0.999 else f"{ratio:.1%}"


def arrow() -> str:
    return "→" if can_print("→") else "->"


def stats_cells(stats: VariableStats) -> list[Cell]:
    """The columns of `STATS_HEADINGS`."""
    zeros = share(stats.zeros, stats.size)
    return [
        *map(figure, (stats.min, stats.max, stats.mean, stats.std, stats.l2)),
        (zeros, "yellow" if zeros == "100%" else "" if stats.zeros else "dim"),
        (f"{stats.nan:,}", "red" if stats.nan else "dim"),
        (f"{stats.inf:,}", "red" if stats.inf else "dim"),
    ]


def mention_skipped(skipped: Sequence[Skipped]) -> None:
    for each in skipped[:_MAX_SKIPPED]:
        complain(f"skipped {each.name!r}. {each.reason}", "note")
    if len(skipped) > _MAX_SKIPPED:
        complain(f"skipped {len(skipped) - _MAX_SKIPPED:,} more, which --json lists.", "note")
