"""Is it whole? Check the structure, the shards, the sizes and every checksum that is stored.

The exit status is 1 for damage, even if the checkpoint cannot be opened, and 2 if the path is
missing or storage fails.
"""

import argparse
from collections.abc import Sequence

from ...checkpoint import Problem, VerifyResult, verify
from ...checkpoint._operations.verify import CutShortMessage
from ...fs import Registry
from .._options.operation import add_operation, operation_keywords
from .._output.figures import mention_skipped
from .._output.tables import print_table
from .._output.terminal import Cell, complain, plural, print_json, say

EXAMPLES = """
ckptlens verify s3://bucket/upload/model.pt
ckptlens verify train/ckpt-900 --finite --json
"""

_MAX_CUT_OFF = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("uri", metavar="URI", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument(
        "--finite", action="store_true", help="also read every float, and report NaN and Inf"
    )
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with operation_keywords(arguments, "verify") as work:
        result = verify(arguments.uri, finite=arguments.finite, registry=registry, **work)
    if arguments.json:
        print_json(result.to_json())
    else:
        _print(result, arguments.finite)
    return int(not result.ok)


def _print_problems(problems: Sequence[Problem]) -> None:
    """Print the problems, but few of the variables of a cut-off file, which would bury the rest."""
    cut_off = 0
    for problem in problems:
        is_cut_off = isinstance(problem.message, CutShortMessage)
        cut_off += is_cut_off
        if not is_cut_off or cut_off <= _MAX_CUT_OFF:
            say(("problem: ", "red"), problem.message)
    if cut_off > _MAX_CUT_OFF:
        more = plural(cut_off - _MAX_CUT_OFF, "more variable")
        say((f"and {more} cut off, which --json lists", "dim"))


def _print(result: VerifyResult, finite: bool) -> None:
    if result.format is not None:
        size = f"{plural(result.files, 'file')}, {plural(result.variables, 'variable')}"
        facts: list[tuple[str, Cell]] = [("Format", f"{result.format}, {size}")]
        if result.checksum_good or result.other_checksums:
            others = f", and {plural(result.other_checksums, 'other part')}"
            good = plural(result.checksum_good, "variable") + others * bool(result.other_checksums)
            facts.append(("Checksum good", (good, "green")))
        if result.no_checksum:
            count = plural(result.no_checksum, "variable")
            facts.append(
                ("No checksum", (f"{count}, where a flipped bit would not show", "yellow"))
            )
        if damaged := {x.variable for x in result.problems if x.code != "non_finite"} - {None}:
            facts.append(("Damaged", (plural(len(damaged), "variable"), "red")))
        if result.skipped:
            facts.append(("Not examined", (f"{len(result.skipped):,}", "yellow")))
        print_table(None, [((label, "bold"), value) for label, value in facts], "<<")
        say()
    _print_problems(result.problems)
    found = ": no damage found" + ", and no NaN or Inf" * finite
    if result.ok and result.skipped:
        say(("OK in part", "yellow"), f"{found}, but not everything could be examined")
    elif result.ok:
        say(("OK", "green"), found)
    else:
        say()
        say(("FAILED", "red"), f": {plural(len(result.problems), 'problem')}")
    mention_skipped(result.skipped)
    for note in result.notes:
        complain(note, "note")
