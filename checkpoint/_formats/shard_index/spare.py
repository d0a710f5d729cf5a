"""Notices an index that came along with a download of another format or variant of its model."""

import re

from ....fs import CkptlensError, StorageError
from ..._support.errors import parsing
from ..._support.shard_names import without_shard_number
from ..target import Target

_ENDING = r"\.(?P<ending>safetensors|bin|h5|msgpack)"
_STEM = r"(?:model|(?:diffusion_)?pytorch_model|tf_model|flax_model)"
_VARIANT = r"(?:\.(?P<variant>\w+))?"
_INDEX = rf"{_STEM}{_ENDING}\.index{_VARIANT}\.json"
_WEIGHTS = rf"{_STEM}{_VARIANT}{_ENDING}"


def is_spare_index(file: Target) -> bool:
    """Tell whether the file is an index with none of its shards, beside the model in another form.

    Downloading `*.json` and `*.safetensors` leaves one. Where it is the only trace of a model, or
    lies beside other files of its own form, it is stale, and opening it says so.
    """
    if ".index." not in file.name or not (index := re.fullmatch(_INDEX, file.name)):
        return False
    entries = file.parent.entries or {}
    matches = (re.fullmatch(_WEIGHTS, without_shard_number(name)) for name in entries)
    forms = {match.group("ending", "variant") for match in matches if match}
    if not forms or index.group("ending", "variant") in forms:
        return False
    shards = shards_if_readable(file)
    return bool(shards) and not any(name.split("/")[0] in (*entries, ".") for name in shards)


def shards_if_readable(index: Target) -> set[str]:
    from .index import Index

    try:
        with parsing(index.url):
            return set(Index(index.blob).files)
    except StorageError:
        raise
    except CkptlensError:
        return set()  # Opening it will say what is wrong.
