"""Reads what kind of model this is from config.json, GGUF's metadata or a Keras config."""

import json
from collections.abc import Mapping, Sized
from typing import Annotated, Any, TypedDict

from .._model.metadata import to_json
from .._views.parameters import text_config

_MAX_TEXT = 100
# The keys of config.json, and after them GGUF's, without the architecture that starts them.
_KEYS = {
    "layers": "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers "
    "block_count",
    "width": "hidden_size n_embd d_model dim embedding_length",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings n_positions n_ctx max_seq_len seq_length "
    "max_target_positions context_length",
    "experts": "num_local_experts num_experts n_routed_experts expert_count",
}


class Architecture(TypedDict):
    architecture: Annotated[str | None, "Null, as are the next five, if the files do not say."]
    layers: Annotated[int | None, "Of an encoder and a decoder together."]
    width: int | None
    vocabulary: int | None
    context: int | None
    experts: int | None


def architecture_of(config: Mapping[str, Any], metadata: Mapping[str, Any]) -> Architecture:
    if isinstance(name := metadata.get("general.architecture"), str):
        own = {str(key).removeprefix(f"{name}."): value for key, value in metadata.items()}
        if isinstance(tokens := metadata.get("tokenizer.ggml.tokens"), Sized):
            own.setdefault("vocab_size", len(tokens))
        return _from(name, own)
    if keras := _keras_model(metadata):
        layers = [x for x in _keras_layers(keras) if x.get("class_name") != "InputLayer"]
        return _from(f"Keras {keras['class_name']}", {"num_layers": len(layers)})
    classes = config.get("architectures")
    name = classes[0] if classes and isinstance(classes, list) else config.get("_class_name")
    name = name or config.get("model_type")
    if not isinstance(name, str):
        return _from(None, {})  # Many programs have a config.json.
    if not classes and name.islower():
        name = name.capitalize()
    found = _from(name, text_config(config))
    encoder = _number(config, "encoder_layers num_layers")
    decoder = _number(config, "decoder_layers num_decoder_layers") or encoder
    if config.get("is_encoder_decoder") and encoder and decoder:
        found["layers"] = encoder + decoder
    return found


def _from(name: str | None, settings: Mapping[str, Any]) -> Architecture:
    return Architecture(
        architecture=name and to_json(name[:_MAX_TEXT]),
        layers=_number(settings, _KEYS["layers"]),
        width=_number(settings, _KEYS["width"]),
        vocabulary=_number(settings, _KEYS["vocabulary"]),
        context=_number(settings, _KEYS["context"]),
        experts=_number(settings, _KEYS["experts"]),
    )


def _number(settings: Mapping[str, Any], keys: str) -> int | None:
    values = map(settings.get, keys.split())
    return next((value for value in values if type(value) is int and 0 < value < 2**63), None)


def _keras_model(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    text = metadata.get("model_config") or metadata.get("config")
    try:
        model = json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return {}
    return model if isinstance(model, dict) and isinstance(model.get("class_name"), str) else {}


def _keras_layers(model: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    config = model.get("config")
    layers = config.get("layers") if isinstance(config, dict) else config
    return [x for x in layers if isinstance(x, dict)] if isinstance(layers, list) else []
