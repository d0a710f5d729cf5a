"""Is it whole? Check the structure, the shards, the sizes and every checksum that is at hand.

For a folder, it goes through every checkpoint directly in it. The exit status is 1 for damage, even
if the checkpoint cannot be opened, and 2 if the path is missing, the file is of another kind or
storage fails.
"""

import argparse
from collections import Counter
from collections.abc import Sequence

from ...checkpoint import OtherCheckpoint, Problem, VerifyResult, verify
from ...checkpoint._operations.verify.variables import CutShortMessage
from ...fs import Registry
from .._options.common import add_view
from .._options.operation import add_allow_masks, add_operation, operation_keywords
from .._output.figures import mention_skipped
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import Cell, plural, print_json, say

EXAMPLES = """
ckptlens verify s3://bucket/upload/model.pt
ckptlens verify train/ckpt-900 --finite --json
ckptlens verify deployed/ --against model.lock
"""

_MAX_CUT_OFF = 3
_MAX_OTHERS = 20
_MAX_OF_A_CHANGE = 20
_CHANGES = ("changed", "missing", "extra")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("uri", metavar="URI", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument(
        "--finite", action="store_true", help="also read every float, and report NaN and Inf"
    )
    parser.add_argument(
        "--against", metavar="LOCK", help="name what differs from this file of `hash --out`"
    )
    add_allow_masks(parser)
    add_view(parser)
    parser.set_defaults(view=None)  # So that a lock can choose.
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with operation_keywords(arguments, "verify") as work:
        result = verify(
            arguments.uri,
            finite=arguments.finite,
            allow_masks=arguments.allow_masks,
            view=arguments.view,
            base=arguments.base,
            against=arguments.against,
            registry=registry,
            **work,
        )
    if arguments.json:
        print_json(result.to_json())
    else:
        _print_facts(result)
        _print_problems(result.problems)
        _print_verdict(result, arguments.finite, bool(arguments.include or arguments.exclude))
        mention_skipped(result.skipped)
    return concluded(arguments, result.notes, found=not result.ok)


def _print_problems(problems: Sequence[Problem]) -> None:
    """Print the problems, but few of the variables of a cut-off file, which would bury the rest."""
    cut_off = 0
    changes: Counter[str] = Counter()
    for problem in problems:
        if problem.code in _CHANGES:
            changes[problem.code] += 1
            if changes[problem.code] <= _MAX_OF_A_CHANGE:
                say((f"{problem.code}: ", "red"), problem.message)
            continue
        is_cut_off = isinstance(problem.message, CutShortMessage)
        cut_off += is_cut_off
        if not is_cut_off or cut_off <= _MAX_CUT_OFF:
            say(("problem: ", "red"), problem.message)
    if cut_off > _MAX_CUT_OFF:
        more = plural(cut_off - _MAX_CUT_OFF, "more variable")
        say((f"and {more} cut off, which --json lists", "dim"))
    for code, count in changes.items():
        if count > _MAX_OF_A_CHANGE:
            say((f"and {count - _MAX_OF_A_CHANGE:,} more {code}, which --json lists", "dim"))


def _print_facts(result: VerifyResult) -> None:
    facts: list[tuple[str, Cell]] = []
    if result.format is not None:
        size = f"{plural(result.files, 'file')}, {plural(result.variables, 'variable')}"
        facts.append(("Format", f"{result.format}, {size}"))
    if result.checksum_good or result.other_checksums:
        others = f", and {plural(result.other_checksums, 'other part')}"
        good = plural(result.checksum_good, "variable") + others * bool(result.other_checksums)
        facts.append(("Checksum good", (good, "green")))
    if lock := result.against:
        counts = {"as locked": lock.matching} | {x: len(getattr(lock, x)) for x in _CHANGES}
        summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        facts += [("Lock", lock.digest), ("Variables", summary or "none compared")]
    elif result.no_checksum:
        count = plural(result.no_checksum, "variable")
        facts.append(("No checksum", (f"{count}, where a flipped bit would not show", "yellow")))
    for source, count_of in Counter(x.source for x in result.published if x.ok).items():
        facts.append(("As published", (f"{plural(count_of, 'file')}, by {source}", "green")))
    harmless = ("non_finite", *_CHANGES)
    if damaged := {x.variable for x in result.problems if x.code not in harmless} - {None}:
        facts.append(("Damaged", (plural(len(damaged), "variable"), "red")))
    if result.skipped:
        facts.append(("Not examined", (f"{len(result.skipped):,}", "yellow")))
    for number, other in enumerate(result.others[:_MAX_OTHERS]):
        facts.append(("" if number else "Beside it", _other(other, result.uri)))
    if len(result.others) > _MAX_OTHERS:
        facts.append(("", (f"and {len(result.others) - _MAX_OTHERS:,} more", "dim")))
    if facts:
        print_table(None, [((label, "bold"), value) for label, value in facts], "<<")
        say()


def _other(other: OtherCheckpoint, root: str) -> Cell:
    _, is_below, name = other.uri.partition(f"{root.rstrip('/')}/")
    name = name if is_below and root != "." else other.uri.rpartition("/")[2]
    if not other.ok:
        return f"{name}: has a problem", "red"
    if other.format is None:
        return f"{name}: not examined", "yellow"
    unprotected = f", {other.no_checksum:,} with no checksum" * bool(other.no_checksum)
    return f"{name}: {plural(other.variables, 'variable')}{unprotected}"


def _print_verdict(result: VerifyResult, finite: bool, is_selection: bool) -> None:
    if not result.ok:
        say()
        say(("FAILED", "red"), f": {plural(len(result.problems), 'problem')}")
        return
    has_values = finite and (result.variables or any(x.variables for x in result.others))
    but_masks = " outside masks" * bool(result.masks)
    as_locked = "it matches the lock, with " * bool(result.against)
    if result.complete:
        chosen = " in the chosen variables" * is_selection
        values = f", and no NaN or Inf{but_masks}" if has_values else ""
        say(("OK", "green"), f": {as_locked}no damage found{chosen}{values}")
    else:
        sought = f"damage, NaN or Inf{but_masks}" if has_values else "damage"
        say(
            ("OK in part", "yellow"),
            f": {as_locked}no {sought} found, but not everything was examined",
        )
