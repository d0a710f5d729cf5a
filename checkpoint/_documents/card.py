"""Says what model a checkpoint holds: its kind, its true number of parameters and its memory."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

from ...fs import CkptlensError
from ...fs._internal import format_size
from .._model.listing import Listing
from .._model.metadata import to_json
from .._opening.beside import CONFIG, config_in, folder_of
from .._opening.checkpoint import Checkpoint
from .._opening.listings import model_listing
from .._opening.provenance import open_listing
from .._opening.request import Viewing
from .._support.errors import parsing
from .._support.file_roles import is_training_state
from .._support.notes import Part
from .._views import parameters
from .._views.context import Context
from .._views.quantized.signs import first_packed, is_narrow
from .._views.tensorflow import keras_statistics
from .._views.wrappers import unwrapped
from .architecture import Architecture, architecture_of
from .listing import ListingSummary, checkpoint_document
from .whole import whole_of

_MAX_TIES = 100
_FAR_RATIO, _FAR_BYTES = 1.5, 100_000
_SCALES = ("scale", "scales", "scale_inv", "zero", "zeros", "zero_point", "biases", "g_idx")
_GRAPHS = ("onnx", "tflite", "graphdef", "openvino")


class Memory(TypedDict):
    stored: Annotated[int, "With any scales, and without copies, buffers or training state."]
    bits_16: int
    bits_8: int
    bits_4: int


class Tie(TypedDict):
    name: str
    same_as: str


class ModelCard(Architecture):
    config: Annotated[bool, "Whether a config.json was read."]
    quantization: str | None
    parameters: Annotated[int, "Tied weights count once, and packed ones as what they stand for."]
    is_estimate: bool
    estimate_reasons: list[str]
    ties: Annotated[list[Tie], "The first hundred."]
    left_out: Annotated[dict[str, int], "The number of elements that are not counted, by kind."]
    memory: Annotated[Memory, "The bytes that the weights need."]
    file_bytes: Annotated[int, "The size of the files."]


class CheckpointSummary(ListingSummary):
    model: ModelCard
    whole: Annotated[str | None, "If this is one shard or rank, where the whole model should be."]
    is_adapter: Annotated[bool, "Whether it takes a `base`."]


def with_model(checkpoint: Checkpoint) -> CheckpointSummary:
    name = checkpoint._opening.entry.name
    return CheckpointSummary(
        **checkpoint_document(checkpoint),
        model=model_card(checkpoint),
        whole=to_json(whole_of(checkpoint)),
        is_adapter=checkpoint._opening.is_adapter or name.startswith("adapter_model."),
    )


def model_card(checkpoint: Checkpoint) -> ModelCard:
    """Describe the model. What cannot be read or interpreted makes the count an estimate."""
    stored, opening = checkpoint._listing, checkpoint._opening
    doubts = _doubts(checkpoint)
    config: Mapping[str, Any] = {}
    is_state = is_training_state(opening.entry.name) or parameters.is_optimizer(stored)
    if not is_state and checkpoint.format not in ("gguf", "diffusers"):
        try:
            config = config_in(folder_of(opening.base or opening))
        except CkptlensError as error:
            doubts.append(f"The config cannot be read. {error}")
    settings = _quantization_settings(config)
    model, is_decoded = stored, True
    if checkpoint.view == "stored":
        try:
            with parsing(checkpoint.uri):
                model, _ = model_listing(stored, opening.entry)
        except CkptlensError as error:
            if not any(str(error) in doubt for doubt in doubts):
                doubts.append(f"The model view cannot be taken. {error}")
            model, is_decoded = unwrapped(stored, Context(checkpoint.uri, lambda _: None)), False

    if is_state:
        model = model.take([])
    live = parameters.without_averages(model)
    packed = live.take([])
    if not is_decoded and (settings or first_packed(live)):
        live = live.without(live.ending_in(*_SCALES))
        packed = live.where(is_narrow(x.dtype) and len(x.shape) > 1 for x in live.specs)
        live = live.without(packed.names)
    trained = parameters.without_buffers(live).without(keras_statistics(checkpoint.metadata, live))
    ties = _ties(trained, config, doubts)
    own = trained.without(ties)

    count = own.totals().parameters + _unpacked(packed, settings)
    left_out = {
        "buffers": _size(live) - _size(trained),
        "tied copies": _size(trained) - _size(own),
    }
    nbytes = own.totals().nbytes
    schemes = [x.partition(" from ")[2] for x in model.steps if "dequantised " in x]
    if schemes or packed:
        nbytes = _packed_bytes(checkpoint) - (_bytes(live) - _bytes(own))
    elif checkpoint.view == "stored":
        left_out["training state"] = max(_size(stored) - _size(live), 0)
    return ModelCard(
        **architecture_of(config, checkpoint.metadata),
        config=bool(config),
        quantization=to_json(_quantization(schemes, settings, own)),
        parameters=count,
        is_estimate=bool(doubts),
        estimate_reasons=to_json(doubts),
        ties=[Tie(name=to_json(x), same_as=to_json(ties[x])) for x in list(ties)[:_MAX_TIES]],
        left_out={kind: size for kind, size in left_out.items() if size},
        memory=Memory(stored=nbytes, bits_16=2 * count, bits_8=count, bits_4=-(-count // 2)),
        file_bytes=sum(stored.files.values()),
    )


def size_remark(file_bytes: int, nbytes: int) -> str:
    """Give the files' size if it is far from the tensors'."""
    small, large = sorted((file_bytes, nbytes))
    if large < _FAR_RATIO * small or large - small < _FAR_BYTES:
        return ""
    why = (
        "they hold more than is listed, such as the rest of a sliced storage"
        if file_bytes > nbytes
        else "tensors share bytes or are compressed"
    )
    return f", but the files have {format_size(file_bytes)}: {why}"


def _doubts(checkpoint: Checkpoint) -> list[str]:
    doubts = []
    if checkpoint.problems or any(isinstance(note, Part) for note in checkpoint.notes):
        doubts.append("This is only a part of the model.")
    if checkpoint.format in _GRAPHS:
        doubts.append("A graph does not tell its parameters from its other constants.")
    return doubts


def _ties(trained: Listing, config: Mapping[str, Any], doubts: list[str]) -> dict[str, str]:
    ties = parameters.recorded_ties(trained)
    settings = parameters.text_config(config)
    is_stated = "tie_word_embeddings" in settings
    for copy, original in parameters.configured_ties(trained, config).items():
        if copy not in ties and ties.get(original) != copy:
            ties[copy] = original
            if not is_stated and "embed_tokens" not in copy:
                doubts.append(f"{copy!r} is taken to be tied, though {CONFIG} does not say.")
    classes = str(config.get("architectures"))
    embeddings = parameters.embeddings(trained)
    is_unplaced = not (ties or embeddings) and trained.ending_in(parameters.HEAD)
    if is_unplaced and settings.get("tie_word_embeddings"):
        doubts.append(f"{CONFIG} ties the head to an embedding that was not found, so both count.")
    has_head = any(kind in classes for kind in ("CausalLM", "LMHead")) or (
        "ConditionalGeneration" in classes and any("shared." in name for name in embeddings)
    )
    if has_head and settings.get("tie_word_embeddings", True) and not ties:
        heads = ("lm_head.", "embed_out.", "predictions.", "output.weight")
        if not any(head in name for name in trained.names for head in heads):
            ties = dict(zip([parameters.HEAD], embeddings, strict=False))
    return ties


def _quantization_settings(config: Mapping[str, Any]) -> Mapping[str, Any]:
    found = parameters.text_config(config).get("quantization_config") or config.get("quantization")
    return found if isinstance(found, dict) else {}


def _bits(settings: Mapping[str, Any]) -> int | None:
    bits = 4 if settings.get("load_in_4bit") else settings.get("bits", settings.get("w_bit"))
    return bits if type(bits) is int and 0 < bits <= 32 else None


def _unpacked(packed: Listing, settings: Mapping[str, Any]) -> int:
    """Estimate how many values some packed tensors stand for."""
    bits = _bits(settings)
    return _bytes(packed) * 8 // bits if bits else _size(packed)


def _packed_bytes(checkpoint: Checkpoint) -> int:
    """Return the stored size of a quantised model, which the model view's rows do not have."""
    context = Context(checkpoint.uri, lambda _: None)
    if checkpoint.view == "stored":
        return _bytes(unwrapped(checkpoint._listing, context))
    request = (checkpoint._opening.base or checkpoint._opening).request
    with Checkpoint(*open_listing(request._replace(viewing=Viewing()))) as stored:
        return _bytes(unwrapped(stored._listing, context))


def _quantization(schemes: list[str], settings: Mapping[str, Any], own: Listing) -> str | None:
    if name := ", ".join(dict.fromkeys(schemes)) or str(settings.get("quant_method", ""))[:40]:
        bits = _bits(settings)
        return f"{name}, {bits} bits" if bits and "bit" not in name else name
    narrow: Counter[str] = Counter()
    for spec, count in own.spec_counts().items():
        if spec.dtype.block_elements > 1 or is_narrow(spec.dtype):
            narrow[spec.dtype.name] += count * spec.size
    return ", ".join(name for name, _ in narrow.most_common()) or None


def _size(listing: Listing) -> int:
    return listing.totals().parameters


def _bytes(listing: Listing) -> int:
    return listing.totals().nbytes
