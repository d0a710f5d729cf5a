"""Rewrites a base model's rows so that reading them gives the weights with an adapter merged in."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ....fs import InvalidArgument
from ..._engine.dtypes import DType
from ..._model.listing import Listing
from ..._model.rows import Row, TensorSpec
from ..._support.errors import CorruptCheckpoint, UnsupportedFeature
from ..._support.names import some_names
from ..._support.notes import about
from . import CONFIG, values
from .settings import Settings, check_supported

_PART = re.compile(
    r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.default)?(?:\.weight|(\.bias))?"
)
_PEFT_OWN = re.compile(r"(?<![^.])(lora_\w+|modules_to_save|original_module|token_adapter)(?![^.])")
_LAYOUTS = ({"A", "B"}, {"A", "B", "B.bias"}, {"embedding_A", "embedding_B"})
_PLAIN_FLOATS = ("float16", "bfloat16", "float32", "float64")
_MAX_PREFIX_PARTS = 3

_Parts = dict[str, Row]
"""The tensors that adapt one module, by what follows `lora_` in their names."""


def merged(adapter: Listing, config: Mapping[str, Any], base: Listing) -> Listing:
    """Return `base` with `adapter` applied, under the base's names, and with the files of both."""
    url = adapter.origin.url
    check_supported(config, url)
    modules, saved = _sorted_out(adapter)
    settings = Settings(config, list(modules), url)
    in_base = _naming([name for name in modules if f"{name}.weight" not in saved], saved, base)
    rows = {row.name: row for row in base}
    notes = _replace_saved(rows, saved, modules, in_base, settings)
    merge = _Merge(rows, settings, url, base.origin.url)
    is_whole = not (base.problems or adapter.problems)
    merge.apply({name: (in_base(name), parts) for name, parts in modules.items()}, is_whole)
    notes += _untied_notes(base, rows)

    kind = "DoRA" if settings.is_dora else "rsLoRA" if settings.is_stabilised else "LoRA"
    steps = [*adapter.steps, *(f"in the base, {step}" for step in base.steps)]
    steps.append(f"merged a {kind} into {len(modules):,} of the weights of {base.origin.url}")
    notes = [*adapter.notes, *(about(base.origin.url, note) for note in base.notes), *notes]
    return Listing.join([adapter, base]).with_rows(rows.values()).replace(steps=steps, notes=notes)


def _sorted_out(adapter: Listing) -> tuple[dict[str, _Parts], dict[str, Row]]:
    """Return the adapted modules, and the tensors that were saved whole, by the model's names."""
    modules: dict[str, _Parts] = defaultdict(dict)
    saved = {}
    for row in adapter:
        name = row.name.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if match := _PART.fullmatch(name):
            modules[match[1]][match[2] + (match[3] or "")] = row
        elif _PEFT_OWN.search(name):
            message = f"an adapter with a tensor such as {row.name!r} cannot be applied."
            raise UnsupportedFeature(f"{adapter.origin.url}: {message}")
        else:
            saved[name] = row
    if not modules and not adapter.problems:
        raise CorruptCheckpoint(f"{adapter.origin.url}: the adapter has no lora_A or lora_B.")
    return modules, saved


def _naming(modules: list[str], saved: dict[str, Row], base: Listing) -> Callable[[str], str]:
    """Return a function from the adapter's names to the base's.

    A model with a head keeps its body under a prefix such as `transformer.`, and the base may have
    been saved with or without it.
    """
    wanted = [f"{module}.weight" for module in modules] or list(saved)
    if not wanted or any(name in base for name in wanted):
        return lambda name: name
    first, parts = wanted[0], wanted[0].split(".")
    for count in range(1, min(_MAX_PREFIX_PARTS + 1, len(parts) - 1)):
        prefix = ".".join(parts[:count]) + "."
        if first.removeprefix(prefix) in base:
            return lambda name: name.removeprefix(prefix)
    longer = [name.removesuffix(first) for name in base.names if name.endswith(f".{first}")]
    return lambda name: longer[0] + name if len(longer) == 1 else name


