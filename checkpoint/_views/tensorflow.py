"""Gives the variables of TensorFlow and Keras plain names, and leaves out their bookkeeping."""

import re
from collections.abc import Mapping
from typing import Any

from .._model.listing import Listing
from .context import Context
from .renaming import left_out, with_names

_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOOKKEEPING = re.compile(
    r"_CHECKPOINTABLE_OBJECT_GRAPH|\.OPTIMIZER_SLOT|keras_api/metrics/"
    r"|\.ATTRIBUTES/(OBJECT_CONFIG_JSON|ITERATOR\w*)"
)
# A graph's optimizer names each slot after its variable.
_GRAPH_SLOT = re.compile(
    r"(.+)/((?:Adam(?:W|WeightDecay\w*)?|Momentum|RMSProp|Adagrad|Adadelta|Ftrl)(?:_\d)?|adam_[mv])"
)
_GRAPH_COUNTER = re.compile(r"(.*/)?(global_step|beta[12]_power(_\d+)?)")
_KERAS_STATE = re.compile(r"(\w*optimizer|_?metrics|_?compile_metrics|_?loss_tracker)/")
_KERAS_NORM = re.compile(r"/((?:.*/)?(batch_)?normalization(?:_\d+)?/vars)")


def without_suffixes(listing: Listing, context: Context) -> Listing:
    if not str(listing.format).startswith("tensorflow"):
        return listing

    def kind_of_state(name: str) -> str | None:
        if (slot := _GRAPH_SLOT.fullmatch(name)) and slot[1] in listing:
            return slot[2]
        found = _BOOKKEEPING.search(name) or _GRAPH_COUNTER.fullmatch(name)
        return found and found[0]

    model = left_out(listing, [*map(kind_of_state, listing.names)])
    names = [name.removesuffix(_SUFFIX) for name in model.names]
    return with_names(model, names, f"stripped {_SUFFIX!r}")


def by_keras_layer(listing: Listing, context: Context) -> Listing:
    if listing.format != "hdf5":
        return listing
    attributes = listing.load_metadata()
    if "layer_names" in attributes or "layer_names" in _of(attributes, "model_weights"):
        state = [re.match("optimizer_weights/", name) for name in listing.names]
        model = left_out(listing, [match and match[0] for match in state])
        names = [*map(_keras_2_name, model.names)]
    elif listing and all(re.search(r"(?<![^/])vars/[^/]+$", name) for name in listing.names):
        state = [_KERAS_STATE.match(name) for name in listing.names]
        model = left_out(listing, [match and match[0] for match in state])
        names = [_keras_3_name(name, attributes) for name in model.names]
    else:
        return listing
    return with_names(model, names, "named the weights after their Keras layers")


def keras_statistics(attributes: Mapping[str, Any], model: Listing) -> set[str]:
    """Return the model view's names for the statistics of Keras 3's layers, which only number them.

    They are all that a Normalization has, and the last two of a BatchNormalization.
    """
    found: set[str] = set()
    for group in filter(None, (_KERAS_NORM.fullmatch(str(key)) for key in attributes)):
        names = (_keras_3_name(f"{group[1]}/{number}", attributes) for number in range(4))
        found.update([name for name in names if name in model][-2 if group[2] else 0 :])
    return found


def _keras_2_name(path: str) -> str:
    """A layer's group holds each weight under its full name, which mostly has the layer's too."""
    whole = path.removeprefix("model_weights/").removesuffix(":0")
    layer, _, weight = whole.partition("/")
    return weight if layer in weight.split("/")[:-1] else whole


def _keras_3_name(path: str, attributes: Mapping[str, Any]) -> str:
    """Keras 3 files a layer under its class or attribute, and its weights by number alone."""
    *groups, _, number = path.split("/")
    enclosing = ("/".join([*groups[: depth + 1], "vars"]) for depth in range(len(groups)))
    names = [_of(attributes, each).get("name") for each in enclosing]
    if names and not isinstance(names[-1], str):
        return path  # Early releases of Keras 3 did not save layers' names.
    return "/".join([*(name for name in names if isinstance(name, str)), number])


def _of(attributes: Mapping[str, Any], path: str) -> Mapping[str, Any]:
    found = attributes.get(f"/{path}")
    return found if isinstance(found, dict) else {}
