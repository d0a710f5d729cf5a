"""Gathers what Transformers' `from_pretrained` needs beside the weights."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from ....fs import InvalidArgument, Location, limits
from ....fs._internal import parallel_map
from ..._formats.target import Target
from ..._model.listing import Listing
from ..._model.variable import Variable
from ..._opening.beside import CONFIG, config_in, file_in, folder_of
from ..._opening.checkpoint import Checkpoint
from ..._support.names import some_names
from ..._support.notes import Caveat
from ..._views.parameters import HEAD, embeddings, text_config
from .fitting import Origins
from .writers import Entry

_TOKENIZER = (
    "tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json vocab.json "
    "vocab.txt merges.txt tokenizer.model spiece.model sentencepiece.bpe.model spm.model "
    "sentencepiece.model source.spm target.spm bpe.codes tekken.json tiktoken.model "
    "normalizer.json chat_template.jinja chat_template.json"
)
_OTHERS = (
    "generation_config.json preprocessor_config.json processor_config.json "
    "video_preprocessor_config.json"
)
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")
_WRAPPERS = ("model", "net", "network", "module", "backbone", "student", "lm", "llm")
# How the names of a model with a head start, and those of one without.
_BODIES = ("model", "transformer", "lm_head")
_BARE_PARTS = ("embeddings", "wte", "embedder", "feature_extractor", "classifier", "logit_scale")
# Flax's, TensorFlow's and Keras's, ONNX's, GGUF's, and those of Meta's and Mistral's own code.
_FOREIGN = re.compile(r"[./]kernel$|/|^onnx::|^blk\.\d|^layers\.\d+\.attention\.wq\.")
_LAYER = re.compile(r"\.(\d{1,9})\.")
_SAVED_BY_TRANSFORMERS = re.compile(r"model[-.].*safetensors|pytorch_model[-.]")
_MODEL_FLOATS = ("float64", "float32", "float16", "bfloat16")


class Companions:
    """The config and the tokenizer for an output: the reference's, the base's or the source's."""

    def __init__(self, source: Checkpoint, reference: Checkpoint | None) -> None:
        opening = source._opening
        if opening.is_adapter and opening.base is None:
            raise InvalidArgument(f"{source.uri}: is an adapter. Give its base with --base.")
        if source.format == "gguf" and any(x.startswith("blk.") for x in source):
            raise InvalidArgument(f"{source.uri}: Transformers' names for it are not known.")
        openings = [reference and reference._opening, opening.base, opening]
        self.folders = [folder_of(each) for each in openings if each]
        config = next((x for x in map(config_in, self.folders) if "model_type" in x), None)
        if config is None:
            raise InvalidArgument(
                f"{self.folders[0].url}: has no {CONFIG} with a model_type, which from_pretrained "
                "needs. Name a model that has the right one with --like."
            )
        self.config: dict[str, Any] = deepcopy(dict(config))
        self.notes: list[str] = []
        self._is_resized = False
        names = (url.rpartition("/")[2] for url in source.files)
        if not (reference or opening.base or any(map(_SAVED_BY_TRANSFORMERS.match, names))):
            self.notes.append("The names were not checked against the model's class. --like does.")

    def unwrapped(self, origins: Origins) -> Origins:
        """Strip the attribute under which a training module, such as Lightning's, has the model."""
        counts = Counter(name.partition(".")[0] for name in origins)
        first = max(counts, key=lambda first: (first in _WRAPPERS, counts[first]))
        inner = {
            x.partition(".")[2]: old for x, old in origins.items() if x.startswith(f"{first}.")
        }
        beside = [name for name in origins if not name.startswith(f"{first}.")]
        if self._wraps(first, inner, is_alone=not beside):
            self.notes.append(f"Stripped {first + '.'!r}, which wraps the model.")
            if beside:
                self.notes.append(
                    Caveat(f"Left out, as they are outside it: {some_names(beside)}.")
                )
            origins = inner
        if foreign := [name for name in origins if _FOREIGN.search(name)]:
            message = (
                f"from_pretrained would not know {some_names(foreign)}, which another framework "
                "named, and would use random weights. Fit them with --rename and --like."
            )
            self.notes.append(Caveat(message))
        return origins

    def _wraps(self, first: str, inner: Origins, *, is_alone: bool) -> bool:
        """Tell a wrapper from the model's own body, such as `roberta` in an `xlm-roberta`."""
        kind = str(self.config["model_type"])
        own = {kind, kind.replace("-", "_"), *re.split("[-_]", kind)}
        parts = {name.partition(".")[0] for name in inner}
        has_body = not parts.isdisjoint({*_BODIES, *own} - {"encoder", "decoder"})
        if first in own or (first == "backbone" and "mamba" in kind):
            return is_alone and first in parts
        if not is_alone:  # What is beside it may be the model's own head, or a loss or a teacher.
            return first in _WRAPPERS and has_body and not parts.intersection(_BARE_PARTS)
        is_bare = first != "model" or not parts.isdisjoint(_BARE_PARTS)
        return has_body or (first in _WRAPPERS and is_bare)

    def settled(self, listing: Listing, entries: list[Entry]) -> list[Entry]:
        """Make the config true of the entries, and return them without a head that is tied."""
        by_name = {entry.name: entry for entry in entries}
        written = listing.named(x.source.name for x in entries).replace(names=list(by_name))
        tokens = [by_name[name] for name in embeddings(written)]
        self._set_dtype(entries)
        for holder in self._holders():
            for key in _QUANTIZATION:
                holder.pop(key, None)
        if len(sizes := {each.source.shape[0] for each in tokens}) == 1:
            self._set_vocabulary(sizes.pop(), entries)
            self._check_layers(entries)
        if len(tokens) != 1 or self.config.get("is_encoder_decoder"):
            return entries
        [embedding], head = tokens, by_name.get(HEAD)
        is_tied = text_config(self.config).get("tie_word_embeddings")
        if head is None or is_tied is False:
            return entries
        tie, other = (listing.traits(x.source.name).tie for x in (head, embedding))
        if (tie is not None and tie == other) or _are_equal(head.source, embedding.source):
            # If the config is silent the class decides, and either kind loads both copies.
            return [entry for entry in entries if not (is_tied and entry is head)]
        self._set("tie_word_embeddings", False)
        self.notes.append(f"{HEAD!r} differs from the embedding, so the config now unties them.")
        return entries

    def files(self, destination: Location) -> dict[str, bytes]:
        """Read the files that are to go to `destination`. A tokenizer's come from one folder."""
        if destination._stat_before_writing() and any(
            destination.is_same_file(each.location) for each in self.folders
        ):
            raise InvalidArgument(
                f"{destination.url}: is a source's folder, whose config is never replaced."
            )
        # What added tokens was saved with the tokenizer that has them.
        order = self.folders[::-1] if self._is_resized else self.folders
        tokenizer = next(filter(None, (_read(x, _TOKENIZER.split()) for x in order)), {})
        others = next(filter(None, (_read(x, _OTHERS.split()) for x in self.folders)), {})
        if not tokenizer and "vocab_size" in text_config(self.config):
            self.notes.append("No tokenizer was found beside the weights, so none is written.")
        if "auto_map" in self.config:
            self.notes.append(Caveat(f"{CONFIG} names code in auto_map, which is not copied."))
        files = {CONFIG: f"{json.dumps(self.config, indent=2)}\n".encode()} | tokenizer | others
        known = {*_TOKENIZER.split(), *_OTHERS.split(), "adapter_config.json"} - files.keys()
        there = destination.children() if destination._stat_before_writing() else None
        if stale := sorted(known.intersection(each.name for each in there or ())):
            note = f"{destination.url}: already has {some_names(stale)}, which will be loaded too."
            self.notes.append(Caveat(note))
        return files

    def _set_vocabulary(self, rows: int, entries: list[Entry]) -> None:
        stated = text_config(self.config).get("vocab_size")
        if any(holder.get("vocab_size") == rows for holder in self._holders()):
            return
        # Some models embed other tokens than their heads predict.
        heads = (x for x in entries if "head" in x.name)
        if stated not in (None, *(size for x in heads for size in x.source.shape[:1])):
            self._is_resized = True
            self._set("vocab_size", rows)
            self.notes.append(f"vocab_size is now {rows:,}, as the embedding has been resized.")

    def _check_layers(self, entries: list[Entry]) -> None:
        config = text_config(self.config)
        stated = config.get("num_hidden_layers", config.get("n_layer"))
        found = {match[1] for x in entries if (match := _LAYER.search(x.name))}
        # ALBERT's layers share their weights.
        if isinstance(stated, int) and len(found) < stated and "num_hidden_groups" not in config:
            message = (
                f"{CONFIG} has {stated:,} layers and the weights have {len(found):,}, so "
                "from_pretrained may give the others random weights."
            )
            self.notes.append(Caveat(message))

    def _holders(self) -> list[dict[str, Any]]:
        return [self.config, *(x for x in self.config.values() if isinstance(x, dict))]

    def _set(self, key: str, value: object) -> None:
        inner = self.config.get("text_config") or self.config.get("decoder")
        holders = [self.config, inner] if isinstance(inner, dict) else [self.config]
        for holder in [x for x in holders if key in x] or holders:
            holder[key] = value

    def _set_dtype(self, entries: list[Entry]) -> None:
        """Transformers casts to the config's dtype as it loads, so it must be the weights'."""
        sizes: Counter[str] = Counter()
        for entry in entries:
            sizes[entry.dtype.name] += entry.source.size
        if not (floats := [x for x, _ in sizes.most_common() if x in _MODEL_FLOATS]):
            raise InvalidArgument("from_pretrained needs weights in floats of 16 bits or more.")
        for holder in self._holders():
            holder.update({key: floats[0] for key in ("dtype", "torch_dtype") if key in holder})


def _read(folder: Target, names: Sequence[str]) -> dict[str, bytes]:
    def read(name: str) -> bytes | None:
        if not (file := file_in(folder, name)):
            return None
        limits.check("header_bytes", file.blob.size, f"{file.url}: its size")
        return bytes(file.blob.read(0, file.blob.size))

    names = [name for name in names if folder.entries is None or name in folder.entries]
    found = zip(names, parallel_map(read, names, folder.location._io.small_width), strict=True)
    return {name: data for name, data in found if data is not None}


def _are_equal(one: Variable, other: Variable) -> bool:
    return one.shape == other.shape and all(
        np.array_equal(one[chunk], other[chunk]) for chunk in one.iter_chunks(ordered=False)
    )
