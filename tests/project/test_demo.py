"""Each model that `make demo` serves shows what it is there to show."""

from pathlib import Path

from ckptlens.checkpoint import diff, open_checkpoint, scan

DEMO = Path(__file__).parents[2] / "examples/checkpoints"
BASE = DEMO / "llama-base"
LEAPER = "model.layers.2.mlp.down_proj.weight"


def shapes(path, **options):
    with open_checkpoint(path, **options) as checkpoint:
        return {name: checkpoint[name].shape for name in checkpoint}


def changes(name):
    """How far each variable is from the base's, for those that differ."""
    result = diff(BASE, DEMO / name, view="model")
    return {each.name: each.relative_l2 for each in result.variables if each.verdict != "equal"}


def test_the_base_is_in_shards():
    with open_checkpoint(BASE) as base:
        assert sum(url.endswith(".safetensors") for url in base.files) == 3


def test_ranks_hold_placeholders_and_join_into_the_model():
    rank = next(DEMO.glob("llama-zero3/*/zero_pp_rank_1_*_model_states.pt"))
    assert shapes(rank)[f"module.{LEAPER}"] == (0,)
    assert shapes(DEMO / "llama-zero3") == shapes(BASE)
    assert 0 < max(changes("llama-zero3").values()) < 0.2


def test_the_quantised_model_is_stored_packed_and_decodes_to_near_the_base():
    assert shapes(DEMO / "llama-nf4")[LEAPER] == (16 * 48 // 2, 1)
    moved = changes("llama-nf4")
    assert len(moved) == 4 * 7
    assert all(0.05 < by < 0.15 for by in moved.values())


def test_the_adapter_changes_only_its_targets():
    targets = {f"model.layers.{n}.self_attn.{x}_proj.weight" for n in range(4) for x in "qv"}
    assert changes("llama-lora").keys() == targets


def test_the_run_has_a_jump_that_the_loss_shows_and_then_a_nan():
    result = scan(DEMO / "llama-run", drift=True, finite=True)
    assert "checkpoint-50" in result.first_jump.uri
    assert list(result.first_jump.variables) == [LEAPER]
    assert "checkpoint-70" in result.first_non_finite.uri
    loss = {row.step: row.loss for row in result.checkpoints}
    assert loss[10] > loss[40] < loss[50]


def test_the_demo_stays_small():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) < 1_500_000
