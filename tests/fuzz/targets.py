"""Which fixture files feed which fuzz target. Between them they reach every parser."""

import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support.formats import FIXTURES, cases

MAX_FILE = 100_000

# A target takes the files whose "format/case/path" matches.
TARGETS = {
    "safetensors": r"^safetensors/.*\.safetensors$",
    "indexes": r"\.(index|weights)\.json$|^tensorflow/.*/checkpoint$",
    "numpy": r"^numpy/",
    "tensorflow": r"^tensorflow/(?!v1).*\.(index|data-.*)$",
    "tensorflow-v1": r"^tensorflow/v1.*(?<!/checkpoint)$",
    "pytorch-zip": r"^pytorch/(?!stream|tar|plain|joblib|export)",
    "pickle": r"^pytorch/(stream|tar|plain)",
    "joblib": r"^pytorch/joblib",
    "torch-export": r"^pytorch/export",
    "appended": r"^(pytorch|numpy)/.*appended",
    "pytorch-dcp": r"^pytorch-dcp/",
    "archives": r"^archive/",
    "gguf": r"^gguf/",
    "onnx": r"^onnx/.*\.onnx$",
    "tflite": r"\.tflite$",
    "graphdef": r"^graphdef/",
    "openvino": r"^openvino/",
    "folders": r"model_index\.json$|^ollama/.*/latest$",
    "flax": r"^flax/",
    "orbax": r"^orbax/",
    "hdf5": r"^hdf5/.*\.(h5|hdf5|keras)$",
    "hdf5-structures": r"^hdf5/.*\.(h5|hdf5)$",
    "audit": r"^(pytorch|numpy|archive)/",
}


def files_of(target):
    """(case, path) of each file that the target mutates."""
    return [
        (case, path)
        for case in cases()
        for path in sorted((FIXTURES / case).rglob("*"))
        if path.is_file()
        and path.name != "expected.json"
        and path.stat().st_size <= MAX_FILE
        and re.search(TARGETS[target], path.relative_to(FIXTURES).as_posix())
    ]
