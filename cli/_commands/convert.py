"""Write chosen variables as safetensors, npz or HDF5, on any storage that can be written.

The output appears whole or not at all. Globs apply to the source's names, then --strip-prefix,
then --rename.
"""

import argparse

from ...checkpoint import ConvertResult, convert
from ...fs import Registry
from ...fs._internal import format_size
from .._options.common import add_checkpoint, opened
from .._options.operation import add_operation, add_renaming, operation_keywords
from .._output.figures import arrow
from .._output.notes import print_notes
from .._output.tables import print_table
from .._output.terminal import Cell, format_shape, plural, print_json, say

EXAMPLES = """
ckptlens convert last.ckpt model.safetensors --include 'state_dict.*' --strip-prefix state_dict.
ckptlens convert model.gguf s3://bucket/out/ --dtype bfloat16 --max-shard-size 5GB
ckptlens convert train/ckpt-900 weights.npz --exclude '*optimizer*' --dry-run
ckptlens convert adapter/ merged/ --base hf://openai-community/gpt2 --loadable
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    parser.add_argument(
        "destination", metavar="DST", help="a .safetensors, .npz or .h5 file, or a folder/"
    )
    parser.add_argument(
        "--to", choices=("safetensors", "npz", "hdf5"), help="the format, whatever DST is called"
    )
    parser.add_argument(
        "--strip-prefix",
        action="append",
        metavar="TEXT",
        help="remove this from the start of names",
    )
    add_renaming(parser, "the")
    parser.add_argument(
        "--loadable",
        action="store_true",
        help="write a folder for Transformers' from_pretrained; it means --view model",
    )
    parser.add_argument(
        "--like", metavar="REF", help="take this checkpoint's names, shapes and dtypes"
    )
    parser.add_argument(
        "--transpose",
        action="append",
        metavar="GLOB",
        help="swap the last two axes of the variables that match; can be repeated",
    )
    parser.add_argument("--dtype", help="cast the floating variables, such as to bfloat16")
    parser.add_argument(
        "--max-shard-size", metavar="SIZE", help="split safetensors into shards, such as of 5GB"
    )
    parser.add_argument("--force", action="store_true", help="replace an earlier output")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be written")
    add_operation(parser, cluster=False)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    with (
        opened(arguments, registry) as checkpoint,
        operation_keywords(arguments, "convert") as work,
    ):
        result = convert(
            checkpoint,
            arguments.destination,
            to=arguments.to,
            strip_prefix=arguments.strip_prefix,
            rename=arguments.rename,
            dtype=arguments.dtype,
            max_shard_size=arguments.max_shard_size,
            loadable=arguments.loadable,
            like=arguments.like,
            transpose=arguments.transpose,
            view=arguments.view,
            base=arguments.base,
            force=arguments.force,
            dry_run=arguments.dry_run,
            strict=arguments.strict,
            registry=registry,
            **work,
        )
    if arguments.json:
        print_json(result.to_json())
    else:
        _print(result)
    print_notes(result.notes)
    return 0


def _print(result: ConvertResult) -> None:
    weights = {each.file for each in result.variables}
    shards = len(weights) if len(weights) > 1 else 0
    beside = [url.rpartition("/")[2] for url in result.files[len(weights) + bool(shards) :]]
    if result.dry_run:
        is_renamed = any(each.name != each.source_name for each in result.variables)
        rows: list[list[Cell]] = [
            [
                each.name,
                format_shape(each.shape),
                (f" {arrow()} ".join(dict.fromkeys([each.source_dtype, each.dtype])), "cyan"),
                format_size(each.nbytes),
                *[each.file.rpartition("/")[2]] * bool(shards),
                *[each.source_name] * is_renamed,
            ]
            for each in result.variables
        ]
        headings = [
            "NAME",
            "SHAPE",
            "DTYPE",
            "SIZE",
            *["FILE"] * bool(shards),
            *["FROM"] * is_renamed,
        ]
        print_table(headings, rows, "<<<>".ljust(len(headings), "<"))
        say()
    amount = f"{plural(len(result.variables), 'variable')}, {format_size(result.nbytes)},"
    where = f"in {shards:,} shards {'to' if beside else 'with the index'}" if shards else "to"
    say(f"{'Would write' if result.dry_run else 'Wrote'} {amount} {where} ", (result.uri, "bold"))
    if beside:
        say(f"with {', '.join(beside)}")
