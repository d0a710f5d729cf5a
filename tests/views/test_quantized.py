"""Quantised weights in the model view, against what their own libraries decoded."""

import json
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens.checkpoint import (
    CorruptCheckpoint,
    UnsupportedFeature,
    convert,
    diff,
    open_checkpoint,
    scan,
    stats,
    verify,
)
from ckptlens.fs import CkptlensError
from support import cli
from support.builders import write_safetensors
from support.formats import FIXTURES, assert_reads_as
from support.service import app_for, get

pytestmark = pytest.mark.usefixtures("no_safety_net")

FOLDER = FIXTURES / "quantized"
CASES = sorted(path.parent.name for path in FOLDER.glob("*/config.json"))
# These libraries round in another order, or give some zeros another sign.
ROUNDED_OTHERWISE = {
    "bnb-fp4": {"rtol": 0},
    "bnb-int8": {"rtol": 3e-7},
    "mlx": {"rtol": 0, "atol": 5e-7},
}


def arrays_in(path, **options):
    with open_checkpoint(path, **options) as checkpoint:
        return {name: variable.read() for name, variable in checkpoint.items()}


def expected(case):
    return arrays_in(FOLDER / f"expected/{case}.safetensors")


def assert_is_the_model(path, case):
    wanted = expected(case)
    with open_checkpoint(path, view="model") as model:
        assert set(model) == set(wanted)
        for name, values in wanted.items():
            if case in ROUNDED_OTHERWISE:
                np.testing.assert_allclose(model[name].read(), values, **ROUNDED_OTHERWISE[case])
                values = model[name].read()
            assert_reads_as(model[name], values, slices=8)


@pytest.fixture
def edited(tmp_path):
    """Copies a case, with other settings and tensors. None removes one."""

    def edit(case, tensors=(), **settings):
        folder = shutil.copytree(FOLDER / case, tmp_path / case, dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text())
        config["quantization" if case == "mlx" else "quantization_config"].update(settings)
        (folder / "config.json").write_text(json.dumps(config))
        arrays = arrays_in(folder) | dict(tensors)
        kept = {name: values for name, values in arrays.items() if values is not None}
        write_safetensors(folder / "model.safetensors", kept)
        return folder

    return edit


@pytest.mark.parametrize("case", CASES)
def test_the_values_are_those_that_the_library_decodes(case):
    assert_is_the_model(FOLDER / case, case)


@pytest.mark.parametrize("case", CASES)
def test_only_the_stored_view_points_to_the_model_view(case):
    with open_checkpoint(FOLDER / case) as stored:
        assert ["--view model" in note for note in stored.notes] == [True]
    with open_checkpoint(FOLDER / case, view="model") as model:
        assert not model.notes
        assert model.steps[0].startswith("dequantised")
    assert verify(FOLDER / case, view="model", finite=True, strict=True).ok


@pytest.mark.parametrize("case", CASES)
def test_each_tensor_may_be_in_a_shard_of_its_own(case, edited):
    folder = edited(case)
    arrays = arrays_in(folder)
    (folder / "model.safetensors").unlink()
    files = {name: f"part{at}.safetensors" for at, name in enumerate(arrays)}
    for name, file in files.items():
        write_safetensors(folder / file, {name: arrays[name]})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert_is_the_model(folder, case)


