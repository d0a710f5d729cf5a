"""The options that name a checkpoint, select variables and ask for JSON."""

import argparse

from ...checkpoint import Checkpoint, open_checkpoint
from ...fs import Registry


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    """Add the options that `opened` reads."""
    parser.add_argument("uri", metavar="URI", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument("--format", help="read it as this format, whatever it looks like")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="go on despite a missing shard or a cut-off file, with a warning",
    )
    add_view(parser)


def add_view(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--view",
        choices=("stored", "model"),
        default="stored",
        help="every stored tensor (the default), or the model: joined, dequantised and unwrapped",
    )
    parser.add_argument(
        "--base", metavar="URI", help="apply an adapter to this model; it means --view model"
    )


def opened(arguments: argparse.Namespace, registry: Registry) -> Checkpoint:
    return open_checkpoint(
        arguments.uri,
        registry=registry,
        format=arguments.format,
        partial=arguments.partial,
        view=arguments.view,
        base=arguments.base,
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    for flag, verb in ("--include", "keep only"), ("--exclude", "leave out"):
        parser.add_argument(
            flag,
            action="append",
            metavar="GLOB",
            help=f"{verb} the variables whose names match; can be repeated",
        )


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_strict(parser: argparse.ArgumentParser, outcome: str = "exit with 2") -> None:
    parser.add_argument(
        "--strict",
        action="store_true",
        help=f"{outcome} if anything goes unexamined, such as a shard or a mistyped pattern",
    )


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)
