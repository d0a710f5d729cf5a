"""Pickled modules, exported programs and nested tensors, in both views."""

import json
import pickle
import zipfile

import numpy as np
import pytest

from ckptlens.checkpoint import CorruptCheckpoint, UnsupportedFeature, open_checkpoint
from support.formats import assert_reads_as, case_path
from support.pytorch import as_numpy, literal, mapping, rezipped, tensor, write_archive

pytestmark = [pytest.mark.usefixtures("no_safety_net"), pytest.mark.filterwarnings("ignore")]

VIEWS = ("stored", "model")


def module_dict(parameters=None, buffers=None, modules=None, **attributes):
    parts = {"_parameters": parameters, "_buffers": buffers, "_modules": modules}
    state = {part: mapping(**members or {}) for part, members in parts.items()}
    return mapping(**state, training=literal(True), _forward_hooks=mapping(), **attributes)


def module(kind, *parts, **attributes):
    return b"c%b\n)\x81%bb" % (kind.encode(), module_dict(*parts, **attributes))


def persistent(*parts, **attributes):
    fields = mapping(module_src=literal("import os"), state=module_dict(*parts, **attributes))
    return b"ctorch_utils.persistence\n_reconstruct_persistent_obj\n%b\x85R" % fields


def test_plain_attributes_are_metadata_and_add_no_variable(tmp_path):
    layer = module("torch.nn.modules.linear\nLinear", {"w": tensor()}, in_features=literal(4))
    names = literal({0: "otter", 1: "seal"})
    detector = module("yolo\nDetector", {}, {}, {"fc": layer}, names=names, stride=tensor())
    wrapped = module("torch.nn.parallel\nDataParallel", {}, {}, {"module": detector})
    checkpoint = open_checkpoint(write_archive(tmp_path / "m.pt", mapping(ema=wrapped)))
    assert list(checkpoint) == ["ema.module.fc.w"]
    assert dict([*checkpoint.metadata.items()][2:]) == {
        "ema.module.names.0": "otter",
        "ema.module.names.1": "seal",
    }


def test_an_attribute_that_cannot_be_read_does_not_stop_the_listing(tmp_path):
    deep = b"]" * 200 + b"a" * 199
    path = write_archive(tmp_path / "m.pt", module("a\nNet", {"w": tensor()}, deep=deep))
    checkpoint = open_checkpoint(path)
    assert list(checkpoint) == ["w"]
    assert "left out of the metadata" in checkpoint.notes[0]


def test_a_persistent_module_has_its_state_dict_names_in_the_model_view(tmp_path):
    transient = {"_non_persistent_buffers_set": literal(["grid"])}
    layer = persistent({"weight": tensor()}, {"avg": tensor(), "grid": tensor()}, **transient)
    network = persistent({}, {}, {"fc": layer}, cached=tensor(), z_dim=literal(512))
    path = write_archive(tmp_path / "m.pt", mapping(G=network, D=layer))
    stored = open_checkpoint(path)
    assert "G.state._modules.fc.state._parameters.weight" in stored
    assert (len(stored), stored.metadata["G.state.z_dim"]) == (7, 512)
    assert "import os" not in stored.metadata.values()
    assert list(open_checkpoint(path, view="model")) == [
        "D.avg",
        "D.weight",
        "G.fc.avg",
        "G.fc.weight",
    ]


def test_modules_that_would_share_names_keep_their_stored_ones(tmp_path):
    pair = b"ca\nrebuild\n%b\x86R" % (module_dict({"w": tensor()}) * 2)
    names = list(open_checkpoint(write_archive(tmp_path / "m.pt", pair), view="model"))
    assert names == ["0._parameters.w", "1._parameters.w"]


def test_a_tensorflow_stylegan_names_its_variables(tmp_path):
    state = literal({"variables": [("Dense0/weight", np.ones(2))]})
    (tmp_path / "m.pkl").write_bytes(b"\x80\x02cdnnlib.tflib.network\nNetwork\n)\x81%bb." % state)
    assert list(open_checkpoint(tmp_path / "m.pkl", view="model")) == ["Dense0/weight"]


@pytest.mark.parametrize("case", ["export", "export-2.7"])
def test_an_export_has_ties_and_its_constants_are_not_in_the_model_view(case):
    stored, model = (open_checkpoint(case_path(f"pytorch/{case}"), view=x) for x in VIEWS)
    assert set(stored) - set(model) == {"mask", "shift"}
    first, second = (stored._listing.traits(f"{x}.weight").tie for x in ("first", "second"))
    assert first == second is not None


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"sizes": [{"as_int": 99}]}, CorruptCheckpoint, "ends at byte"),
        ({"sizes": [{"as_expr": "s0"}]}, CorruptCheckpoint, "as_int"),
        ({"storage_offset": {"as_int": -1}}, CorruptCheckpoint, "natural number"),
        ({"dtype": 99}, UnsupportedFeature, "type_99"),
        ({"layout": 1}, UnsupportedFeature, "not a dense tensor"),
    ],
)
def test_an_export_is_checked(tmp_path, change, error, words):
    def edit(name, data):
        if not name.endswith("weights_config.json"):
            return data
        config = json.loads(data)
        config["config"]["gain"]["tensor_meta"] |= change
        return json.dumps(config)

    with pytest.raises(error, match=words):
        open_checkpoint(rezipped(case_path("pytorch/export"), tmp_path / "m", edit))["gain"].read()