@pytest.mark.parametrize("case", CASES)
def test_a_missing_tensor_is_an_error_or_changes_no_value(case, edited):
    wanted = expected(case)
    for name in arrays_in(FOLDER / case).keys() - {"norm.weight"}:
        try:
            got = arrays_in(edited(case, {name: None}), view="model")
        except UnsupportedFeature as error:
            assert "missing" in str(error) or "looks quantised" in str(error)  # noqa: PT017
        else:
            assert name.endswith(("g_idx", "weight_format", "activation_scale"))
            assert np.allclose(got["proj.weight"], wanted["proj.weight"], rtol=3e-7, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_without_a_config_only_bitsandbytes_is_decoded(case, tmp_path):
    path = shutil.copy(FOLDER / case / "model.safetensors", tmp_path)
    if case.startswith("bnb"):
        assert_is_the_model(path, case)
        return
    with pytest.raises(UnsupportedFeature, match=r"looks quantised with .* no config\.json"):
        open_checkpoint(path, view="model")


@pytest.mark.parametrize(
    "case",
    [
        "awq",
        "bnb-int8",
        "bnb-nf4-nested",
        "ct-act-order",
        "ct-nvfp4",
        "fp8",
        "gptq-3",
        "mlx",
        "mxfp4",
    ],
)
def test_senseless_settings_and_tensors_give_our_own_errors(case, edited):
    folder, arrays = edited(case), arrays_in(FOLDER / case)
    config = json.loads((folder / "config.json").read_text())

    def try_it():
        try:
            arrays_in(folder, view="model")
        except CkptlensError as error:
            assert str(folder) in str(error)  # noqa: PT017

    def spoil(holder):
        for key, value in holder.items():
            for junk in (None, 0, 2**70, [[], "x"]):
                holder[key] = junk
                (folder / "config.json").write_text(json.dumps(config))
                try_it()
            holder[key] = value
            if isinstance(value, dict) and key != "group_1":
                spoil(value)

    spoil(config)
    (folder / "config.json").write_text(json.dumps(config))
    for name, values in list(arrays.items())[:7]:
        flat = values.reshape(-1)
        for junk in flat[:0], flat[0], values[None], values.T, values.astype("c8"), flat[::-1]:
            write_safetensors(folder / "model.safetensors", arrays | {name: junk})
            try_it()


@pytest.mark.parametrize(
    ("case", "settings", "named"),
    [
        *(("awq", {"quant_method": x}, x) for x in ("hqq", "exl2", "aqlm", "auto-round", "new")),
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"format": "marlin"}, "marlin"),
        ("awq", {"backend": "llm-awq"}, "llm-awq"),
        ("awq", {"bits": 8}, "8 bits"),
        ("gptq-4", {"is_marlin_format": True}, "Marlin"),
        ("gptq-4", {"checkpoint_format": "bitblas"}, "bitblas"),
        ("gptq-4", {"format": "gptq_v2"}, "both"),
        ("gptq-4", {"bits": 5}, "5 bits"),
        ("gptq-4", {"rotation": "hadamard"}, "rotation"),
        ("ct-pack", {"transform_config": {"config_groups": {"u": {}}}}, "transform"),
        ("ct-pack", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("ct-pack-odd", {"version": "0.13.0"}, "5 bits"),
        ("mlx", {"mode": "nvfp4"}, "nvfp4"),
    ],
)
def test_other_layouts_are_refused_by_name(case, settings, named, edited):
    with pytest.raises(UnsupportedFeature, match=named):
        open_checkpoint(edited(case, **settings), view="model")


@pytest.mark.parametrize(
    ("case", "settings", "both"),
    [
        ("gptq-4", {"bits": 8}, r"\[12, 32\], but 8 bits.* \[24, 32\]"),
        ("gptq-4", {"group_size": 32}, r"\[2, 32\], but .* groups of 32 .* \[3, 32\]"),
        ("gptq-4", {"quant_method": "awq"}, r"\[2, 32\], but"),
        ("fp8", {"weight_block_size": [128, 128]}, r"\[2, 3\], but .*128.* \[1, 1\]"),
        ("mlx", {"bits": 8}, r"\[2, 3, 16\], but .* 8 bits"),
    ],
)
def test_a_config_that_contradicts_the_shapes_is_told_with_both(case, settings, both, edited):
    if "quant_method" in settings:
        settings = settings | {"checkpoint_format": None}
    with pytest.raises(CorruptCheckpoint, match=both):
        open_checkpoint(edited(case, **settings), view="model")


def test_a_tiled_int8_weight_is_refused(edited):
    folder = edited("bnb-int8", {"proj.weight_format": np.array(3, "u1")})
    with pytest.raises(UnsupportedFeature, match="tiled weight_format 3"):
        open_checkpoint(folder, view="model")


def test_a_group_that_does_not_exist_is_damage(edited):
    folder = edited("gptq-4", {"proj.g_idx": np.full(96, 2, "i4")})
    with pytest.raises(CorruptCheckpoint, match="to 2, but there are 2 groups"):
        arrays_in(folder, view="model")


