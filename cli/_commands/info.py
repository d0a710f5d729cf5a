"""Say what model this is and what memory it needs, and summarise the files and metadata."""

import argparse
import json
from collections.abc import Iterable
from typing import Any

from ...checkpoint._documents.card import CheckpointSummary, ModelCard, size_remark, with_model
from ...checkpoint._documents.listing import metadata_document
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
_MAX_TIES = 4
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
            print_json(with_model(checkpoint))
        else:
            _print_summary(document := with_model(checkpoint))
            _print_metadata(document["metadata"])
    print_notes(checkpoint._notes_and_problems, in_json=arguments.json)
    return 0


def _print_whole(value: object) -> None:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    for line in text.split("\n"):
        say(line)


def _model_facts(model: ModelCard) -> list[tuple[str, str]]:
    sizes = [
        (model["layers"], plural(model["layers"] or 0, "layer")),
        (model["experts"], plural(model["experts"] or 0, "expert")),
        (model["width"], "width {:,}"),
        (model["vocabulary"], "vocabulary {:,}"),
        (model["context"], "context {:,}"),
    ]
    kind = [model["architecture"], *(text.format(size) for size, text in sizes if size)]
    count = f"{'about ' * model['is_estimate']}{model['parameters']:,}"
    if left_out := [f"{size:,} in {what}" for what, size in model["left_out"].items()]:
        count += f" (not counting {', '.join(left_out)})"
    ties = [f"{tie['name']} = {tie['same_as']}" for tie in model["ties"]]
    memory = model["memory"]
    needs = (
        f"{format_size(memory['stored'])} as stored; {format_size(memory['bits_16'])} at 16 bits, "
        f"{format_size(memory['bits_8'])} at 8, {format_size(memory['bits_4'])} at 4"
    )
    return [
        *_labelled("Model", [", ".join(filter(None, kind))]),
        *_labelled("Quantised", [model["quantization"]]),
        *_labelled("Parameters", [count, *model["estimate_reasons"]]),
        *_labelled("Tied", ties[:_MAX_TIES] + ["and more"] * (len(ties) > _MAX_TIES)),
        ("Memory", needs),
    ]


def _labelled(label: str, lines: Iterable[str | None]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(filter(None, lines))]


def _print_facts(facts: list[tuple[str, str]]) -> None:
    print_table(None, [((f"{label:10}", "bold"), value) for label, value in facts], "<<")
    say()


def _print_summary(document: CheckpointSummary) -> None:
    model, nbytes = document["model"], document["nbytes"]
    if model["parameters"] or model["architecture"]:
        _print_facts(_model_facts(model))
    files = document["files"]
    if len(files) > _MAX_FILES:
        files = [*files[: _MAX_FILES - 1], f"and {len(files) - _MAX_FILES + 1:,} more"]
    remark = "" if document["view"] == "model" else size_remark(model["file_bytes"], nbytes)
    facts = [
        ("Format", document["format"]),
        *_labelled("Steps", document["steps"]),
        ("Variables", f"{document['variables']:,}"),
        ("Elements", f"{document['parameters']:,}"),
        ("Size", format_size(nbytes) + remark),
        *_labelled("Files", files),
    ]
    _print_facts(facts)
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
    print_table(("DTYPE", "VARIABLES", "ELEMENTS", "SIZE", "SHARE"), rows, "<>>>>")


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
