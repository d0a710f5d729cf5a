"""Finds the code that a JSON config asks for: in Keras's layers, or as remote code."""

import builtins
import re
from collections.abc import Iterator
from typing import Any

_KERAS_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "FlaxLayer", "JaxLayer")
_KERAS_MODULES = re.compile(
    r"(tf_|tensorflow\.)?keras(\.src)?(\.legacy)?\.(activations|constraints|dtype_policies|engine"
    r"|initializers|layers|losses|metrics|models|ops|optimizers|quantizers|regularizers"
    r"|backend\.torch\.optimizers)"
    r"(\.[a-z]\w*)*"
)
_KERAS_TOP = re.compile(r"Model|Sequential|\w*DTypePolicy(Map)?|Input(Spec)?|KerasTensor")
_REMOTE_CODE_KEYS = ("auto_map", "custom_pipelines", "trust_remote_code")
_COMPONENT = re.compile(
    r"_class_name|(unet|transformer|vae|scheduler|tokenizer|text_encoder)(_\d)?"
)
_LIBRARIES = ("diffusers", "transformers")


def keras_code(config: Any) -> Iterator[str]:
    """Describe each object that carries code, or comes from outside Keras's building blocks."""
    for entry in _objects(config):
        kind, module, settings = entry.get("class_name"), entry.get("module"), entry.get("config")
        if not isinstance(kind, str):
            continue
        if kind in _KERAS_CODE:
            name = settings.get("name") if isinstance(settings, dict) else None
            what = "a lambda's bytecode" if kind == "__lambda__" else f"a {kind} layer"
            yield f"{what}, {name!r}" if isinstance(name, str) else what
        elif module is not None:
            name = settings if kind == "function" and isinstance(settings, str) else kind
            if not _is_of_keras(str(module), name):
                yield f"{module}.{name}"


def _is_of_keras(module: str, name: str) -> bool:
    if module == "builtins":  # So Keras writes a function that it will look up among its own.
        return not hasattr(builtins, name)
    if module in ("keras", "tf_keras"):
        return _KERAS_TOP.fullmatch(name) is not None
    return _KERAS_MODULES.fullmatch(module) is not None


def remote_code(config: Any) -> list[str]:
    """Return the keys or classes by which a config asks for code that comes with the model."""
    keys = [key for entry in _objects(config) for key in _REMOTE_CODE_KEYS if entry.get(key)]
    if isinstance(config, list):  # The modules of a Sentence Transformer.
        kinds = (x["type"] for x in config if isinstance(x, dict) and "path" in x and "type" in x)
        keys += [str(x) for x in kinds if not str(x).startswith("sentence_transformers.")]
    elif isinstance(config, dict) and "_class_name" in config:
        # A pipeline names itself or a component by a module, and the class in it.
        for key, value in config.items():
            match value:
                case [str(module), str()] if _COMPONENT.fullmatch(key) and module not in _LIBRARIES:
                    keys.append(key)
    return list(dict.fromkeys(keys))


def _objects(document: Any) -> Iterator[dict[str, Any]]:
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)
