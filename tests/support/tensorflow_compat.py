"""One script of calls, to be put to TensorFlow's reader and to ours.

The fixture writer records TensorFlow's answers in `RECORD`, for the tests that run without it.
"""

import contextlib
import io
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from support.formats import FIXTURES, digest
from support.tensorflow import flip

RECORD = FIXTURES / "tensorflow" / "reader-answers.json"

_WHOLE = [
    "dtypes/model",
    "shapes-and-strings/model",
    "iterator/ckpt",
    "manager/train",
    "saved-model/export/variables/variables",
    "big-endian/model",
]
_SLICED = ["partitioned", "max-shard-size/ckpt"]
_V1_READ = ["bool", "float32", "int8", "int64", "nothing", "step", "words"]
_DTYPE_TRAITS = (
    "name as_datatype_enum as_numpy_dtype size base_dtype is_bool is_complex is_floating "
    "is_integer is_quantized"
)
_COMPARED = [np.float32, np.dtype("i1"), np.uint8, "float32", "half", "x", 1, float, int, bool]
_STATES = {
    "empty": "",
    "only-older": 'all_model_checkpoint_paths: "ckpt-9"\n',
    "garbled": "this is not a state file\n",
    "stale": 'model_checkpoint_path: "/gone/ckpt-9"\n',
    "absolute": 'model_checkpoint_path: "{root}/manager/train/ckpt-9"\n',
    "upwards": 'model_checkpoint_path: "../manager/train/ckpt-9"\n',
    "escaped": "# By hand.\r\nmodel_checkpoint_path : 'ck\\160t' \"\\x2d9\"\r\n",
}
_STRINGS = "--file_name=shapes-and-strings/model"
_COMMANDS = [
    "--file_name=dtypes/model",
    "--file_name=dtypes/model --all_tensors",
    "--file_name=iterator/ckpt --all_tensors",
    "--file_name=partitioned/model.ckpt-7 --all_tensors --printoptions threshold=20",
    "--file_name=v1-dtypes/model.ckpt --all_tensor_names",
    "--file_name=v1-sharded/model.ckpt-500-?????-of-00002 --tensor_name=dense/bias",
    "--file_name=no-shard/model --all_tensor_names",
    _STRINGS,
    f"{_STRINGS} --all_tensors=TRUE --all_tensor_names --tensor_name=step",
    f"{_STRINGS} --all_tensors=1",
    f"{_STRINGS} --all_tensor_names=true --tensor_name=step",
    f"{_STRINGS} --count_exclude_pattern=^w|5$",
    f"{_STRINGS} --tensor_name=title ignored",
    f"{_STRINGS} --tensor_name=rank5 --printoptions precision=2 suppress=true linewidth=20",
    f"{_STRINGS} --printoptions precision",
    f"{_STRINGS} --printoptions nope=1",
    f"{_STRINGS} --printoptions formatter=x",
    f"{_STRINGS} --no_such_flag",
    "--file shapes-and-strings/model --tensor step",
    "shapes-and-strings/model",
    "",
]


@contextlib.contextmanager
def _laid_out(scratch):
    """Works in a copy of the fixtures, with some damaged ones beside them."""
    root = Path(shutil.copytree(FIXTURES / "tensorflow", Path(scratch, "cases")))
    for name in "flipped", "no-shard":
        shutil.copytree(root / "dtypes", root / name)
    flip(root / "flipped/model.data-00000-of-00001", 0)
    (root / "no-shard/model.data-00000-of-00001").unlink()
    for name, text in _STATES.items():
        shutil.copytree(root / "manager/train", root / name)
        (root / name / "checkpoint").write_bytes(text.format(root=root).encode())
    (root / "manager/train/other").write_text('model_checkpoint_path: "ckpt-9"')
    with contextlib.chdir(root):
        yield root


def _described(value):
    if isinstance(value, np.ndarray):
        return f"array {value.dtype} {value.shape} {value.flags.writeable} {digest(value)}"
    return f"{type(value).__name__} {value!r}"


def _answer(function, *arguments):
    try:
        return _described(function(*arguments))
    except ValueError as error:
        return f"ValueError: {str(error).partition('). ')[0].rstrip(')')}"  # We may add advice.
    except Exception as error:
        # What a file is instead of a table, we say in our own words.
        message = "".join(error.message.partition("(bad magic number)")[:2])
        return f"{type(error).__name__} {error.error_code}: {message}"


def reader_answers(train, scratch):
    """`train` is `tf.train` or our stand-in."""
    answers = {}

    def ask(label, function, *arguments):
        answers[label] = _answer(function, *arguments).replace(str(root), "ROOT")

    with _laid_out(scratch) as root:
        for path in [*_WHOLE, *_SLICED, "v1-dtypes/model.ckpt", "v1-sharded"]:
            ask(f"list_variables {path}", train.list_variables, path)
            reader = train.load_checkpoint(path)
            names = sorted(reader.get_variable_to_shape_map())
            for name in [*(_V1_READ if path.startswith("v1-dtypes") else names), "nope"]:
                ask(f"get_tensor {path} {name}", reader.get_tensor, name)
            if path in _WHOLE:
                ask(f"debug_string {path}", reader.debug_string)
            elif path not in _SLICED:  # V1's lines come in any order.
                ask(f"debug_string {path}", sorted, reader.debug_string().splitlines())

        for name, dtype in sorted(
            train.load_checkpoint("dtypes/model").get_variable_to_dtype_map().items()
            | train.load_checkpoint("big-endian/model").get_variable_to_dtype_map().items(),
            key=str,
        ):
            traits = [getattr(dtype, trait) for trait in _DTYPE_TRAITS.split()]
            equal = [other for other in [*_COMPARED, object, bytes, None] if dtype == other]
            answers[f"dtype {name}"] = f"{dtype} {hash(dtype)} {traits} equals {equal}"

        path = "shapes-and-strings/model"
        reader = train.load_checkpoint(Path(path))
        for name in "step", b"step", "step:0", "schicht/größe 層".encode():
            ask(f"has_tensor {name!r}", reader.has_tensor, name)
            ask(f"get_tensor {name!r}", reader.get_tensor, name)
        ask("load_variable step:0", train.load_variable, path, "step:0")
        ask("list_variables bytes", train.list_variables, path.encode())
        ask("list_variables no-shard", train.list_variables, "no-shard/model")
        for path in "flipped/model", "no-shard/model":
            ask(f"load_variable {path}", train.load_variable, path, "bool")
        refused = "saved-model/export", "dtypes", "dtypes/nope", "dtypes/expected.json", "foo://a/b"
        for path in *refused, "stale", "empty":
            ask(f"load_checkpoint {path}", train.load_checkpoint, path)
        for path in *_STATES, "manager/train/", root / "partitioned", "v1-sharded", "dtypes", "no":
            ask(f"latest {str(path).replace(str(root), 'ROOT')}", train.latest_checkpoint, path)
        ask("latest other", train.latest_checkpoint, "manager/train", "other")
    return answers


def command_answers(inspect, scratch):
    """`inspect` takes a command's words, and returns its exit status and standard output."""
    with _laid_out(scratch):
        return {command: list(inspect(command.split())) for command in _COMMANDS}


def tensorflow_inspect(words):
    """The real tool, in this process, since TensorFlow takes seconds to import."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["inspect_checkpoint", *words]),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(io.StringIO()),
        np.printoptions(),
    ):
        try:
            runpy.run_module("tensorflow.python.tools.inspect_checkpoint", run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0, printed.getvalue()
    raise AssertionError("the tool always ends with sys.exit")
