"""What llama.cpp's converter does to the tensors of each architecture that we know."""

from collections.abc import Mapping
from typing import NamedTuple


class Architecture(NamedTuple):
    layer: Mapping[str, str]
    """The source's name for each module of a block. `{}` marks stacked experts' numbers."""
    outer: Mapping[str, str] = {
        "token_embd": "model.embed_tokens",
        "output_norm": "model.norm",
        "output": "lm_head",
    }
    layers: str = "model.layers"
    interleaves_heads: bool = False
    """Whether the two halves of each query and key head are interleaved, row by row."""
    adds_one_to_norms: bool = False
    transposes_layers: bool = False


_LLAMA = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}
_HEAD_NORMS = {"attn_q_norm": "self_attn.q_norm", "attn_k_norm": "self_attn.k_norm"}
_MIXTRAL = {
    "ffn_gate_inp": "block_sparse_moe.gate",
    "ffn_gate_exps": "block_sparse_moe.experts.{}.w1",
    "ffn_down_exps": "block_sparse_moe.experts.{}.w2",
    "ffn_up_exps": "block_sparse_moe.experts.{}.w3",
}
_QWEN_EXPERTS = {
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"ffn_{x}_exps": f"mlp.experts.{{}}.{x}_proj" for x in ("gate", "up", "down")},
    **{f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")},
}
_POST_NORMS = {
    "ffn_norm": "pre_feedforward_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_PHI3 = {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}
_GPT2 = {
    "attn_norm": "ln_1",
    "attn_qkv": "attn.c_attn",
    "attn_output": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn_up": "mlp.c_fc",
    "ffn_down": "mlp.c_proj",
}
_GPT2_OUTER = {
    "token_embd": "transformer.wte",
    "position_embd": "transformer.wpe",
    "output_norm": "transformer.ln_f",
    "output": "lm_head",
}

ARCHITECTURES = {
    "gemma": Architecture(_LLAMA, adds_one_to_norms=True),
    "gemma2": Architecture(_LLAMA | _POST_NORMS, adds_one_to_norms=True),
    "gemma3": Architecture(_LLAMA | _POST_NORMS | _HEAD_NORMS, adds_one_to_norms=True),
    "gpt2": Architecture(_GPT2, _GPT2_OUTER, "transformer.h", transposes_layers=True),
    "granite": Architecture(_LLAMA, interleaves_heads=True),
    "llama": Architecture(_LLAMA | _MIXTRAL, interleaves_heads=True),
    "olmo2": Architecture(_LLAMA | _POST_NORMS | _HEAD_NORMS),
    "phi3": Architecture(_LLAMA | _PHI3),
    "qwen2": Architecture(_LLAMA),
    "qwen2moe": Architecture(_LLAMA | _QWEN_EXPERTS),
    "qwen3": Architecture(_LLAMA | _HEAD_NORMS),
    "qwen3moe": Architecture(_LLAMA | _HEAD_NORMS | _QWEN_EXPERTS),
    "smollm3": Architecture(_LLAMA, interleaves_heads=True),
}