def _replace_saved(
    rows: dict[str, Row],
    saved: dict[str, Row],
    modules: dict[str, _Parts],
    in_base: Callable[[str], str],
    settings: Settings,
) -> list[str]:
    """Put the tensors that were saved whole in place of the base's, and return notes on that."""
    replacing = [row for name, row in saved.items() if in_base(name) in rows]
    matrices = {row.spec.shape for row in replacing if len(row.spec.shape) == 2}
    added, resized, copies = [], [], []
    for name, row in saved.items():
        own, old = in_base(name), rows.get(in_base(name))
        if old is None:
            is_trained = name.rpartition(".")[0] in modules or any(
                f"{module}." in name for module in settings.saved_modules
            )
            if row.spec.shape in matrices and not is_trained:
                copies.append(own)  # PEFT saves a tied head beside its embedding.
                continue
            added.append(own)
        elif old.spec.shape != row.spec.shape:
            resized.append(own)
        dtype = row.spec.dtype
        if old and dtype.name in _PLAIN_FLOATS and old.spec.dtype.name in _PLAIN_FLOATS:
            dtype = old.spec.dtype
        if dtype != row.spec.dtype:
            row = Row(own, TensorSpec(row.spec.shape, dtype), partial(values.cast, row, dtype))
        rows[own] = row._replace(name=own)
    notes = (
        (added, "The adapter adds {}, which the base lacks."),
        (resized, "The adapter changes the shape of {}."),
        (copies, "Left out, as the base does, since it is tied to the embedding: {}."),
    )
    return [note.format(some_names(names)) for names, note in notes if names]


