"""Audits one file, and all that is packed in it. Its content decides what it is taken for.

A name can only make the audit stricter: what is named as a model must turn out to be one.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from ....fs import Blob, CkptlensError, LimitExceeded, StorageError, limits
from ....fs._internal import (
    ARCHIVES,
    Member,
    Unpacking,
    check_cancelled,
    check_inflated_metadata,
    decompressed,
    packing_of,
    tar_members,
    unpacked_name,
    zip_members,
)
from ..._documents.results import Skipped
from ..._documents.trust import AuditFinding
from ..._encodings import npy
from ..._encodings.pickle.budget import Budget
from ..._encodings.zip_series import archives_in
from ..._formats.base import Format
from ..._formats.catalog import built_in_formats
from ..._formats.packed import part_number, unpacked
from ..._formats.pytorch.signatures import is_pickle, is_stream, is_tar
from ..._formats.sniffing import diagnosis, sniff
from ..._formats.target import Target
from ..._model.listing import Listing
from ..._support.errors import CorruptCheckpoint, UnknownFormat, UnsupportedFeature, parsing
from ..._support.file_roles import has_tensor_ending
from ..._support.notes import Caveat
from . import pickles
from .allowed import ALLOWED, JOBLIB_ARRAY, NESTED_LOADER
from .configs import keras_code, remote_code

_WITHOUT_PICKLES = ("safetensors", "gguf", "hdf5", "tensorflow", "tflite", "flax", "onnx")
_MODEL_NAME = re.compile(
    r"(?i)(\.(pickle|p|pk|debug_pkl|dill|joblib|jbl|sav|npy|pt2|ptl|pdparams|pdopt|nemo|mar|zip"
    r"|tar|tgz|7z|rar)|^\.metadata)$"
)
_TORCH_NAME = re.compile(r"(?i)(\.(pt|pth|bin|ckpt)|^data\.pkl)$")
_PICKLE_NAME = re.compile(r"(?i)\.(pt|pth|bin|ckpt|pkl|pickle|joblib)$")
_CONFIG_NAME = re.compile(r"(?i)(config|^model|^model_index|^modules)\.json$")
# How Keras's `to_json()` starts, with its keys sorted or not.
_KERAS_JSON = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{\s*("class_name":\s*"(Sequential|Functional|Model)"'
    rb'|"module":\s*"(tf_)?keras|"backend":\s*"\w+",\s*"class_name")'
)
_PROGRAM_NAME = re.compile(r"(?i)\.(py|pyc|so|dll|dylib|sh)$")
_STORAGE = re.compile(r"(.*/|)(?:(?:data|constants)/\d+|\.data/\d+\.storage)")
_SCRIPT = re.compile(r"(?i)(.*/|)code/.*\.py")
# A msgpack map starts as an extension code does, at which a loader stops: none is registered.
_IMPORTABLE = re.compile(r"(?!copyreg\.extension_)[\w.-]+", re.ASCII)
_CHUNK_NAME = re.compile(r"[0-9a-f]{32}|c|(c\.)?\d+(\.\d+)*")
_ARRAY_STORE_MARKS = ("manifest.ocdbt", ".zarray", "zarr.json")
_NO_LOADER_GOES_ON = re.compile(
    "not an opcode|lacks its|has not stored|in the middle|in pickle pro|are needed, but it"
)
_OPAQUE = ("a 7z", "a RAR", "compressed by joblib")


class FileAudit:
    """What has been found in one stored file."""

    def __init__(self, file: Target) -> None:
        self._file = file
        self._depth = 0
        self.url = file.url
        self.kind: str | None = None
        self.pickles = 0
        self.findings: list[AuditFinding] = []
        self.unparsed: list[Skipped] = []
        self.allowed: set[str] = set()
        self.remote_code: list[str] = []
        self.programs: list[str] = []
        self.notes: list[str] = []

    def run(self, *, must_be_known: bool) -> None:
        with self._recording(self.url, including_limits=True):
            file = unpacked(self._file) if part_number(self._file.name) else self._file
            self._stored_bytes, self._unpacking = file.blob.size, Unpacking(file.blob)
            try:
                self.kind = self._examine(file.blob, file.name, self.url, must_be_known)
            finally:
                self._unpacking.release()

    @contextmanager
    def _recording(self, url: str, *, including_limits: bool = False) -> Iterator[None]:
        """Keep an error as something unparsed. A limit ends the whole file, so that it bounds."""
        try:
            with parsing(url):
                yield
        except CkptlensError as error:
            if isinstance(error, StorageError) or (
                isinstance(error, LimitExceeded) and not including_limits
            ):
                raise
            self.unparsed.append(Skipped(url, str(error).removeprefix(f"{url}: ")))

    def _examine(self, blob: Blob, name: str, url: str, must_be_known: bool) -> str | None:
        """Audit the bytes, and return what they are."""
        check_cancelled()
        self._depth += 1
        try:
            limits.check("nesting", self._depth, f"{url}: the depth of what is packed in it")
            file = Target(self._file.location)
            file.name, file.url, file._blob = name, url, blob
            with self._recording(url):
                return self._by_content(file, must_be_known)
            return None
        finally:
            self._depth -= 1

    def _by_content(self, file: Target, must_be_known: bool) -> str | None:
        blob, name, url, head = file.blob, file.name, file.url, file.head
        is_named = has_tensor_ending(name) or _MODEL_NAME.search(name) is not None
        if (packing := packing_of(head)) == "zip":
            return self._zip(file)
        if head.startswith(npy.MAGIC):
            return self._npy(file)
        format = sniff(file, built_in_formats(_WITHOUT_PICKLES))
        is_other = bool(format or packing)
        # One file can be two things, and a loader of pickles will not ask what else it is.
        is_declared = not is_other and (is_pickle(head) or is_stream(head))
        if is_declared or self._runs_as_pickle(file, is_named or must_be_known, is_other):
            self._pickles(file)
            if not is_other:
                return "pickle"
        if format:
            return self._keras_h5(file, format) if format.name == "hdf5" else format.name
        if packing in ARCHIVES:
            return self._tar(file)
        if packing and self._is_chunk(file):
            return "chunk"
        if packing:
            inner = decompressed(blob, self._unpacking)
            return self._examine(inner, unpacked_name(name), url, must_be_known or is_named)
        if _CONFIG_NAME.search(name) or _KERAS_JSON.match(head):
            self._config(self._read(blob, url), url)
            return "config"
        if name in ("saved_model.pb", "saved_model.pbtxt", "keras_metadata.pb"):
            return self._saved_model(file)
        what = diagnosis(file) or f"in no format that is known. It starts with {head[:16]!r}"
        if must_be_known or is_named or what.startswith(_OPAQUE):
            is_stored = url == self.url and name.endswith(".bin")
            if is_stored and self._file.parent.has_file(f"{name[:-4]}.xml"):
                return "openvino"
            raise UnknownFormat(f"It is {what}.")
        if _PROGRAM_NAME.search(name):
            self.programs.append(url)
        return None

    def _is_chunk(self, file: Target) -> bool:
        """Tell whether it holds compressed values of Zarr's or Orbax's, in their own framing."""
        if file.url != self.url or not _CHUNK_NAME.fullmatch(file.name):
            return False
        folder = self._file
        for _ in range(limits.rank):
            if (folder := folder.parent)._listed and any(map(folder.has_file, _ARRAY_STORE_MARKS)):
                return True
        return False

    def _runs_as_pickle(self, file: Target, is_named: bool, is_other: bool) -> bool:
        """Tell by trying it. Text often starts with an opcode or two, so that is not enough."""
        store, is_whole = pickles.Plain(file.blob, self._budget(file)), False
        try:
            with parsing(file.url):
                store.load()
            is_whole = True
        except (CorruptCheckpoint, LimitExceeded, UnsupportedFeature) as error:
            # Python runs some pickles that we refuse, so a refusal must not clear the file.
            cause = str(error).removeprefix(file.url)
            if _PICKLE_NAME.search(file.name) and not _NO_LOADER_GOES_ON.search(cause):
                return is_other or bool(store.watch.names)
        if _IMPORTABLE.fullmatch(next(iter(store.watch.names), "")):
            return is_whole or is_named or file.head.startswith(b"\x80")
        return is_whole and is_named and not is_other

    def _pickles(self, file: Target) -> None:
        """Audit pickles that follow one another, and whatever else follows them."""
        blob, budget, end = file.blob, self._budget(file), 0
        plain = pickles.Plain(blob, budget)
        by_joblib = not _TORCH_NAME.search(file.name)
        with self._judging(plain, file.url, by_joblib):
            while end < blob.size:
                head = blob.read(end, min(32, blob.size - end))
                if is_stream(head):
                    stream = pickles.Stream(blob.window(end, blob.size - end), budget)
                    with self._judging(stream, file.url):
                        stream.load()
                        if stream.problems:
                            raise stream.problems[0]
                    end += stream.end
                elif end and (packing_of(head) or head.startswith(npy.MAGIC)):
                    self._rest(file, end)
                    break
                else:
                    plain.start_at(end)
                    plain.load()
                    end = plain.end

    @contextmanager
    def _judging(
        self, store: pickles.WatchedStore, url: str, by_joblib: bool = False
    ) -> Iterator[None]:
        """Judge what the store's pickles name in the block, however it ends."""
        watch = store.watch
        try:
            with self._recording(url):
                yield
        finally:
            self.pickles += watch.pickles
            excused = {NESTED_LOADER: not watch.loose_loaders, JOBLIB_ARRAY: by_joblib}
            for name in watch.names:
                if name in ALLOWED or excused.get(name):
                    self.allowed.add(name)
                else:
                    self._found(url, "pickle", name)
        for blob, is_loaded in watch.nested(url):
            store.budget.spend(64)
            unparsed, findings, count = len(self.unparsed), len(self.findings), self.pickles
            self._examine(blob, "data.pkl" if is_loaded else "", url, is_loaded)
            names = (each.name for each in self.findings[findings:])
            is_chance = not is_loaded and not any(map(_IMPORTABLE.fullmatch, names))
            if is_chance and len(self.unparsed) > unparsed:  # Any values can start as a pickle.
                del self.unparsed[unparsed:], self.findings[findings:]
                self.pickles = count

    def _rest(self, file: Target, start: int) -> None:
        if start < file.blob.size:
            rest = file.blob.window(start, file.blob.size - start)
            self._examine(rest, "", f"{file.url} (from byte {start:,})", True)

    def _npy(self, file: Target) -> str:
        blob, headers, end = file.blob, npy.Headers(file.blob), 0
        while end < blob.size and blob.read(end, min(6, blob.size - end)) == npy.MAGIC:
            array = headers.read(blob, end)
            if problems := array.problems("the array"):
                raise problems[0]
            end = array.end
            if array.descr.is_pickled:
                pickle = blob.window(array.start, blob.size - array.start)
                self._examine(pickle, "data.pkl", file.url, True)
        self._rest(file, end)
        return "numpy"

    def _zip(self, file: Target) -> str:
        remarks: list[str] = []
        members = list(zip_members(file.blob, self._unpacking, remarks))
        series, end = archives_in(file.blob) if remarks else {}, 0
        if 0 not in series:
            self._members(file.url, members, remarks)
            return "zip"
        while end in series:
            url = f"{file.url} (from byte {end:,})" if end else file.url
            self._members(url, list(zip_members(series[end].archive.blob, self._unpacking, [])), [])
            end = series[end].end
        self._rest(file, end)
        return "zip"

    def _tar(self, file: Target) -> str:
        remarks: list[str] = []
        members = list(tar_members(file.blob, self._unpacking, remarks))
        names = sorted(member.name for member in members)
        if is_tar(file.head) and names == ["pickle", "storages", "sys_info", "tensors"]:
            with self._judging(store := pickles.Tar(file.blob, self._budget(file)), file.url):
                store.load()
            members = [member for member in members if member.name == "sys_info"]
        self._members(file.url, members, remarks)
        return "tar"

    def _members(self, url: str, members: Sequence[Member], remarks: list[str]) -> None:
        self.unparsed += (Skipped(url, f"{remark}.") for remark in remarks)
        names = {member.name.lower() for member in members}
        scripts: Counter[str] = Counter()
        first = len(self.findings)
        for member in members:
            storage, script = _STORAGE.fullmatch(member.name), _SCRIPT.fullmatch(member.name)
            if member.open is None or (storage and f"{storage[1]}data.pkl".lower() in names):
                continue  # A storage is only ever values, and to look would take a request each.
            mains = ("data.pkl", "model.json")
            if script and any(f"{script[1]}{main}".lower() in names for main in mains):
                scripts[script[1]] += 1
                continue
            inside, name = f"{url}/{member.name}", member.name.rpartition("/")[2]
            with self._recording(inside):
                # The Finder keeps the attributes of model.pt in ._model.pt.
                self._examine(member.open(inside), name * (name[:2] != "._"), inside, False)
        if scripts:  # Its classes are in that code, so it stands for them.
            later = self.findings[first:]
            self.findings[first:] = (x for x in later if not x.name.startswith("__torch__."))
            count = scripts.total()
            self._found(url, "torchscript", f"TorchScript code in {count:,} file{'s'[: count - 1]}")
        if any(name.endswith(".data/extern_modules") for name in names):
            self._found(url, "pickle", "the Python source of a torch.package")
        elif any("/aotinductor/" in name for name in names):
            self._found(url, "torchscript", "a compiled AOTInductor library")

    def _keras_h5(self, file: Target, format: Format) -> str:
        listing = format.open(file)
        assert isinstance(listing, Listing)
        try:
            metadata = listing.load_metadata()
        finally:
            listing.close()
        for key in "model_config", "training_config":
            if key in metadata:
                self._config(metadata[key], file.url)
        return "hdf5"

    def _saved_model(self, file: Target) -> str:
        if file.name != "keras_metadata.pb":
            note = f"{file.url}: is a TensorFlow program, whose operations were not examined."
            self.notes.append(Caveat(note))
        elif re.search(rb'"class_name":\s*"Lambda"', self._read(file.blob, file.url)):
            self._found(file.url, "keras", "a Lambda layer")
        return "SavedModel"

    def _config(self, text: Any, url: str) -> None:
        try:
            config = json.loads(text)  # As the loaders parse it, with NaN and repeated keys.
        except (TypeError, ValueError) as error:
            raise CorruptCheckpoint(f"Its config is not JSON ({error}).") from None
        for what in keras_code(config):
            self._found(url, "keras", what)
        if keys := remote_code(config):
            self.remote_code.append(url)
            note = (
                f"{url}: asks for remote code ({', '.join(keys)}), which runs if you load with "
                "trust_remote_code=True. That code was not examined."
            )
            self.notes.append(Caveat(note))

    def _read(self, blob: Blob, url: str) -> bytes:
        limits.check("header_bytes", blob.size, f"{url}: its size")
        check_inflated_metadata(blob.size, self._stored_bytes, url)
        return blob.read()

    def _budget(self, file: Target) -> Budget:
        return Budget(file.url, self._stored_bytes)

    def _found(self, url: str, kind: Literal["pickle", "keras", "torchscript"], name: str) -> None:
        self.findings.append(AuditFinding(url, kind, name))
