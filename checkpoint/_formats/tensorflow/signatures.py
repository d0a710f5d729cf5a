"""Recognises TensorFlow's tables by their first entry, whose key is empty in both versions."""

import re

from ..target import Target

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# In a snappy block the same bytes follow the block's length and the tag of a literal.
_FIRST_KEY = rb"(?s)(?:[\x80-\xff]{0,4}[\x01-\x7f].{1,3}?)??\0\0"
_V2_START = _FIRST_KEY + rb"[\x04-\x20](?:\x08%b)?(?:\x10\x01)?\x1a.\x08" % _VARINT
_V1_START = _FIRST_KEY + rb"%b\x0a%b(?:\x0a%b\x0a|\x12.\x08)" % ((_VARINT,) * 3)
_ENOUGH_TO_TELL = 24


def is_table(file: Target) -> bool:
    """Tell whether the file is a V1 table or a V2 index, even a damaged one."""
    if _starts_as(_V2_START, file) or is_v1(file):
        return True
    if not file.name.endswith(".index"):
        return False
    from ..._encodings.sorted_table import MAGIC

    size = file.blob.size
    return size < _ENOUGH_TO_TELL or file.blob.read(size - len(MAGIC)) == MAGIC


def is_v1(file: Target) -> bool:
    return _starts_as(_V1_START, file)


def _starts_as(pattern: bytes, file: Target) -> bool:
    return b"\0\0" in file.head[:10] and re.match(pattern, file.head) is not None
