"""The race of joining a ZeRO-3 save. As a script it writes one: views_ranks.py FOLDER SCALE"""

import sys
from math import prod
from pathlib import Path

from harness import PEERS, ROOT
from views import Job

RANKS = 8
SIZES = {1: {}, 10: {"width": 1664, "hidden": 7424}}


def write_zero_3(folder, scale):
    """Lay the model out as DeepSpeed does, since training it on 8 ranks takes too much memory.

    Neither side reads Adam's moments, so the larger save leaves them out, to spare 13 GB of disk.
    """
    import torch

    sys.path.append(str(ROOT / "tests"))
    from support.builders import transformer_shapes

    shapes = {name: torch.Size(x) for name, x in transformer_shapes(**SIZES[scale]).items()}
    (step := folder / "global_step100").mkdir()
    (folder / "latest").write_text(step.name)
    for rank in range(RANKS):
        torch.manual_seed(rank)
        flat = torch.randn(sum(-(-prod(shape) // RANKS) for shape in shapes.values())).mul_(0.02)
        moments = {"exp_avg": flat * 0.1, "exp_avg_sq": flat * flat} if scale == 1 else {}
        optimizer = {
            "zero_stage": 3,
            "partition_count": RANKS,
            "optimizer_state_dict": {"state": {0: {"step": torch.tensor(100.0), **moments}}},
            "fp32_flat_groups": [flat],
        }
        model = {
            "module": {name: torch.empty(0, dtype=torch.bfloat16) for name in shapes},
            "buffer_names": [],
            "param_shapes": [shapes],
            "shared_params": {},
            "dp_world_size": RANKS,
            "mp_world_size": 1,
            "ds_version": "0.20.3",
        }
        name = f"zero_pp_rank_{rank}_mp_rank_00"
        torch.save({"optimizer_state_dict": optimizer}, step / f"bf16_{name}_optim_states.pt")
        torch.save(model, step / f"{name}_model_states.pt")


def zero_to_fp32(folder, out):
    script = [PEERS, "-m", "deepspeed.utils.zero_to_fp32"]
    return ["env", "DS_ACCELERATOR=cpu", *script, folder, out, "--safe_serialization"]


JOBS = [
    Job(
        "ZeRO-3, 8 ranks, the 668 MB model",
        "DeepSpeed's zero_to_fp32",
        5,
        "zero3",
        lambda folder, scale: [sys.executable, __file__, folder, scale],
        lambda folder: [folder],
        zero_to_fp32,
    )
]

if __name__ == "__main__":
    write_zero_3(Path(sys.argv[1]), int(sys.argv[2]))
