"""Summarise a checkpoint: its format, files, parameters and bytes by dtype, and metadata."""

import argparse
import json
from typing import Any

from ...checkpoint._documents.listing import (
    CheckpointSummary,
    checkpoint_document,
    metadata_document,
)
from ...fs import Registry
from ...fs._internal import format_size
from .._options.common import add_checkpoint, add_json, opened
from .._output.notes import print_notes
from .._output.tables import print_table
from .._output.terminal import Cell, plural, print_json, say

EXAMPLES = """
ckptlens info model.gguf
ckptlens info model.gguf --key tokenizer.ggml.tokens
ckptlens info last.ckpt --json
"""

_MAX_FILES = 6
_MAX_KEYS = 60
_MAX_VALUE = 100
_ALWAYS_WHOLE = "pickle_globals"  # What loading the file would run is no place to abbreviate.


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument("--key", help="print only this entry of the metadata, in full")
    add_json(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with opened(arguments, registry) as checkpoint:
        if arguments.key is not None:
            entry = metadata_document(checkpoint, arguments.key)
            print_json(entry) if arguments.json else _print_whole(entry["value"])
        elif arguments.json:
            print_json(checkpoint_document(checkpoint))
        else:
            _print_summary(document := checkpoint_document(checkpoint))
            _print_metadata(document["metadata"])
    print_notes(checkpoint._notes_and_problems, in_json=arguments.json)
    return 0


def _print_whole(value: object) -> None:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    for line in text.split("\n"):
        say(line)


def _print_summary(document: CheckpointSummary) -> None:
    files = document["files"]
    if len(files) > _MAX_FILES:
        files = [*files[: _MAX_FILES - 1], f"and {len(files) - _MAX_FILES + 1:,} more"]
    facts = [
        ("Format", document["format"]),
        *(("" if number else "Steps", step) for number, step in enumerate(document["steps"])),
        ("Variables", f"{document['variables']:,}"),
        ("Parameters", f"{document['parameters']:,}"),
        ("Size", format_size(document["nbytes"])),
        *(("" if number else "Files", url) for number, url in enumerate(files)),
    ]
    print_table(None, [((label, "bold"), value) for label, value in facts], "<<")
    say()
    rows: list[list[Cell]] = [
        [
            (entry["dtype"], "cyan"),
            f"{entry['variables']:,}",
            f"{entry['parameters']:,}",
            format_size(entry["nbytes"]),
            f"{entry['nbytes'] / max(document['nbytes'], 1):.1%}",
        ]
        for entry in document["dtypes"]
    ]
    print_table(("DTYPE", "VARIABLES", "PARAMETERS", "SIZE", "SHARE"), rows, "<>>>>")


def _print_metadata(metadata: dict[str, Any]) -> None:
    whole = metadata.pop(_ALWAYS_WHOLE, None)
    if metadata:
        say()
        say(("Metadata", "bold"))
        shown = list(metadata.items())[:_MAX_KEYS]
        print_table(None, [((key, "blue"), _brief(value)) for key, value in shown], "<<", "  ")
        if len(metadata) > _MAX_KEYS:
            more = plural(len(metadata) - _MAX_KEYS, "more key")
            say((f"  and {more}, which --json shows", "dim"))
    if whole:
        say()
        say(("Globals that the pickle names", "bold"), (" (none was imported or called)", "dim"))
        for name in whole if isinstance(whole, list) else [whole]:
            say(f"  {name}")


def _brief(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE else f"{text[: _MAX_VALUE - 3]}..."
