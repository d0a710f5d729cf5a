"""The model view: a chain of views that turns the stored tensors into the model's state dict."""

from .._model.listing import Listing
from .context import Context, View
from .gguf import as_source_model
from .modules import state_dict_named
from .quantized.view import dequantize
from .ranks.megatron import unstacked
from .tensorflow import by_keras_layer, without_suffixes
from .wrappers import unwrapped

_CHAIN: tuple[View, ...] = (
    state_dict_named,
    unstacked,
    as_source_model,
    without_suffixes,
    by_keras_layer,
    unwrapped,
    dequantize,
)


def model_view(listing: Listing, context: Context) -> Listing:
    for view in _CHAIN:
        listing = view(listing, context)
    return listing
