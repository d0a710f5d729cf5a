"""Parses the names of numbered shards, such as `model-00002-of-00005.safetensors`."""

import re
from typing import NamedTuple

_NUMBERED = r"(?s)(.*)-([0-9]{1,9})-of-([0-9]{1,9})(?![0-9])(.*)"
_NOT_SHARDS = ("epoch", "step", "fold", "trial", "round")


class ShardName(NamedTuple):
    """The name `{stem}-{number_text}-of-{total_text}{ending}`."""

    stem: str
    number_text: str
    total_text: str
    ending: str

    @property
    def number(self) -> int:
        """As written. Most tools count from 1, and some from 0."""
        return int(self.number_text)

    @property
    def total(self) -> int:
        return int(self.total_text)

    @property
    def is_one_of_several(self) -> bool:
        """Whether the file holds only a part, unlike `model-1-of-1.pt` or `fold-2-of-5.pt`."""
        is_last_in_name = re.fullmatch(r"\.\w+", self.ending) is not None
        counts_shards = is_last_in_name and not self.stem.endswith(_NOT_SHARDS)
        return counts_shards and self.number <= self.total > 1

    def sibling(self, number: int | str) -> str:
        """Return the name with another number, padded alike, or with text in its place."""
        text = number if isinstance(number, str) else f"{number:0{len(self.number_text)}}"
        return f"{self.stem}-{text}-of-{self.total_text}{self.ending}"


def shard_name(name: str) -> ShardName | None:
    """Split a name at its last `-N-of-M`, if it has one."""
    match = re.fullmatch(_NUMBERED, name) if "-of-" in name else None
    return ShardName(*match.groups()) if match else None


def without_shard_number(name: str) -> str:
    """Return the name that a shard's model would have as a single file. Other names stay."""
    shard = shard_name(name)
    return shard.stem + shard.ending if shard else name
