"""A diffusers pipeline: an index of components, each of which is a model in its own folder.

    model_index.json    {"unet": ["diffusers", "UNet2DConditionModel"], "vae": [null, null], ...}
    unet/               config.json, and diffusion_pytorch_model.safetensors or an index of shards
                        diffusion_pytorch_model.fp16.safetensors is a variant of the same weights
    scheduler/          a component with no weights

Other weights in the root, such as an example adapter or a single-file copy, are no part of it.
"""

from collections.abc import Iterable

from ..._model.listing import Listing
from ..._support.errors import CorruptCheckpoint
from ..base import Format, Group
from ..target import Target

INDEX = "model_index.json"


class Pipeline(Format):
    name = "diffusers"

    def sniff(self, file: Target) -> bool:
        return file.name == INDEX and b"{" in file.head[:64] and b"<" not in file.head[:8]

    def find(self, folder: Target) -> Target | None:
        if not folder.has_file(INDEX):
            return None
        from .components import components_of

        index = folder.child(INDEX)
        # A single-file checkpoint often comes with the pipeline's configuration and no more.
        is_bare = self.sniff(index) and not any(each.weights for each in components_of(index))
        return None if is_bare else index

    def groups(self, folder: Target) -> Iterable[Group]:
        try:
            index = self.find(folder) if INDEX in (folder.entries or ()) else None
        except CorruptCheckpoint:
            index = folder.child(INDEX)  # Opening it will say what is wrong.
        # Not the folder itself, since a training run saves its pipeline above its steps.
        return [Group(index)] if index else []

    def open(self, target: Target) -> Listing:
        from .reader import open_pipeline

        return open_pipeline(target, self.name)


FORMAT = Pipeline()
