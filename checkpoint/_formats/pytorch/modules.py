"""Recognises pickled modules, and the other objects whose tensors have names of their own."""

from collections.abc import Callable
from typing import Any

from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Dict, Record, fields_of, is_record

PARTS = ("_parameters", "_buffers", "_modules")
PERSISTENT = "._reconstruct_persistent_obj"
"""How StyleGAN and its successors pickle a module: a call, with its source and its `__dict__`."""
NESTED_TENSORS = (
    "torch._utils._rebuild_nested_tensor",
    "torch.nested._internal.nested_tensor._rebuild_njt",
)

Renaming = Callable[[str], str | None]
"""Gives a tensor's path within an object as the object itself would, or None if it would not."""

_BOOKKEEPING = frozenset(
    (*PARTS, "training", "_non_persistent_buffers_set", "_is_full_backward_hook", "_backend")
)
_PADDLE_NAMES = "StructuredToParameterName@@"


def is_module_dict(value: Any) -> bool:
    """Tell whether `value` is the `__dict__` of a module, taken out of it."""
    return type(value) is Dict and "_modules" in value and all(x in value[::2] for x in PARTS)


def transient_buffers(attributes: dict[str, Any], budget: Budget) -> set[str]:
    """Return the names of the buffers that `state_dict()` leaves out."""
    names: Any = attributes.get("_non_persistent_buffers_set")
    if is_record(names, "builtins.set"):
        names = names.args[0] if names.args else None
    if type(names) is not list:
        return set()
    budget.spend(len(names))
    return {name for name in names if type(name) is str}


def is_bookkeeping(attribute: str) -> bool:
    """Tell whether every module has that attribute, so that it says nothing about this one."""
    return attribute in _BOOKKEEPING or (attribute.startswith("_") and "_hooks" in attribute)


def is_stock_layer(kind: str) -> bool:
    """Tell whether the class is PyTorch's own and no container, so that its settings are dull."""
    is_stock = kind.removeprefix("__torch__.").startswith(("torch.nn.", "torch.ao."))
    return is_stock and ".container." not in kind and not kind.endswith(".Module")


def state_dict_paths(module_dict: Dict, budget: Budget) -> Renaming:
    """Return what turns a path into a module's `__dict__` into one in its `state_dict()`."""
    transient = transient_buffers(fields_of(module_dict, budget), budget)

    def renamed(path: str) -> str | None:
        part, _, rest = path.partition(".")
        return rest if part in PARTS and not (part == "_buffers" and rest in transient) else None

    return renamed


def own_paths(record: Record, budget: Budget) -> Renaming | None:
    """Return what gives the record's tensors their names, if it pickles them by position."""
    kind, state = record.kind, record.state
    if kind in NESTED_TENSORS:
        return lambda path: path.partition(".")[2] if path.startswith("components.") else None
    if kind == "builtins.tuple" and is_paddle_tensor(record):
        names = {"1": ""}
    elif ".quantized." in kind and ".conv" in kind and type(state) is tuple and len(state) == 15:
        names = {"10": "weight", "11": "bias"}
    elif kind.endswith("tflib.network.Network"):  # StyleGAN for TensorFlow.
        pairs = fields_of(state, budget).get("variables")
        names = {
            f"variables.{at}.1": pair[0]
            for at, pair in enumerate(pairs if type(pairs) is list else ())
            if type(pair) is tuple and pair and type(pair[0]) is str
        }
    else:
        return None
    return lambda path: names.get(path, path)


def without_source(record: Record, budget: Budget) -> Dict:
    """Return a persistent module's fields, but for its source, which every layer repeats."""
    fields = fields_of(record.args[0], budget)
    if "module_src" in fields:
        fields["module_src"] = "<source code>"
    return Dict(item for pair in fields.items() for item in pair)


def is_paddle_tensor(record: Record) -> bool:
    """Outside a state dict, Paddle pickles a tensor as the call `tuple((name, array))`."""
    match record.kind, record.args:
        case "builtins.tuple", ((str(), Record()),):
            return True
    return False


def is_paddle(value: Any) -> bool:
    """Tell whether Paddle wrote `value`, so that the uint16 arrays in it stand for bfloat16."""
    if type(value) is Dict:
        return _PADDLE_NAMES in value and _PADDLE_NAMES in value[::2]
    return isinstance(value, Record) and is_paddle_tensor(value)
