"""The convert operation, which writes chosen variables in another format."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from ....fs import InvalidArgument, Location, Registry
from ....fs._internal import Job, Progress, expect_progress, parallel_each, parse_size
from ..._documents.convert import ConvertedVariable, ConvertResult
from ..._engine.dtypes import DType
from ..._engine.packed import Mislabelled
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._opening.beside import config_in, folder_of
from ..._opening.checkpoint import Checkpoint
from ..._opening.request import Uri, Viewing, ViewName, located
from ..._support.errors import UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import Loss
from ..._views.parameters import configured_ties
from ..._views.quantized.signs import is_narrow, quantised_parts
from ..._views.renaming import Rules, parse_rules, prefix_rules, renamed
from ..inputs import Examination, Globs, as_list
from .encoding import as_read, widened
from .fitting import fitted, transposed
from .hdf5_writer import Hdf5Writer
from .loadable import Companions
from .output import INDEX_SUFFIX, Output
from .read_ahead import ReadAhead
from .writers import Entry, NpzWriter, SafetensorsWriter, Writer

_WRITERS = (SafetensorsWriter(), NpzWriter(), Hdf5Writer())
# Each of these turns a value that is too large into Inf or NaN, so an overflow can be seen.
_FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_ALIASES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_MAX_NAMED = 3
_MAX_EXCLUDED = 8


def convert(
    source: Uri | Checkpoint,
    destination: Uri,
    *,
    to: Literal["safetensors", "npz", "hdf5"] | None = None,
    include: Globs = None,
    exclude: Globs = None,
    strip_prefix: Globs = None,
    rename: Rules = None,
    dtype: str | None = None,
    max_shard_size: int | str | None = None,
    force: bool = False,
    dry_run: bool = False,
    registry: Registry | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
    strict: bool = False,
    view: ViewName | None = None,
    base: Uri | None = None,
    loadable: bool = False,
    like: Uri | Checkpoint | None = None,
    transpose: Globs = None,
) -> ConvertResult:
    """Write the chosen variables to a file, or to `model.*` in a folder, whole or not at all.

    The format is `to`, else the one that the name ends in. The globs apply to the source's names,
    then prefixes are stripped, then `rename` applies. `dtype` is for floating variables only.

    `transpose` swaps the last two axes. `like` gives another checkpoint's names, shapes and dtypes.
    `loadable` writes the model view as a folder for Transformers' `from_pretrained`.
    """
    single, writer = _destination(destination, to, registry, loadable)
    view = "model" if loadable else view
    floats = None if dtype is None else _float_dtype(str(dtype))
    shard_bytes = None if max_shard_size is None else parse_size(max_shard_size)
    if shard_bytes is not None and (writer.name != "safetensors" or not shard_bytes):
        raise InvalidArgument("Only safetensors can be sharded, and into more than 0 bytes.")
    rules = prefix_rules(as_list(strip_prefix)) + parse_rules(rename)

    with Examination(registry, strict=strict, view=view, base=base) as examination:
        checkpoint = examination.open(source)
        listing = examination.select(checkpoint, include, exclude)
        if not listing:
            raise InvalidArgument(f"{checkpoint.uri}: there is no variable to convert.")
        origins, notes = renamed(listing.names, rules, checkpoint.uri)
        reference = None if like is None else _reference(examination, like)
        companions = Companions(checkpoint, reference) if loadable else None
        if companions and reference is None:
            origins = companions.unwrapped(origins)
        listing, more = transposed(listing, origins, as_list(transpose))
        examination.notes += notes + more
        dtypes = {}
        if reference is not None:
            model = reference._listing
            ties = configured_ties(model, config_in(folder_of(reference._opening)))
            listing, origins, notes = fitted(listing, origins, model, ties)
            examination.notes += notes
            dtypes = {name: spec.dtype for name, spec, *_ in model}
        entries = _entries(listing, origins, writer, floats, dtypes)
        beside = {}
        if companions:
            entries = companions.settled(listing, entries)
            beside = companions.files(single.parent)
            examination.notes += companions.notes
        examination.notes += _recast_notes(checkpoint._listing, entries)
        if scaled := [x.name for x in entries if listing.traits(x.source.name).quantization]:
            examination.notes.append(
                Loss(
                    f"Loss: the scales and zero points of {some_names(scaled, _MAX_NAMED)} are "
                    "not written, only "
                    "the stored integers. They are in the source's metadata, and --view model "
                    "applies them."
                )
            )
        examination.refuse_caveats()
        io = checkpoint._opening.io
        with Job(io, workers, progress) as job:
            parallel_each(lambda entry: entry.source._resolve(), entries, io.small_width)
            shards = _sharded(entries, shard_bytes)
            output = Output(single, shards, [checkpoint, reference or checkpoint], force, beside)
            read = ReadAhead(job, io)
            if not dry_run:
                expect_progress(sum(entry.nbytes for entry in entries))
                metadata = {"format": "pt"} if loadable else _metadata(checkpoint)
                with output.publishing() as write_shards:
                    write_shards(lambda file, shard: writer.write(file, shard, read, metadata))
                    examination.notes += _overflow_notes(read.overflowed, entries)
                    examination.refuse_caveats()
                    job.conclude()  # The last chance to cancel comes before anything appears.

    written = tuple(
        ConvertedVariable(
            entry.name,
            entry.source.name,
            entry.source.shape,
            entry.dtype.name,
            entry.source.dtype.name,
            entry.nbytes,
            file.url,
            read.overflowed[entry.name],
        )
        for file, shard in zip(output.files, shards, strict=False)
        for entry in shard
    )
    examination.notes += _dtype_notes(written, writer, floats)
    result = ConvertResult(
        checkpoint.uri,
        single.parent.url if loadable else output.entry.url,
        writer.name,
        dry_run,
        tuple(file.url for file in [*output.files, *output.beside]),
        sum(entry.nbytes for entry in entries),
        written,
        (),
    )
    return examination.concluded(result)


def _reference(examination: Examination, like: Uri | Checkpoint) -> Checkpoint:
    """Open the checkpoint to imitate, in the view that was asked for and without the base."""
    viewing = examination.viewing and Viewing(examination.viewing.view)
    reference = examination.open(like, one_of_several=True, viewing=viewing)
    if not reference:
        raise InvalidArgument(f"{reference.uri}: has no variables for the output to be like.")
    return reference


def _destination(
    uri: Uri, to: str | None, registry: Registry | None, loadable: bool
) -> tuple[Location, Writer]:
    location = located(uri, registry)
    name = location.name.removesuffix(INDEX_SUFFIX)
    by_name = next((each for each in _WRITERS if name.lower().endswith(each.suffixes)), None)
    writer = by_name if to is None else next((w for w in _WRITERS if w.name == to), None)
    if to is not None and writer is None:
        raise InvalidArgument(f"Cannot write {to!r}. The formats are safetensors, npz and hdf5.")
    if loadable and (by_name or to not in (None, "safetensors")):
        raise InvalidArgument(f"{location.url}: --loadable writes a folder of safetensors.")
    is_folder = loadable or str(uri).endswith("/")
    if is_folder or ((found := location._stat_before_writing()) and found.is_folder):
        writer = writer or _WRITERS[0]
        return location.child(f"model{writer.suffixes[0]}"), writer
    if writer is None:
        raise InvalidArgument(
            f"{location.url}: the name does not tell the format. End it in .safetensors, .npz "
            "or .h5, or in / for a folder, or choose with --to."
        )
    return location if name == location.name else location.parent.child(name), writer


def _float_dtype(text: str) -> DType:
    name = _ALIASES.get(text, text)
    if name not in _FLOATS:
        raise InvalidArgument(f"Cannot cast to {text!r}. The dtypes are {', '.join(_FLOATS)}.")
    return DType.named(name)


def _entries(
    listing: Listing,
    origins: dict[str, str],
    writer: Writer,
    floats: DType | None,
    dtypes: Mapping[str, DType],
) -> list[Entry]:
    entries = []
    refused: dict[DType, list[str]] = {}
    for name, old in origins.items():
        is_text = name.encode(errors="replace").decode() == name
        objection = (
            writer.objection(name, origins) if name and is_text else "it is empty or not text"
        )
        if objection:
            raise InvalidArgument(
                f"{listing.origin.url}: {writer.name} cannot have a variable named {name!r}: "
                f"{objection}. Change it with --rename."
            )
        variable = listing[old]
        is_float = variable.dtype.kind == "float" and not isinstance(variable.dtype, Mislabelled)
        wanted = (floats if is_float else None) or (as_read(dtypes[name]) if dtypes else None)
        if (stored := _stored_dtype(variable, wanted, writer)) is None:
            refused.setdefault(wanted or variable.dtype, []).append(old)
        else:
            entries.append(Entry(name, stored, variable))
    if refused:
        raise _refusal(listing.origin.url, writer, refused)
    return entries


def _refusal(url: str, writer: Writer, refused: dict[DType, list[str]]) -> UnsupportedFeature:
    """Build an error that names every refused dtype, so that one more try is enough."""
    dtypes = " or ".join(
        f"{dtype} ({some_names(names, _MAX_NAMED)})" for dtype, names in refused.items()
    )
    others = [name for dtype, names in refused.items() if dtype.kind != "float" for name in names]
    remedies = []
    if any(dtype.kind == "float" for dtype in refused):
        remedies.append("Choose a float that it can hold, such as --dtype float32.")
    if others:
        flags = " ".join(f"--exclude {shlex.quote(name)}" for name in others[:_MAX_EXCLUDED])
        more = " and so on" if len(others) > _MAX_EXCLUDED else ""
        remedies.append(f"Leave {'them' if others[1:] else 'it'} out with {flags}{more}")
    return UnsupportedFeature(
        f"{url}: {writer.name} cannot hold the dtype {dtypes}. {' '.join(remedies)}"
    )


def _stored_dtype(variable: Variable, wanted: DType | None, writer: Writer) -> DType | None:
    dtype = wanted or (
        variable.dtype if variable.dtype.kind == "string" else as_read(variable.dtype)
    )
    if dtype is None:
        return None
    # No option could name a wider integer, and nothing is lost by one.
    return writer.stored_as(widened(dtype) if "int" in dtype.kind else dtype, variable.shape)


def _sharded(entries: list[Entry], most: int | None) -> list[list[Entry]]:
    """Group the entries into shards. One that is larger than `most` is a shard by itself."""
    shards: list[list[Entry]] = [[]]
    nbytes = 0
    for entry in entries:
        if most is not None and shards[-1] and nbytes + entry.nbytes > most:
            shards.append([])
            nbytes = 0
        shards[-1].append(entry)
        nbytes += entry.nbytes
    return shards


def _metadata(checkpoint: Checkpoint) -> dict[str, str]:
    """Choose the metadata to write. Transformers wants to be told the framework there."""
    if checkpoint.format == "safetensors":
        texts = {key: text for key, text in checkpoint.metadata.items() if isinstance(text, str)}
        # Any other key may describe the stored tensors: their names, packing, ranks or digest.
        kept = texts.keys() & {"format"} if checkpoint.steps else texts
        return {key: texts[key] for key in kept}
    return {"format": "pt"} if checkpoint.format in ("pytorch", "pytorch-dcp") else {}


def _dtype_notes(
    written: Sequence[ConvertedVariable], writer: Writer, floats: DType | None
) -> list[str]:
    changes = Counter(
        (each.source_dtype, each.dtype)
        for each in written
        if each.dtype != each.source_dtype and each.dtype != floats
    )
    notes = [
        f"{old} is written as {new} ({count:,} in all)." for (old, new), count in changes.items()
    ]
    if writer.name == "hdf5" and any(each.dtype == "bfloat16" for each in written):
        notes.append(
            "HDF5 has no bfloat16. It is opaque with a dtype attribute, as Keras writes it."
        )
    return notes


def _recast_notes(listing: Listing, entries: list[Entry]) -> list[str]:
    """Return a caveat if a quantised weight's codes are cast, or its scales are rounded."""
    cast = [
        entry
        for entry in entries
        if (own := entry.source.dtype).kind == "float" and own.name != entry.dtype.name
        if is_narrow(own) or entry.dtype.block_bytes <= own.block_bytes
    ]
    parts = quantised_parts(listing) if cast else ()
    spoilt = [entry.name for entry in cast if entry.source.name in parts]
    message = (
        f"Loss: the codes or scales of quantised weights are cast without being decoded, in "
        f"{some_names(spoilt, _MAX_NAMED)}. --view model decodes the weights first."
    )
    return [Loss(message)] if spoilt else []


def _overflow_notes(overflowed: Mapping[str, int], entries: list[Entry]) -> list[str]:
    floats = " or ".join(dict.fromkeys(x.dtype.name for x in entries if overflowed[x.name]))
    spoilt = [entry.name for entry in entries if overflowed[entry.name]]
    message = (
        f"Overflow: {sum(overflowed.values()):,} of the values are too large for {floats} "
        f"and are no longer finite, in {some_names(spoilt, _MAX_NAMED)}."
    )
    return [Loss(message)] if spoilt else []
