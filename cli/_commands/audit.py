"""Is it safe to load? List what the usual loader would call, without loading anything.

It covers a file, or every file below a folder or in a repository. The exit status is 1 for anything
beyond constructors of tensors and containers, and else 2 if something could not be parsed.
"""

import argparse
import textwrap
from collections import defaultdict

from ...checkpoint import AuditResult, audit
from ...fs import Registry
from .._options.common import add_json, add_strict, positive_int
from .._output.notes import concluded
from .._output.progress import progress_bar
from .._output.terminal import plural, print_json, say

EXAMPLES = """
ckptlens audit hf://openai-community/gpt2
ckptlens audit run/checkpoint-500 --allow 'transformers.training_args.TrainingArguments'
"""

_NOT_DONE = 2
_MAX_ALIKE = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("uri", metavar="URI", help="a file, a folder or a repository")
    parser.add_argument(
        "--allow",
        action="append",
        metavar="GLOB",
        help="also permit the classes and functions whose dotted names match; can be repeated",
    )
    add_json(parser)
    add_strict(parser)
    parser.add_argument("--workers", type=positive_int, metavar="N", help="threads, 32 at most")


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with progress_bar("audit", in_bytes=False) as progress:
        result = audit(
            arguments.uri,
            allow=arguments.allow,
            registry=registry,
            workers=arguments.workers,
            progress=progress,
        )
    if arguments.json:
        print_json(result.to_json())
    else:
        _print_details(result)
        _print_verdict(result)
    status = concluded(arguments, result.notes, found=bool(result.findings))
    return status or (0 if result.ok else _NOT_DONE)


def _print_details(result: AuditResult) -> None:
    pickles = sum(file.pickles for file in result.files)
    say(("Examined  ", "bold"), f"{plural(len(result.files), 'file')}, {plural(pickles, 'pickle')}")
    for number, line in enumerate(textwrap.wrap(", ".join(result.allowed), 90)):
        say((" " * 10 if number else "Allowed   ", "bold"), (line, "dim"))
    say()
    lines = defaultdict(list)
    for finding in result.findings:
        verb = "  would call " if finding.kind == "pickle" else "  would load "
        lines[finding.file].append((verb, finding.name))
    for each in result.unparsed:
        lines[each.name].append(("  not parsed: ", each.reason))
    alike = defaultdict(list)
    for url, entries in lines.items():
        alike[tuple(entries)].append(url)
    for shared, urls in alike.items():
        for url in urls[:_MAX_ALIKE]:
            say((url, "bold"))
        if len(urls) > _MAX_ALIKE:
            say((f"and {len(urls) - _MAX_ALIKE:,} more, which --json lists", "dim"))
        for label, text in shared:
            say((label, "red" if "would" in label else "yellow"), text)
    if lines:
        say()


def _print_verdict(result: AuditResult) -> None:
    if result.findings:
        count = plural(len({finding.name for finding in result.findings}), "thing")
        say(
            ("FOUND", "red"),
            f": {count} beyond tensors and containers. Load it only if you trust it",
        )
    elif result.unparsed:
        say(("UNKNOWN", "yellow"), f": {plural(len(result.unparsed), 'part')} could not be parsed")
    elif result.complete:
        say(("OK", "green"), ": loading would call nothing outside the allow-list")
    else:
        say(("OK in part", "yellow"), ": nothing outside the allow-list, in what was examined")
