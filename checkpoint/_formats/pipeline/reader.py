"""Opens one variant of each component of a pipeline, and joins them under their names."""

from ....fs import NotFound
from ..._model.listing import Listing
from ..._support.errors import CUT_SHORT, NoSingleCheckpoint
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..base import list_with
from ..parts import open_parts
from ..sniffing import identify
from ..target import Target
from .components import PLAIN, Component, components_of


def open_pipeline(index: Target, format_name: str) -> Listing:
    components = components_of(index)
    present = [each for each in components if each.weights]
    if not present:
        raise NoSingleCheckpoint(f"{index.url}: no component that it names has weights beside it.")
    variant = _variant_of(present, index.url)

    def locate(component: Component) -> Target:
        return component.weights.get(variant) or component.weights[PLAIN]

    def open_component(component: Component, file: Target) -> Listing:
        return list_with(identify(file), file).prefixed(f"{component.folder.name}.")

    lacking = [each.folder for each in components if each.needs_weights and not each.weights]
    begun = [folder for folder in lacking if _is_begun(folder)]
    notes: list[str] = []
    # People leave out whole components on purpose, such as a text encoder that they have elsewhere.
    if absent := [folder.name for folder in lacking if folder not in begun]:
        notes.append(
            Caveat(f"{index.url}: names components that are absent: {some_names(absent)}.")
        )
    if variant != PLAIN:
        which = some_names([each.folder.name for each in present if variant in each.weights])
        notes.append(f"{index.parent.url}: the {variant} variant was opened, of {which}.")
    own = Listing(
        files={index.url: index.blob.size},
        problems=[*map(_no_weights, begun)],
        notes=notes,
        format=format_name,
    )
    return Listing.join([own, *open_parts(index, present, locate, open_component)])


def _variant_of(components: list[Component], url: str) -> str:
    """Choose a variant that diffusers could load: each component has it, or has plain weights."""
    offered = {variant for each in components for variant in each.weights}
    possible = offered.intersection(*(x.weights for x in components if PLAIN not in x.weights))
    for usual in PLAIN, "fp16", "bf16":
        if usual in possible:
            return usual
    if len(possible) != 1:
        raise NoSingleCheckpoint(
            f"{url}: its components have the variants {some_names(sorted(offered - {PLAIN}))}, and "
            "no one of them is clearly the pipeline. Open a component's file."
        )
    return possible.pop()


def _is_begun(folder: Target) -> bool:
    entries = folder.parent.entries
    is_there = entries is None or folder.name in entries
    return is_there and (bool(folder.entries) or folder.has_file("config.json"))


def _no_weights(folder: Target) -> NotFound:
    held = f", only {some_names(list(folder.entries))}" if folder.entries else ""
    return NotFound(f"{folder.url}: this component has no whole set of weights{held}. {CUT_SHORT}")