@pytest.mark.parametrize("case", ["bnb-fp4", "bnb-nf4-as-floats", "bnb-int8", "fp8", "mlx"])
def test_a_shard_with_the_weight_alone_is_refused(case, edited):
    others = {name: None for name in arrays_in(FOLDER / case) if not name.endswith(".weight")}
    with pytest.raises(UnsupportedFeature, match="open the whole model"):
        open_checkpoint(edited(case, others), view="model")


def test_gptq_takes_its_settings_from_quantize_config_too(edited):
    folder = edited("gptq_v2-4")
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    (folder / "quantize_config.json").write_text(json.dumps(settings), "utf-8-sig")
    assert_is_the_model(edited("gptq_v2-4", checkpoint_format=None), "gptq_v2-4")
    (folder / "config.json").write_text('{"torch_dtype": "float16"}')
    assert_is_the_model(folder, "gptq_v2-4")


def test_gptq_layers_may_have_bits_of_their_own(edited):
    folder = edited("gptq-3", bits=4, group_size=128, dynamic={"+:proj": {"bits": 3}})
    assert_is_the_model(folder, "gptq-3")


def test_a_group_may_choose_its_layers_by_a_pattern_that_is_quick_to_match(edited):
    config = json.loads((FOLDER / "ct-pack/config.json").read_text())
    groups = config["quantization_config"]["config_groups"]
    groups["group_1"]["targets"] = ["re:.*up_pro(j|k)$"]
    assert_is_the_model(edited("ct-pack", config_groups=groups), "ct-pack")
    groups["group_1"]["targets"] = ["re:(.*)*x"]
    with pytest.raises(UnsupportedFeature, match="too long"):
        open_checkpoint(edited("ct-pack", config_groups=groups), view="model")


def test_a_model_that_states_no_dtype_gives_float32(edited):
    folder = edited("awq")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": None}))
    weight = arrays_in(folder, view="model")["proj.weight"]
    assert weight.dtype == np.float32
    assert np.array_equal(weight.astype("f2"), expected("awq")["proj.weight"])


def test_wrappers_are_stripped_first(edited):
    arrays = arrays_in(FOLDER / "mlx")
    wrapped = dict.fromkeys(arrays) | {f"module.{name}": x for name, x in arrays.items()}
    assert_is_the_model(edited("mlx", wrapped), "mlx")


def test_plain_integers_and_small_floats_are_left_alone(tmp_path):
    arrays = {
        "mask": np.ones((2, 2), "u1"),
        "a.weight": np.ones((2, 2), ml_dtypes.float8_e4m3fn),
    }
    path = write_safetensors(tmp_path / "model.safetensors", arrays)
    for view in "stored", "model":
        with open_checkpoint(path, view=view) as checkpoint:
            assert (set(checkpoint), [*checkpoint.notes, *checkpoint.steps]) == (set(arrays), [])


def test_packed_bytes_that_pass_for_floats_are_neither_blamed_nor_vouched_for(tmp_path):
    folder = shutil.copytree(FOLDER / "bnb-nf4-as-floats", tmp_path / "run/checkpoint-1")
    packed = arrays_in(folder)["proj.weight"]
    with np.errstate(invalid="ignore"):
        assert np.isnan(packed.astype("f4")).any()
    measured, verified = stats(folder), verify(folder, finite=True)
    assert not any(each.nan for each in measured.variables)
    assert verified.ok
    for result in measured, verified:
        assert [each.name for each in result.skipped] == ["proj.weight"]
        assert not result.complete
    scanned = scan(folder.parent, finite=True)
    assert (scanned.first_non_finite, scanned.complete) == (None, False)
    assert verify(folder, strict=True).ok
    assert diff(folder, FOLDER / "bnb-nf4-as-floats").same

    convert(folder, tmp_path / "cast.safetensors", dtype="float16")
    assert arrays_in(tmp_path / "cast.safetensors")["proj.weight"].tobytes() == packed.tobytes()


def test_a_damaged_scale_shows_as_nan_in_the_model_view(edited):
    scales = arrays_in(FOLDER / "gptq-4")["proj.scales"]
    scales[0, 0] = np.nan
    done = cli.call("verify", edited("gptq-4", {"proj.scales": scales}), "--finite", "--view=model")
    assert done.returncode == 1
    assert "64 NaN" in done.stdout


