"""An open checkpoint: a mapping from names to variables."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, Self

from ...fs import CkptlensError, Location, Registry, default_registry
from .._engine.source import Array
from .._model.listing import Listing
from .._model.variable import Variable
from .._support.errors import parsing
from .._support.notes import Loss
from .provenance import Opening, Provenance, open_listing
from .request import OpenRequest, Uri, ViewName, viewing_of


class Checkpoint(Mapping[str, Variable]):
    """Variables by name, in natural order. Threads may share one. Get it from `open_checkpoint`.

    It can be pickled. The copy opens the same version of the same files when it is first used.
    """

    def __init__(self, listing: Listing, opening: Opening) -> None:
        self.uri = listing.origin.url
        """The path that was opened, free of secrets."""
        self.format = str(listing.format)
        self.view: ViewName = opening.request.viewing.view
        self.steps = list(listing.steps)
        """What was done to the stored tensors to give these, such as joining ranks."""
        self.files = list(listing.files)
        self.problems: list[CkptlensError] = list(listing.problems)
        """The damage that `partial=True` let pass."""
        self.notes = list(listing.notes)
        """Anything unusual that a person should know about this checkpoint."""
        self._opened: tuple[Listing, Opening] | Provenance = listing, opening
        # Those that have been asked for are kept, as each remembers how far its decoders have got.
        self._variables: dict[str, Variable] = {}
        self._has_all = False
        self._metadata: dict[str, Any] | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        """What the checkpoint stores besides tensors, as plain data."""
        if self._metadata is None:
            with parsing(self.uri):
                self._metadata = self._listing.load_metadata()
        return self._metadata

    def __getitem__(self, name: str) -> Variable:
        return self._variables.get(name) or self._variables.setdefault(name, self._listing[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._listing.names)

    def __len__(self) -> int:
        return len(self._listing)

    def __contains__(self, name: object) -> bool:
        return name in self._listing

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:  # Mapping's own method would search for near names first.
            return default
        return self[name]

    def values(self) -> ValuesView[Variable]:
        return self._all_variables().values()

    def items(self) -> ItemsView[str, Variable]:
        return self._all_variables().items()

    def select(
        self, include: str | Iterable[str] | None = None, exclude: str | Iterable[str] | None = None
    ) -> list[Variable]:
        """Return the variables that match a glob in `include`, if any, and none in `exclude`."""
        return [self[name] for name in self._listing.select(include, exclude).names]

    def read_all(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """Read the values of the named variables, or of all, in parallel."""
        from .._model.read_all import read_all

        return read_all(self._to_read(names), self._opening.io)

    def to_torch(
        self, device: Any = None, dtype: Any = None, names: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Read the named variables, or all, as a state dict. `dtype` is for floating ones only.

        The tensors own their memory, and tied names share one. Each is cast and moved soon after
        it is read, so the host does not hold a model that is bound for another device.
        """
        from .._model.to_torch import to_torch

        return to_torch(self._to_read(names), self._opening.io, device, dtype)

    def to_pandas(self) -> Any:
        """Return a data frame with a row for each variable. No values are read."""
        from .._support.notebook import data_frame

        return data_frame(_columns(self._listing), self._notes_and_problems)

    def close(self) -> None:
        """Release what the format holds, such as a child process."""
        if not isinstance(self._opened, Provenance):
            self._listing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Checkpoint {self.uri!r}, {self.format}, {len(self):,} variables>"

    def _repr_html_(self) -> str:
        from .._support.notebook import MAX_ROWS, html_table

        facts = {"format": self.format, "view": self.view} | self._listing.totals()._asdict()
        columns = _columns(self._listing.take(range(len(self))[:MAX_ROWS]))
        rows = zip(*columns.values(), strict=True)
        return html_table(self.uri, facts, list(columns), rows, len(self), self._notes_and_problems)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _to_read(self, names: Iterable[str] | None) -> Listing:
        if isinstance(names, str):
            names = [names]
        listing = self._listing if names is None else self._listing.named(names)
        listing.check_expansion()
        return listing

    def __getstate__(self) -> dict[str, Any]:
        unread = {"_variables": {}, "_has_all": False, "_metadata": None}
        return vars(self) | unread | {"_opened": self._provenance}

    def _open(self) -> tuple[Listing, Opening]:
        # Not while unpickling: an error there would hang a multiprocessing pool.
        if isinstance(opened := self._opened, Provenance):
            opened = self._opened = opened.reopen()
        return opened

    @property
    def _notes_and_problems(self) -> list[str]:
        """The notes that every result which comes from this checkpoint carries."""
        return [*self.notes, *map(Loss, self.problems)]

    @property
    def _listing(self) -> Listing:
        return self._open()[0]

    @property
    def _opening(self) -> Opening:
        return self._open()[1]

    @property
    def _location(self) -> Location:
        return self._opening.request.location

    @property
    def _provenance(self) -> Provenance:
        return self._opened if isinstance(self._opened, Provenance) else self._opening.provenance()

    def _all_variables(self) -> dict[str, Variable]:
        if not self._has_all:
            variables = dict(zip(self._listing.names, self._listing.variables(), strict=True))
            variables.update(self._variables)
            self._variables, self._has_all = variables, True
        return self._variables


def _columns(listing: Listing) -> dict[str, list[Any]]:
    return {
        "name": list(listing.names),
        "shape": [spec.shape for spec in listing.specs],
        "dtype": [spec.dtype.name for spec in listing.specs],
        "parameters": [spec.parameters for spec in listing.specs],
        "nbytes": [spec.nbytes for spec in listing.specs],
    }


def open_checkpoint(
    uri: Uri,
    *,
    registry: Registry | None = None,
    storage_options: Mapping[str, Any] | None = None,
    format: str | None = None,
    partial: bool = False,
    view: ViewName = "stored",
    base: Uri | None = None,
) -> Checkpoint:
    """Read the metadata of the checkpoint at `uri`: a file, an index, a prefix or a folder.

    The format is told from the content unless `format` names one. A missing shard or a cut-off
    file is an error; with `partial` it goes to `problems`, and what is whole can be read.

    The `stored` view has every tensor in the files, and the `model` view the model's state dict. A
    `base` is the model to apply an adapter to, and means the model view.
    """
    if not isinstance(uri, Location):
        uri = (registry or default_registry()).locate(uri, storage_options)
    return Checkpoint(
        *open_listing(OpenRequest(uri, uri.url, format, partial, viewing_of(view, base, registry)))
    )
