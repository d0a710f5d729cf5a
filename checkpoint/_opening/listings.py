"""Reads the listing that a request asks for: detects the format, lists it, and takes the view."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...fs import AccessDenied
from .._formats.base import list_with
from .._formats.target import Target
from .._model.listing import Listing
from .._model.rows import TensorSpec
from .._model.variable import VariableOrigin
from .._support.errors import parsing
from .._support.notes import Caveat
from .detect import detect
from .folders import find_ranks
from .parts import is_of_a_rank, part_notes
from .request import OpenRequest
from .validation import validated

if TYPE_CHECKING:
    from .._views.context import Context


def stored_listing(request: OpenRequest, target: Target) -> tuple[Listing, Target]:
    """Return the checked listing of what is stored at `target`, and the file that gave it."""
    with parsing(target.url):
        reader, entry = detect(target, request.format)
        if request.viewing.view == "model" and is_of_a_rank(entry.name) and _is_in(entry, target):
            # The stored view opens a folder's only file, even if the other ranks' are missing.
            reader, entry = find_ranks(entry.parent, [reader].__iter__) or (reader, entry)
    with parsing(entry.url):
        listing = list_with(reader, entry)
        try:
            if listing.problems and not request.partial:
                raise listing.problems[0]
            around = _surroundings(target._inside or target, entry, listing)
            if entry._stored_in or entry.location._archives():
                from .archives import with_wrappings

                listing = with_wrappings(listing, target, entry)
            listing = checked(listing, target)
            if request.viewing.view == "stored" and any(map(_may_be_packed, listing.spec_counts())):
                from .._views.quantized.signs import with_hint

                listing = with_hint(listing)
            return listing.replace(notes=[*listing.notes, *around]), entry
        except BaseException:
            listing.close()
            raise


def _is_in(entry: Target, target: Target) -> bool:
    return (target._inside or target)._is_folder and entry.is_file


def checked(listing: Listing, target: Target) -> Listing:
    stored = sum(listing.files.values())
    for root in (target._inside or target).location._archives():  # Or expansions would multiply.
        stored = min(stored, root.backend.unpacking.stored_bytes)
    origin = VariableOrigin(target.url, stored)
    return validated(listing.replace(origin=origin))


def _may_be_packed(spec: TensorSpec) -> bool:
    """Tell whether a tensor could be part of a quantised weight, which most listings rule out."""
    dtype = spec.dtype
    is_narrow = dtype.block_bytes == 1 or dtype.name in ("int16", "int32", "uint32")
    is_packed = is_narrow and dtype.kind != "bool" and len(spec.shape) > 1
    return is_packed or dtype.name == "uint8" or spec.traits.quantization is not None


def _surroundings(target: Target, entry: Target, listing: Listing) -> list[str]:
    """Return the notes on what the path that was given holds, or belongs to, besides `listing`."""
    notes = part_notes(entry, listing)
    if target._is_folder and entry is not target:
        from .neighbours import other_weights_notes

        notes += other_weights_notes(target, entry, listing)
    return notes


def model_listing(listing: Listing, entry: Target) -> tuple[Listing, Mapping[str, Any] | None]:
    """Return the model view of `listing`, and what `adapter_config` says of it."""
    from .._views.lora import adapter_config
    from .._views.model import model_view

    if listing.format == "diffusers":
        from .._views.components import by_component

        def view_part(part: Listing, name: str) -> Listing:
            context = _context_of(entry.sibling(name))
            part = model_view(part, context)
            if adapter_config(part, context) is None:
                return part
            note = Caveat(f"{context.url}: holds an adapter's tensors, which are not merged.")
            return part.replace(notes=[*part.notes, note])

        return by_component(listing, view_part), None
    context = _context_of(entry)
    listing = model_view(listing, context)
    return listing, adapter_config(listing, context)


def _context_of(entry: Target) -> "Context":
    from .._encodings.json_text import read_json
    from .._views.context import Context

    folder = entry.parent if entry.is_file else entry

    def read_beside(name: str) -> Any:
        try:
            file = folder.child(name)
            return read_json(file.blob) if file.is_file else None
        except AccessDenied:
            if folder.entries and name in folder.entries:
                raise
            return None  # A bucket that hides its listing says so of what is not there.

    return Context(entry.url, read_beside)
