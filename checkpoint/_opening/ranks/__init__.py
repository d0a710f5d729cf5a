"""Opens a folder of per-rank files as one checkpoint.

finding.py     tells from their names which files make up a save
zero_files.py  has ZeRO's names, and what one of its files tells of the others
files.py       opens them side by side
layouts.py     hands each layout's listings to its function in `_views/ranks`
"""

from collections.abc import Callable, Iterable

from ..._formats.base import Format
from ..._formats.target import Target
from ..._model.listing import Listing
from .files import RankFiles
from .finding import FoundSave, find_save

_Formats = Callable[[], Iterable[Format]]


class JoinedRanks(Format):
    """Stands for the format of one folder's save. The listing has that of the ranks' files."""

    name = "ranks"

    def __init__(self, save: FoundSave, formats: _Formats) -> None:
        self.save = save
        self._formats = formats

    def sniff(self, file: Target) -> bool:
        return False

    def open(self, target: Target) -> Listing:
        from .layouts import joined_listing

        folder = self.save.folder
        listing = joined_listing(self.save, RankFiles(folder, self._formats))
        step = [] if folder is target else [f"{target.url}: opened {folder.name!r}, the latest."]
        return listing.replace(notes=[*step, *listing.notes])


def joined_ranks(folder: Target, formats: _Formats) -> tuple[JoinedRanks, Target] | None:
    """Return what opens `folder` as joined ranks, if it has their files, or a `latest`."""
    save = find_save(folder)
    if save and not save.is_sure:
        from .layouts import is_cut

        save = save if is_cut(save, RankFiles(save.folder, formats)) else None
    return (JoinedRanks(save, formats), folder) if save else None