def test_a_compiled_package_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
        archive.writestr("m/data/aotinductor/model/a.so", "")
    with pytest.raises(UnsupportedFeature, match="aotinductor"):
        open_checkpoint(tmp_path / "m.pt2")


def test_the_model_view_of_a_nested_tensor_is_its_components():
    model = open_checkpoint(case_path("pytorch/nested"), view="model")
    assert list(model) == [f"{x}.{n}" for x in ("jagged", "strided") for n in range(3)]
    assert np.array_equal(model["jagged.1"].read(), model["strided.1"].read())


def assert_model_is(path, tensors):
    model = open_checkpoint(path, view="model")
    assert set(model) == set(tensors)
    for name, each in tensors.items():
        assert_reads_as(model[name], as_numpy(each))


def rebuild(kind, state):
    raise AssertionError("Nothing that a pickle names is called.")


@pytest.mark.full
@pytest.mark.parametrize("how", ["arguments", "tuple", "dict"])
def test_a_module_that_pickles_itself_has_its_state_dict_names(tmp_path, monkeypatch, how):
    import torch

    def reduce(self, protocol):
        state = {"tuple": (1, vars(self)), "dict": {"version": 1, "state": vars(self)}}.get(how)
        return (rebuild, (type(self), None if state else vars(self)), state)

    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    model[1].register_buffer("grid", torch.ones(2), persistent=False)
    model.cached = torch.ones(1)
    for kind in torch.nn.Sequential, torch.nn.BatchNorm1d:
        monkeypatch.setattr(kind, "__reduce_ex__", reduce)
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(model))
    assert_model_is(tmp_path / "m.pkl", model.state_dict())


@pytest.mark.full
def test_a_quantized_convolution_has_its_weight_and_bias(tmp_path):
    import torch

    layer = torch.ao.nn.quantized.Conv2d(2, 3, 1)
    weight = torch.quantize_per_tensor(torch.randn(3, 2, 1, 1), 0.25, 0, torch.qint8)
    layer.set_weight_bias(weight, torch.randn(3))
    torch.save(layer, tmp_path / "m.pt")
    assert_model_is(
        tmp_path / "m.pt", {"weight": layer.weight().dequantize(), "bias": layer.bias()}
    )


@pytest.mark.full
def test_torchscript_shows_its_plain_attributes(tmp_path):
    import torch

    model = torch.nn.Linear(2, 2)
    model.names = ["otter", "seal"]
    torch.jit.script(model).save(tmp_path / "m.pt")
    assert open_checkpoint(tmp_path / "m.pt").metadata["names"] == model.names


@pytest.mark.full
@pytest.mark.parametrize("save", ["zip", "stream", "pickle"])
def test_views_of_nested_tensors_read_as_they_unbind(tmp_path, save):
    import torch

    items = [torch.randn(2, 3, 4), torch.randn(5, 3, 4), torch.randn(0, 3, 4)]
    jagged = torch.nested.nested_tensor(items, layout=torch.jagged)
    starts, lengths = torch.tensor([1, 0]), torch.tensor([2, 4])
    value = {
        "turned": torch.nested.nested_tensor(items).transpose(1, 3),
        "heads": jagged.transpose(1, 2),
        "holes": torch.nested.narrow(torch.randn(2, 5, 3), 1, starts, lengths, torch.jagged),
    }
    if save == "pickle":
        (tmp_path / "m").write_bytes(pickle.dumps(value))
    else:
        torch.save(value, tmp_path / "m", _use_new_zipfile_serialization=save == "zip")
    parts = {f"{x}.{n}": part for x in value for n, part in enumerate(value[x].unbind())}
    assert_model_is(tmp_path / "m", parts)


@pytest.mark.full
def test_several_programs_are_told_apart_and_every_dtype_is_read(tmp_path):
    import torch
    from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE
    from torch.export.pt2_archive._package import package_pt2

    models = {"encoder": torch.nn.Linear(2, 2), "decoder": torch.nn.Linear(2, 1)}
    for number, dtype in enumerate(_TORCH_TO_SERIALIZE_DTYPE):
        models["encoder"].register_buffer(f"b{number}", (torch.rand(3) * 9).to(dtype))
    models["decoder"].register_buffer("empty", torch.zeros(0, 2))
    programs = {x: torch.export.export(model, (torch.ones(2),)) for x, model in models.items()}
    package_pt2(str(tmp_path / "m.pt2"), exported_programs=programs)
    assert_model_is(tmp_path / "m.pt2", torch.nn.ModuleDict(models).state_dict())
