"""Finds the components that a pipeline's index names, and the weights in each one's folder."""

import re
from typing import NamedTuple

from ....fs import limits
from ....fs._internal import parallel_map
from ..._encodings.json_text import read_json
from ..._support.errors import CorruptCheckpoint
from ..._support.file_roles import is_training_state
from ..catalog import built_in_formats
from ..discovery import checkpoints_in
from ..shard_index.spare import is_spare_index
from ..target import Target

PLAIN = ""
"""The variant of the weights whose names mention none."""

_WEIGHTLESS_CLASS = r"Tokenizer|Scheduler|Processor|FeatureExtractor|Guid(er|ance)"
# In the order in which they are preferred.
_USUAL_NAMES = (
    ("diffusion_pytorch_model", "safetensors"),
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "bin"),
    ("pytorch_model", "bin"),
    ("diffusion_flax_model", "msgpack"),
    ("flax_model", "msgpack"),
    ("model", "onnx"),
    ("openvino_model", "xml"),
)
_VARIANT = r"(?:\.(\w+))?"
_WEIGHTS = (r"{}%s\.{}", r"{}\.{}\.index%s\.json", r"{}\.{}%s\.index\.json")


class Component(NamedTuple):
    folder: Target
    weights: dict[str, Target]
    """The file to open, by variant."""
    needs_weights: bool


def components_of(index: Target) -> list[Component]:
    document = read_json(index.blob)
    if not isinstance(document, dict):
        raise CorruptCheckpoint(f"{index.url}: is not a JSON object.")
    classes = {
        name: value[1]
        for name, value in document.items()
        if name.isidentifier() and name[0] != "_" and len(name) < 200
        if isinstance(value, list) and [*map(type, value[:2])] == [str, str]
    }
    limits.check("shards", len(classes), f"{index.url}: the number of components")
    entries = index.parent.entries

    def look_into(name: str) -> Component:
        folder, needs_weights = index.sibling(name), not re.search(_WEIGHTLESS_CLASS, classes[name])
        if entries is not None and not (name in entries and entries[name].is_folder):
            return Component(folder, {}, needs_weights)
        weights = _probed(folder) if folder.entries is None else _usual(folder)
        return Component(folder, weights or (_only(folder) if needs_weights else {}), needs_weights)

    return parallel_map(look_into, list(classes), index.location._io.small_width)


def _usual(folder: Target) -> dict[str, Target]:
    found: dict[str, Target] = {}
    for stem, ending in _USUAL_NAMES:
        for pattern in _WEIGHTS:
            usual = re.compile(pattern.format(stem, ending) % _VARIANT)
            for match in filter(None, map(usual.fullmatch, folder.entries or ())):
                if not is_spare_index(file := folder.child(match[0])):
                    found.setdefault(match[1] or PLAIN, file)
    return found


def _probed(folder: Target) -> dict[str, Target]:
    """Try the commonest names, in a folder that cannot be listed."""
    if folder.has_file("config.json"):
        for variant, infix in (PLAIN, ""), ("fp16", ".fp16"):
            names = (
                name
                for stem, ending in _USUAL_NAMES
                for name in (f"{stem}{infix}.{ending}", f"{stem}.{ending}.index{infix}.json")
            )
            if file := folder._first_file(names):
                return {variant: file}
    return {}


def _only(folder: Target) -> dict[str, Target]:
    found = checkpoints_in(folder, built_in_formats(), by_content=False)
    files = [each.entry for each in found if not is_training_state(each.entry.name)]
    is_whole = len(files) == 1 and files[0] is not folder and "-of-" not in files[0].name
    return {PLAIN: files[0]} if is_whole else {}