def test_a_pickled_variable_and_the_service_give_the_same_values():
    wanted = expected("gptq-3")["proj.weight"]
    with open_checkpoint(FOLDER / "gptq-3", view="model") as model:
        copy = pickle.loads(pickle.dumps(model["proj.weight"]))
    assert_reads_as(copy, wanted)
    client = TestClient(app_for({"m": FOLDER}))
    query = {"uri": "m://gptq-3", "name": "proj.weight", "view": "model", "format": "raw"}
    assert get(client, "tensor", **query).content == wanted.tobytes()


@pytest.mark.full
@pytest.mark.parametrize("case", CASES)
def test_a_pickled_state_dict_gives_the_same_values(case, edited):
    import torch
    from safetensors.torch import load_file

    folder = edited(case)
    torch.save(load_file(FOLDER / case / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_is_the_model(folder, case)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_pytorch_s_quantised_tensors_read_as_it_dequantises_them(tmp_path):
    import torch

    torch.manual_seed(0)
    values, scales = torch.randn(3, 5, 700), torch.rand(5) / 20
    tensors = {
        "whole": torch.quantize_per_tensor(values, 0.03, 3, torch.qint8),
        "unsigned": torch.quantize_per_tensor(values, 0.03, 120, torch.quint8),
        "wide": torch.quantize_per_tensor(values, 1e-4, 0, torch.qint32),
        "scalar": torch.quantize_per_tensor(values[0, 0, 0], 0.1, 1, torch.qint8),
        "empty": torch.quantize_per_tensor(values[:0], 0.1, 1, torch.qint8),
        "channels": torch.quantize_per_channel(values, scales, torch.arange(5), 1, torch.qint8),
    }
    torch.save(tensors, path := tmp_path / "model.pt")
    with open_checkpoint(path, view="model") as model:
        for name, tensor in tensors.items():
            assert_reads_as(model[name], tensor.dequantize().numpy())
    assert convert(path, tmp_path / "out.safetensors", view="model", strict=True).complete


@pytest.mark.full
def test_dask_gives_what_threads_give():
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with Client(set_as_default=False, **options) as client:
        for case in "gptq-2", "bnb-nf4-nested", "bnb-nf4-as-floats":
            for view in "stored", "model":
                on_cluster = stats(FOLDER / case, view=view, client=client)
                assert on_cluster.to_json() == stats(FOLDER / case, view=view).to_json()


def test_codes_that_were_cast_to_floats_do_not_pass_for_weights(edited):
    for case in "ct-float", "fp8":
        arrays = arrays_in(FOLDER / case)
        cast = {name: x.astype("f4") for name, x in arrays.items() if "float8" in x.dtype.name}
        folder = edited(case, cast, quantization_status="compressed")
        with pytest.raises(UnsupportedFeature, match="as float32 in place of"):
            open_checkpoint(folder, view="model")
        (folder / "config.json").unlink()
        result = verify(folder, view="model")
        assert not result.complete
        assert any("codes that were cast" in note for note in result.notes)


@pytest.mark.parametrize("settings", [{"quant_method": "hqq"}, {"version": "gemv"}])
def test_a_config_does_not_block_a_file_in_which_nothing_is_packed(edited, settings):
    arrays = {"a.weight": np.ones((2, 2), "f4"), "position_ids": np.ones((1, 2), "i8")}
    path = write_safetensors(edited("awq", **settings) / "other.safetensors", arrays)
    assert arrays_in(path, view="model").keys() == arrays.keys()


@pytest.mark.parametrize("case", ["ct-float", "fp8", "bnb-nf4-nested", "gptq-4"])
def test_casting_the_parts_of_a_quantised_weight_is_a_loss(case, tmp_path):
    def losses(**options):
        result = convert(FOLDER / case, f"{tmp_path}/", dtype="bf16", dry_run=True, **options)
        return [note for note in result.notes if note.startswith("Loss")]

    [loss] = losses()
    assert "--view model" in loss
    assert not losses(view="model")
    assert not losses(include="norm.weight")
