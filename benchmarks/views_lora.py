"""A LoRA merged into the 668 MB model, against PEFT: python views_lora.py FUNCTION ARGUMENT..."""

import sys
from pathlib import Path

from harness import PEERS
from views import Job


def write(folder, scale):
    """A Llama with random weights, and an adapter of rank 16 on each of its linear layers."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM

    width, hidden = {"1": (512, 2048), "10": (1664, 7680)}[scale]
    torch.manual_seed(0)
    config = LlamaConfig(hidden_size=width, intermediate_size=hidden, num_attention_heads=8)
    model = LlamaForCausalLM(config)
    model.save_pretrained(Path(folder, "base"))
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained(Path(folder, "adapter"))


def merge(folder, out):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(Path(folder, "base"))
    PeftModel.from_pretrained(base, Path(folder, "adapter")).merge_and_unload().save_pretrained(out)


JOBS = [
    Job(
        "A LoRA merged into the 668 MB model",
        "PEFT's merge_and_unload, then save",
        goal=3,
        workload="lora",
        write=lambda folder, scale: [PEERS, __file__, "write", folder, scale],
        source=lambda folder: [folder / "adapter", "--base", folder / "base"],
        theirs=lambda folder, out: [PEERS, __file__, "merge", folder, out],
        rtol=1e-6,
        atol=1e-7,
    )
]

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
