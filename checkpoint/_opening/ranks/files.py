"""Opens the files of a save's ranks side by side, keeping only what joining needs of each."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from ....fs import limits
from ..._formats.base import Format, list_with
from ..._formats.parts import open_parts
from ..._formats.sniffing import sniff, unrecognised
from ..._formats.target import Target
from ..._model.listing import Check, Listing
from ..._support.errors import CorruptCheckpoint
from ..._support.notes import Caveat, Part, about
from ..._views.ranks.rank import Rank


class RankFiles:
    """The files of one save. `facts` gathers their sizes, notes and checks as they are opened."""

    def __init__(self, folder: Target, formats: Callable[[], Iterable[Format]]) -> None:
        self.folder = folder
        self._formats = formats
        self._facts: list[Listing] = []

    @property
    def facts(self) -> Listing:
        return Listing.join(self._facts)

    def listing(self, name: str) -> Listing:
        file = self.folder.child(name)
        if (reader := sniff(file, self._formats())) is None:
            raise unrecognised(file, None)
        return list_with(reader, file)

    def open(
        self,
        files: Sequence[tuple[int, str]],
        reduce: Callable[[Rank], Listing] = lambda rank: rank.listing,
    ) -> list[Rank]:
        """List the files, given with their ranks, and raise the first one's problem if any has.

        `reduce` is applied as each is listed, since a rank's metadata can describe all the ranks.
        """
        limits.check("shards", len(files), f"{self.folder.url}: the number of ranks")

        def open_one(file: tuple[int, str], _: Target) -> Listing:
            listing = self.listing(file[1])
            if any(name.endswith("#2") and name[:-2] in listing for name in listing.names):
                raise CorruptCheckpoint(
                    f"{self.folder.url}: rank {file[0]} is there twice: {file[1]!r} holds several "
                    "saves, one after another."
                )
            notes = [x for x in listing.notes if isinstance(x, Caveat) and not isinstance(x, Part)]
            kept = Listing() if listing.problems else reduce(Rank(*file, listing))
            return kept.replace(
                files=listing.files,
                problems=listing.problems,
                notes=[about(self.folder._url_of(file[1]), note) for note in notes],
                checks=[self._check(file[1])],
                format=listing.format,
                close=listing.close,
            )

        parts = open_parts(self.folder, files, lambda x: self.folder.child(x[1]), open_one)
        self._facts += (part.take([]).replace(metadata=None) for part in parts)
        if problems := [problem for part in parts for problem in part.problems]:
            raise problems[0]
        return [Rank(*file, part) for file, part in zip(files, parts, strict=True)]

    def add_unopened(self, names: Iterable[str]) -> None:
        """Count files as the save's, and have `verify` test them, though no value is in them."""
        entries = self.folder.entries or {}
        for name in names:
            file = self.folder.child(name)
            size = (name in entries and entries[name].size) or file.blob.size
            self._facts.append(Listing(files={file.url: size}, checks=[self._check(name)]))

    def check_saved_names(self, files: Mapping[int, str], pattern: str) -> None:
        """Refuse an open file that was copied or renamed, where only its name gives its place.

        `torch.save` names the folder in its archive after the file. If it was given no name, a
        copy still shows by having all of another rank's checksums.
        """
        checksums: dict[str, str] = {}
        for number, name in files.items():
            archive = self.folder.child(name)._zip()
            if archive is None or not archive.members:
                continue
            stem = next(iter(archive.members)).partition("/")[0]
            if match := re.fullmatch(pattern, f"{stem}.{name.rpartition('.')[2]}"):
                if int(match[1]) != number:
                    raise CorruptCheckpoint(
                        f"{self.folder.url}: {name!r} is not rank {number}'s. It was saved by "
                        f"rank {int(match[1])} as {match[0]!r}, and copied or renamed."
                    )
                continue
            crcs = [member.crc for member in archive.members.values() if member.size]
            if all(crcs) and (first := checksums.setdefault(str(crcs), name)) != name:
                raise CorruptCheckpoint(
                    f"{self.folder.url}: a rank is there twice: {name!r} is a copy of {first!r}."
                )

    def _check(self, name: str) -> Check:
        return Check(name, partial(self._verify, name))

    def _verify(self, name: str) -> bool:
        """Test all of a file, with the copies and the optimizer's state that joining left out."""
        listing = self.listing(name)
        try:
            if listing.problems:
                raise listing.problems[0]
            checksummed = [variable._verify() for variable in listing.variables()]
            return any(checksummed + [check.run() for check in listing.checks])
        finally:
            listing.close()
