"""Finds which attributes of a TorchScript module are its state, as only its source says.

    class Linear(Module):                   in code/__torch__/torch/nn/modules/linear.py
      __parameters__ = ["weight", "bias", ]
      __buffers__ = []

The source is searched as text, and never compiled.
"""

import re

from ....fs._internal import parallel_map
from ..._encodings.pickle.budget import STEP_BYTES
from .archive import ArchiveStore

_MODULE = re.compile(
    r"^class ([^\s(]+)\((?:Module|ModuleInterface)\):\n"
    r"  __parameters__ = (.*)\n(?:  __buffers__ = (.*))?",
    re.MULTILINE,
)
_NAME = re.compile(r'"([^"]*)"')
_OCTAL = re.compile(rb"\\([0-3][0-7]{2})")

ScriptClasses = dict[str, frozenset[str] | None]
"""Each module class's parameters and buffers, or None if it is too old to list its buffers."""


def module_classes(store: ArchiveStore) -> ScriptClasses:
    code, members = f"{store.folder}code/", store.archive.members
    files = {f"{code}{name.rpartition('.')[0].replace('.', '/')}.py" for name in store.globals}
    names = sorted(files & members.keys())
    size = sum(members[name].size for name in names)
    store.budget.earn(size)
    store.budget.spend(8 * size // STEP_BYTES)
    sources = parallel_map(
        lambda name: store.member(name).read(), names, store.blob._io.small_width
    )
    classes: ScriptClasses = {}
    for name, source in zip(names, sources, strict=True):
        module = name[len(code) : -len(".py")].replace("/", ".")
        for match in _MODULE.finditer(source.decode(errors="replace")):
            declared = _NAME.findall(match[2] + (match[3] or ""))
            store.budget.spend(len(declared) + len(module) // 64)
            state = None if match[3] is None else frozenset(map(_unescaped, declared))
            classes[f"{module}.{match[1]}"] = state
    return classes


def _unescaped(name: str) -> str:
    raw = _OCTAL.sub(lambda match: bytes([int(match[1], 8)]), name.encode())
    return raw.decode(errors="replace")
