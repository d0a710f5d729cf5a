"""What a format provides. The built-in formats and plugins implement the same class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ...fs import CkptlensError
from .._model.listing import Check, Listing
from .._model.rows import Row, TensorSpec
from .._model.variable import Variable
from .target import Target


class Contents(NamedTuple):
    """What a plugin found in a checkpoint's metadata. No values have been read."""

    variables: Sequence[Variable]
    files: Mapping[str, int]
    """The size of each file that makes up the checkpoint, by URL."""
    metadata: Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None = None
    """Plain data and `LazyList`s, or a function that returns them if they cost extra to read."""
    problems: Sequence[CkptlensError] = ()
    """Damage that leaves the rest readable, such as a missing shard. Only `partial` opens it."""
    notes: Sequence[str] = ()
    """Sentences that a person should know. One that limits what can be examined is a `Caveat`."""
    checks: Sequence[Check] = ()
    format: str | None = None
    """The name to report, where it is not the format's own."""
    close: Callable[[], None] | None = None


class Group(NamedTuple):
    """One checkpoint that is several entries of a folder."""

    entry: Target
    """What to open. If it is the folder itself, everything below belongs to this checkpoint."""
    names: Collection[str] = ()
    """The entries of the folder that are part of it."""


class Format(ABC):
    """Recognises one kind of checkpoint and says where its bytes are.

    Every method but `open` is called on files of other formats too, so they must be cheap.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    """Usual endings of file names. They mark files in listings and never choose a parser."""

    @abstractmethod
    def sniff(self, file: Target) -> bool:
        """Tell whether the content is of this format. A cut-off file should still say yes."""

    @abstractmethod
    def open(self, target: Target) -> Contents | Listing:
        """Read the metadata of a file that `sniff` took, or of what `find` or `redirect` gave."""

    def _may_be(self, file: Target) -> bool:
        """Tell whether a file that no format took is worth trying, since a user has named it."""
        return False

    def _is_companion(self, file: Target) -> bool:
        """Tell whether a folder with this file and one other checkpoint should open the other."""
        return False

    def find(self, folder: Target) -> Target | None:
        """Return the file or folder that opening `folder` means, going by well-known names."""
        return None

    def redirect(self, target: Target) -> Target | None:
        """Return the file to open in place of a prefix or a data file, going by its name."""
        return None

    def groups(self, folder: Target) -> Iterable[Group]:
        """List the checkpoints in `folder` that are several files, so that each is found once."""
        return ()


def list_with(reader: Format, target: Target) -> Listing:
    """Open `target` as that format. Built-in formats give a listing, and plugins `Contents`."""
    found = reader.open(target)
    if not isinstance(found, Listing):
        facts = found._asdict()
        rows = (
            Row(
                each.name,
                TensorSpec(each.shape, each.dtype, each.nbytes),
                # A plugin's function is promised one call, however many variables the row makes.
                cache(each._source) if callable(each._source) else each._source,
                each._offset,
            )
            for each in facts.pop("variables")
        )
        found = Listing.of(rows, **facts)
    return found.replace(format=found.format or reader.name)
