"""The versions of the files that a listing came from, by which a change to any is noticed."""

from collections.abc import Mapping
from typing import NamedTuple

from ...fs import Location
from ...fs._internal import cached_property, parallel_map
from .._formats.target import Target


class Fingerprint(NamedTuple):
    """`Versions` as plain data, which another process can compare with its own."""

    signature: str
    """A digest that differs between versions of the files."""
    sizes: str
    is_versioned: bool
    """Whether storage gives versions. If not, every opening has a new signature."""

    @property
    def version(self) -> str:
        """A text that is the same for two fingerprints if they match."""
        return self.signature if self.is_versioned else self.sizes

    def joined(self, other: "Fingerprint") -> "Fingerprint":
        is_versioned = self.is_versioned and other.is_versioned
        return Fingerprint(self.signature + other.signature, self.sizes + other.sizes, is_versioned)

    def matches(self, seen: "Fingerprint") -> bool:
        same_version = self.signature == seen.signature or not self.is_versioned
        return same_version and self.sizes == seen.sizes


class Versions:
    """What storage said of the files and folders that were consulted while opening `target`."""

    def __init__(self, location: Location, target: Target, files: Mapping[str, int]) -> None:
        self._location = location
        self._files = files
        self._consulted = [each for each in target._family.values() if each._blob or each._entries]
        # A member's signature holds its archive's, which only some ways to the member have opened.
        depths = [len(each.location._archives()) for each in self._consulted]
        deepest = max(depths, default=0)
        self._innermost = [x for x, n in zip(self._consulted, depths, strict=True) if n == deepest]
        self._opened = [(each.name, each._blob.signature) for each in self._innermost if each._blob]

    @cached_property
    def fingerprint(self) -> Fingerprint:
        from hashlib import sha256

        listed = [x for each in self._innermost for x in each._listed_versions(self._files)]
        return Fingerprint(
            sha256(ascii(sorted(self._opened + listed)).encode()).hexdigest()[:32],
            sha256(ascii(sorted(self._files.values())).encode()).hexdigest(),
            not any(version.startswith("unversioned-") for _, version in self._opened),
        )

    def are_current(self) -> bool:
        """Ask storage whether opening the same path again would give the same checkpoint."""
        now = self._location._pinned()  # A branch of the Hub may have moved since.
        width = now._io.small_width
        return all(parallel_map(lambda x: x._is_current(now, self._files), self._consulted, width))
