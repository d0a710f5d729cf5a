"""Is this the model that we approved? Print a digest of the names, dtypes, shapes and values.

It is the same in any format, sharding and byte order. --out saves each variable's digest in a lock
file, and `ckptlens verify URI --against FILE` then names what changed.
"""

import argparse

from ...checkpoint import Incomplete, fingerprint
from ...fs import Registry
from .._options.common import add_view
from .._options.operation import add_operation, operation_keywords
from .._output.figures import mention_skipped
from .._output.notes import concluded
from .._output.tables import print_table
from .._output.terminal import format_shape, print_json, say

EXAMPLES = """
ckptlens hash hf://openai-community/gpt2
ckptlens hash model.safetensors --out model.lock
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("uri", metavar="URI", help="a checkpoint's file, index, prefix or folder")
    parser.add_argument("--out", metavar="FILE", help="save the digests as a lock file")
    parser.add_argument("--force", action="store_true", help="replace the lock file")
    parser.add_argument("--each", action="store_true", help="also print each variable's digest")
    add_view(parser)
    add_operation(parser)


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    try:
        with operation_keywords(arguments, "hash") as work:
            result = fingerprint(
                arguments.uri,
                out=arguments.out,
                force=arguments.force,
                view=arguments.view,
                base=arguments.base,
                strict=arguments.strict,
                registry=registry,
                **work,
            )
    except Incomplete as error:
        result = error.result
    if arguments.json:
        print_json(result._lazy_json())
    else:
        if arguments.each:
            rows = (
                (x.digest or "not read", x.name, x.dtype, format_shape(x.shape))
                for x in result.variables
            )
            print_table(None, rows, "<<<<")
            say()
        say((result.digest, "bold"), f"  {result.uri}")
        mention_skipped(result.skipped)
    return concluded(arguments, result.notes, found=False)
