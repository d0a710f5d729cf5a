"""TensorFlow's inspect_checkpoint, with its flags and its output, for every format and scheme.

Unlike the original, it reports an error on standard error and exits with status 2.
"""

import argparse
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NoReturn

from ...checkpoint.tf_compat import print_tensors_in_checkpoint_file
from ...fs import Registry
from .._output.terminal import complain

EXAMPLES = """
ckptlens inspect --file_name=train/ckpt-900 --count_exclude_pattern=Adam
ckptlens inspect --file_name=s3://bucket/model.safetensors --all_tensor_names
ckptlens inspect --file_name=model.pt --tensor_name=fc.bias --printoptions precision=3
"""

_USAGE = (
    "Usage: inspect_checkpoint --file_name=checkpoint_file_name [--tensor_name=tensor_to_print] "
    "[--all_tensors] [--all_tensor_names] [--count_exclude_pattern] [--printoptions]"
)
_MISUSED = 1  # The original's status for no file and for an unknown flag.
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file_name", metavar="URI", help="the checkpoint")
    parser.add_argument("--tensor_name", metavar="NAME", help="print this tensor's values")
    for flag, what in ("--all_tensors", "names and values"), ("--all_tensor_names", "names"):
        parser.add_argument(
            flag,
            nargs="?",
            const=True,
            default=False,
            type=lambda text: text.lower() == "true",
            metavar="true",
            help=f"print the {what} of all the tensors",
        )
    parser.add_argument(
        "--count_exclude_pattern",
        default="",
        metavar="REGEX",
        help="leave the tensors that match out of the total",
    )
    parser.add_argument(
        "--printoptions",
        nargs="*",
        action="extend",
        type=_print_option,
        metavar="K=V",
        help="arguments of numpy.set_printoptions",
    )
    parser.add_argument("ignored", nargs="*", help=argparse.SUPPRESS)
    parser.error = partial(_refuse, parser)  # type: ignore[method-assign]


def run(arguments: argparse.Namespace, registry: Registry) -> int:
    if not arguments.file_name:
        print(_USAGE)
        return _MISUSED
    with _printing(dict(arguments.printoptions or ())):
        print_tensors_in_checkpoint_file(
            registry.locate(arguments.file_name),
            arguments.tensor_name,
            arguments.all_tensors,
            arguments.all_tensor_names,
            arguments.count_exclude_pattern,
        )
    return 0


def _refuse(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    parser.print_usage(sys.stderr)
    complain(message)
    sys.exit(_MISUSED if message.startswith("unrecognized arguments") else 2)


def _printing(options: dict[str, Any]) -> AbstractContextManager[object]:
    if not options:
        return nullcontext()  # Listing needs no NumPy.
    import numpy as np

    return np.printoptions(**options)


def _print_option(text: str) -> tuple[str, Any]:
    import numpy as np

    key, equals, written = text.partition("=")
    if not equals or not key:
        raise argparse.ArgumentTypeError(f"{text!r} is not in the form k=v.")
    defaults: dict[str, Any] = dict(np.get_printoptions())
    if key not in defaults:
        raise argparse.ArgumentTypeError(f"{key!r} is not a valid printoption.")
    kind = type(defaults[key])
    if defaults[key] is None:
        raise argparse.ArgumentTypeError(f"Setting {key!r} from the command line is not supported.")
    try:
        value = _TRUTHS[written.lower()] if kind is bool else kind(written)
        with _printing({key: value}):
            str(np.array([0.5]))  # Some values are refused only when they are used.
    except (KeyError, OverflowError, TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{written!r} is not a value for {key!r}.") from None
    return key, value