class _Merge:
    """Replaces the weights in `rows` by merged ones."""

    def __init__(self, rows: dict[str, Row], settings: Settings, url: str, base_url: str) -> None:
        self._rows = rows
        self._settings = settings
        self._url = url
        self._base_url = base_url

    def apply(self, modules: dict[str, tuple[str, _Parts]], is_whole: bool) -> None:
        """`modules` has each one's name in the base. If not `is_whole`, some may be lost."""
        found = {}
        for module, (own, parts) in modules.items():
            weight = self._rows.get(f"{own}.weight") or self._rows.get(f"{own}.in_proj_weight")
            if weight and (is_whole or self._has_all(parts)):
                self._check_parts(module, parts)
                found[module] = weight, parts, self._orientations(module, weight, parts)
            elif is_whole:
                raise self._mismatch(f"it adapts {module!r}, and the base has no such weight")
            elif weight:
                del self._rows[weight.name]  # Unmerged, it would be a wrong value.
        seen = {ways[0] for _, parts, ways in found.values() if len(ways) == 1 and "A" in parts}
        for module, (weight, parts, ways) in found.items():
            is_transposed = ways[0] if len(ways) == 1 else self._square_is_transposed(weight, seen)
            self._merge(module, weight, parts, is_transposed)

    def _has_all(self, parts: _Parts) -> bool:
        has_magnitude = "magnitude_vector" in parts
        layout = parts.keys() - {"magnitude_vector"}
        return layout in _LAYOUTS and has_magnitude == self._settings.is_dora

    def _check_parts(self, module: str, parts: _Parts) -> None:
        if not self._has_all(parts):
            raise CorruptCheckpoint(
                f"{self._url}: {module!r} has {some_names([f'lora_{x}' for x in parts])}, which is "
                f"not what use_dora={self._settings.is_dora} in {CONFIG} needs."
            )
        for row in parts.values():
            if row.spec.dtype.name not in _PLAIN_FLOATS:
                raise UnsupportedFeature(f"{self._url}: {row.name!r} is {row.spec.dtype}.")

    def _orientations(self, module: str, weight: Row, parts: _Parts) -> list[bool]:
        """Return whether the weight is [in, out], as far as the shapes can tell."""
        a, b = (row.spec.shape for row in _factors(parts))
        if min(len(a), len(b)) < 2 or b[1:] != (a[0], *[1] * (len(a) - 2)):
            raise CorruptCheckpoint(
                f"{self._url}: the factors of {module!r}, {list(b)} and {list(a)}, do not multiply."
                " A save from ZeRO-3 or FSDP may not have gathered them."
            )
        product, shape = (b[0], *a[1:]), weight.spec.shape
        ways = [False] * ("A" in parts and shape == product)
        ways += [True] * (len(shape) == 2 and shape == product[::-1])
        if not ways:
            raise self._mismatch(
                f"its factors for {module!r} make {list(product)}, and the base's weight is "
                f"{list(shape)}"
            )
        return ways

    def _square_is_transposed(self, weight: Row, seen: set[bool]) -> bool:
        """PEFT goes by each layer's class, and its config records only the last one's answer."""
        parent = ".".join(weight.name.split(".")[:-2])
        fused, bias = (self._rows.get(f"{parent}.c_attn.{x}") for x in ("weight", "bias"))
        if fused and bias and len(set(fused.spec.shape)) == 2:  # GPT-2's attention.
            return fused.spec.shape[1:] == bias.spec.shape
        if seen - {self._settings.fan_in_fan_out}:
            raise UnsupportedFeature(
                f"{self._url}: nothing tells whether the square {weight.name!r} is transposed, "
                f"since other layers contradict fan_in_fan_out={self._settings.fan_in_fan_out}."
            )
        return self._settings.fan_in_fan_out

    def _merge(self, module: str, weight: Row, parts: _Parts, is_transposed: bool) -> None:
        a, b = _factors(parts)
        scale, outputs = self._settings.scale(module, a.spec.shape[0]), b.spec.shape[0]
        magnitude, extra = parts.get("magnitude_vector"), parts.get("B.bias")
        for row in magnitude, extra:
            if row and row.spec.size != outputs:
                raise CorruptCheckpoint(
                    f"{self._url}: {row.name!r} has {row.spec.size:,} values, not {outputs:,}."
                )
        self._put(weight, partial(values.weight, weight, a, b, magnitude, scale, is_transposed))
        if extra:
            bias = self._rows.get(weight.name.removesuffix("weight") + "bias")
            if bias is None or bias.spec.shape != extra.spec.shape:
                raise self._mismatch(f"it adds to a bias of {module!r} that the base does not have")
            self._put(bias, partial(values.bias, bias, extra, scale))

    def _put(self, row: Row, build: Callable[[DType], Any]) -> None:
        dtype = row.spec.dtype
        if dtype.kind == "float" and dtype.block_elements > 2:  # GGUF's blocks.
            dtype = DType.named("float32")
        if dtype.name not in _PLAIN_FLOATS:
            raise UnsupportedFeature(
                f"{self._base_url}: {row.name!r} is {dtype}, which an adapter cannot be added to."
            )
        spec = TensorSpec(row.spec.shape, dtype)
        self._rows[row.name] = Row(row.name, spec, partial(build, dtype))

    def _mismatch(self, why: str) -> InvalidArgument:
        return InvalidArgument(f"{self._url}: is not an adapter for {self._base_url}: {why}.")


def _factors(parts: _Parts) -> tuple[Row, Row]:
    return (
        (parts["A"], parts["B"]) if "A" in parts else (parts["embedding_A"], parts["embedding_B"])
    )


def _untied_notes(base: Listing, rows: dict[str, Row]) -> list[str]:
    tied = (row for row in base if row.spec.traits.tie is not None and row.name in rows)
    names = [row.name for row in tied if rows[row.name].spec is not row.spec]
    note = f"The base ties {some_names(names)} to other weights, which do not change with them."
    return [note] if names else []
