"""Builds the listing of one HDF5 file from the child's list of its datasets."""

from collections.abc import Iterator
from functools import cache, partial
from math import prod
from typing import Any

from ....fs import Blob, CkptlensError, limits
from ..._engine.source import Source
from ..._model.listing import Check, Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, CutShort
from ..._support.notes import Caveat, unexplained_bytes
from .dataset import Dataset, Element
from .file import File, refusal


def open_file(whole: Blob, start: int, archive_size: int | None = None) -> Listing:
    """List the file whose superblock is at `start`. `archive_size` is that of any zip around it."""
    blob = whole.window(start, whole.size - start) if start else whole
    file = File(blob, archive_size or whole.size)
    problems: list[CkptlensError] = []
    if file.superblock.size > blob.size:
        problems.append(
            CutShort(
                f"{blob.url}: the HDF5 superblock gives the file {start + file.superblock.size:,} "
                f"bytes, but it has only {whole.size:,}."
            )
        )
    survey = partial(file.survey, header=file.superblock.root, max_depth=limits.nesting)
    try:
        (datasets, elements, damage, external_links), _ = survey(
            "list", f"{blob.url}: the HDF5 file", max_count=limits.variables
        )
    except CorruptCheckpoint as error:
        raise (problems[0] if problems else error) from None
    problems += [refusal(f"{blob.url}: {name!r}", "damaged", detail) for name, detail in damage]

    @cache
    def attributes() -> Any:
        return survey("attributes", f"{blob.url}: an attribute")[0]

    def check_attributes() -> bool:
        attributes()
        return False

    return Listing.of(
        _rows(file, datasets, [Element(**fields) for fields in elements]),
        files={whole.url: whole.size},
        metadata=attributes,
        problems=problems,
        notes=_notes(external_links)
        + unexplained_bytes(blob.url, blob.size - file.superblock.size, "follow its HDF5 data"),
        checks=[Check(f"{blob.url} (attributes)", check_attributes)],
        close=file.kept.clear,
    )


def _rows(file: File, datasets: list[Any], elements: list[Element]) -> Iterator[Row]:
    dtypes = [element.dtype() for element in elements]
    specs: dict[str, TensorSpec] = {}  # Keyed by text, because crafted shapes could collide.
    # Plain rows are read in long runs that pass the block cache by. From remote storage those would
    # fetch again what came with the metadata, and in a deflated file they would inflate it again.
    plain = [
        file.blob.is_local and not (file.blob._in_turn or each.big_endian or each.kind == "string")
        for each in elements
    ]
    for name, outer_shape, number, storage in datasets:
        element, dtype = elements[number], dtypes[number]
        if (key := f"{number}{outer_shape}") not in specs:
            shape = (*outer_shape, *element.axes)
            specs[key] = TensorSpec(shape, dtype, prod(shape) * element.stored_bytes)
        spec = TensorSpec((), dtype, 0) if storage == "null" else specs[key]
        if plain[number] and isinstance(storage, int):
            yield Row(name, spec, file.blob, storage)
        else:
            dataset = Dataset(file, name, spec.shape, dtype, element, storage)
            yield Row(name, spec, partial(_source, dataset))


def _notes(external_links: list[str]) -> list[str]:
    if not external_links:
        return []
    more = f" and {len(external_links) - 1:,} more" if len(external_links) > 1 else ""
    return [Caveat(f"Links to other files are not followed: {external_links[0]!r}{more}.")]


def _source(dataset: Dataset) -> Source:
    from .sources import source_for  # It imports NumPy.

    return source_for(dataset)
