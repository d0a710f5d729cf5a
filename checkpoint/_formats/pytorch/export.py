"""Reads what `torch.export.save` writes: a zip of a graph in JSON, and its tensors.

    models/NAME.json                                  a program, which is not read
    data/weights/NAME_weights_config.json             for each tensor: its member, dtype, sizes...
    data/constants/NAME_constants_config.json         the same, for what `state_dict` leaves out
    data/weights/weight_N, data/constants/tensor_N    a storage, or a subclass by `torch.save`

All are in one folder. PyTorch 2.8 has one `torch.save` of a dict, NAME.pt, in place of each
config. Earlier versions have no folder, and call them serialized_state_dict and
serialized_constants.
"""

import re
from typing import Any

from ..._encodings.json_schema import check_json
from ..._encodings.json_text import parse_json
from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Dict, Global, Record, pairs_of
from ..._encodings.zip import ZipArchive
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Caveat
from .archive import ArchiveStore
from .dtypes import dtype_of
from .embedded import load_embedded
from .store import Storage, Store

_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32"), 1)),
    **dict(enumerate(("float64", "complex32", "complex64", "complex128", "bool", "bfloat16"), 8)),
    **dict(enumerate(("uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"), 28)),
    **dict(enumerate(("float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"), 32)),
}
_STRIDED = 7
_NUMBER = {"as_int": int}
_ENTRY = {"path_name": str, "use_pickle": bool}
_TENSOR = {
    "dtype": int,
    "layout": int,
    "sizes": [_NUMBER],
    "strides": [_NUMBER],
    "storage_offset": _NUMBER,
}
_VIEW = Global("torch._utils._rebuild_tensor_v3")
_META = Global("torch._utils._rebuild_meta_tensor_no_storage")
_COMPILED = ("data/aotinductor/", "data/executorch/", "data/mtia/")


class ExportStore(ArchiveStore):
    def __init__(self, archive: ZipArchive, budget: Budget) -> None:
        Store.__init__(self, archive.blob, budget)
        self.archive = archive
        self.notes += archive.notes
        self.layout, self.is_script, self._big_endian = "torch.export", False, None
        marks = (name for name in archive.members if name.partition("/")[2] == "archive_format")
        self.folder = next(marks, "").removesuffix("archive_format")

    def load(self, stem: str = "") -> Any:
        """Return one dict of every program's weights and constants."""
        url, root = self.blob.url, Dict()
        inside = [name.removeprefix(self.folder) for name in self.archive.members]
        programs = [found[1] for x in inside if (found := re.fullmatch(r"models/(.+)\.json", x))]
        if compiled := [name for name in inside if name.startswith(_COMPILED)]:
            fact = f"holds a compiled model ({some_names(compiled[:1])}), whose weights"
            if not programs:
                raise UnsupportedFeature(f"{url}: {fact} cannot be read.")
            self.notes.append(Caveat(f"It also {fact} are not listed."))
        elif self.folder and not programs:
            raise CorruptCheckpoint(f"{url}: is a torch.export archive without a program.")
        for program in programs or [""]:
            prefix = f"{program}." if len(programs) > 1 else ""
            for part in "weights", "constants":
                for name, value in self._tensors(program, part):
                    root += prefix + name, value
                    if part == "constants":
                        self.outside_state_dict.add(prefix + name)
        return root

    def _tensors(self, program: str, part: str) -> list[tuple[str, Any]]:
        folder, members = f"{self.folder}data/{part}/", self.archive.members
        config = f"{folder}{program}_{part}_config.json"
        if config not in members:
            old = "serialized_state_dict" if part == "weights" else "serialized_constants"
            for name in f"{folder}{program}.pt", f"{old}.pt", f"{old}.json":
                if name in members:
                    saved = load_embedded(self.member(name), self) if members[name].size else None
                    return [(k, v) for k, v in pairs_of(saved, self.budget) if type(k) is str]
            if part == "constants":
                return []
        what, text = f"{self.blob.url} ({config})", self.archive.read(config)
        self.budget.earn(len(text))
        self.budget.spend(len(text) // 8)
        entries = parse_json(text, what)
        check_json(entries, {"config": dict}, what)
        return [
            (name, self._tensor(folder, entry, f"{what}: {name!r}"))
            for name, entry in entries["config"].items()
        ]

    def _tensor(self, folder: str, entry: Any, what: str) -> Any:
        """Return what a pickle would have for the tensor that a config's entry describes."""
        check_json(entry, _ENTRY, what)
        key = folder + entry["path_name"]
        if key not in self.archive.members:
            raise CorruptCheckpoint(f"{what} is in the member {key!r}, which the archive lacks.")
        if entry["use_pickle"]:
            return load_embedded(self.member(key), self)
        check_json(meta := entry.get("tensor_meta"), _TENSOR, what)
        if meta["layout"] != _STRIDED:
            raise UnsupportedFeature(f"{what} is not a dense tensor, but layout {meta['layout']}.")
        dtype = Global(f"torch.{_DTYPES.get(meta['dtype'], 'type_{dtype}'.format(**meta))}")
        shape, strides = ([each["as_int"] for each in meta[x]] for x in ("sizes", "strides"))
        size = self.archive.members[key].size
        if not size and 0 not in shape:  # A fake tensor, which has no values.
            return Record(_META, (dtype, shape))
        storage = Storage(self, key, dtype_of(dtype), size)
        offset = meta["storage_offset"]["as_int"]
        return Record(_VIEW, (storage, offset, shape, strides, False, None, dtype))
