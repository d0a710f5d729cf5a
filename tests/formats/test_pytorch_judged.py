"""PyTorch writes, and ckptlens must read back the same bits."""

import pickle
import random
import zipfile

import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import UnsupportedFeature, open_checkpoint
from support.builders import write_safetensors
from support.formats import assert_reads_as, digest
from support.pytorch import as_numpy, flattened, in_ranks, rezipped, save_as_tar

pytestmark = [
    pytest.mark.full,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("no_safety_net"),
]

CLASSIC = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
TYPED = [*CLASSIC, "bfloat16", "bool", "complex64", "complex128"]
UNTYPED = [
    *("uint16", "uint32", "uint64", "complex32", "bits8", "bits16", "float4_e2m1fn_x2"),
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)  # A process with a thread pool cannot be forked safely.
    return torch


def assert_holds(path, value):
    tensors = flattened(value)
    assert tensors
    with open_checkpoint(path) as checkpoint:
        assert set(checkpoint) == set(tensors)
        for name, tensor in tensors.items():
            assert checkpoint[name].dtype == str(tensor.dtype).removeprefix("torch.")
            assert_reads_as(checkpoint[name], as_numpy(tensor))
            checkpoint[name]._verify()
    return checkpoint


def random_tensor(torch, chance, dtypes):
    dtype = getattr(torch, chance.choice(dtypes))
    shape = [chance.choice([0, 1, 2, 3, 3, 5, 5, 8, 8]) for _ in range(chance.randrange(5))]
    if dtype.is_complex or dtype == torch.bool:
        tensor = torch.randn(shape, dtype=torch.complex64)
        tensor = tensor.to(dtype) if dtype.is_complex else tensor.real > 0
    else:
        raw = torch.randint(256, (max(np.prod(shape, dtype=int), 1) * dtype.itemsize,)).byte()
        tensor = raw.view(dtype)[: np.prod(shape, dtype=int)].reshape(shape)
    tensor = tensor.permute(chance.sample(range(len(shape)), len(shape)))
    tensor = tensor[
        tuple(slice(chance.randrange(2), None, chance.choice([1, 1, 2])) for _ in shape)
    ]
    if chance.random() < 0.2:
        tensor = tensor.expand(2, *tensor.shape)
    if dtype in (torch.complex64, torch.complex128):
        tensor = chance.choice([tensor, tensor.conj(), tensor._neg_view()])
    if dtype == torch.float32 and chance.random() < 0.5:
        tensor = torch.nn.Parameter(tensor)
    return tensor


def random_tree(torch, chance, dtypes, depth=3):
    if not depth:
        return chance.choice([random_tensor(torch, chance, dtypes)] * 5 + [1.5, "text", None])
    items = [random_tree(torch, chance, dtypes, depth - 1) for _ in range(chance.randrange(2, 5))]
    items.append(items[0])
    keyed = {chance.choice([n, f"é{n}"]): item for n, item in enumerate(items)}
    return chance.choice([items, tuple(items), keyed, keyed])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", ["zip", "deflated", "stream", "plain"])
def test_random_checkpoints_read_back(torch, tmp_path, layout, seed):
    path, is_zip = tmp_path / "model.pt", layout in ("zip", "deflated")
    value = random_tree(torch, random.Random(f"{layout}{seed}"), TYPED + UNTYPED)
    if layout == "plain":
        path.write_bytes(pickle.dumps(value, max(seed + 1, 2)))
    else:
        torch.save(value, path, pickle_protocol=seed + 1, _use_new_zipfile_serialization=is_zip)
    if layout == "deflated":
        rezipped(path, path, method=zipfile.ZIP_DEFLATED)
    assert_holds(path, value)


def test_random_tar_archives_read_back(torch, tmp_path):
    chance = random.Random(0)
    tensors = {f"t{n}": random_tensor(torch, chance, CLASSIC).data for n in range(40)}
    save_as_tar(tensors, tmp_path / "model.pt")
    assert_holds(tmp_path / "model.pt", torch.load(tmp_path / "model.pt", weights_only=False))


def test_an_archive_of_over_4_gib_is_read_at_both_ends(torch, tmp_path):
    path = tmp_path / "large.pt"
    large = torch.empty(2**32 + 64, dtype=torch.uint8)  # Pages that are not written take no memory.
    large[-3:] = torch.tensor([7, 8, 9])
    large[0] = 6
    try:
        torch.save({"large": large, "after": torch.arange(5)}, path)
        checkpoint = open_checkpoint(path)
        assert checkpoint["large"][0] == 6
        assert checkpoint["large"][-3:].tolist() == [7, 8, 9]
        assert checkpoint["after"].read().tolist() == [0, 1, 2, 3, 4]
        assert checkpoint["large"]._verify()
    finally:
        path.unlink()


@pytest.mark.parametrize("run_elements", [7, 1 << 18])
def test_every_sparse_layout_reads_as_dense(torch, tmp_path, monkeypatch, run_elements):
    monkeypatch.setattr("ckptlens.checkpoint._formats.pytorch.sparse._RUN_ELEMENTS", run_elements)
    mask = torch.rand(6, 8) < 0.3
    plain = torch.randn(6, 8).where(mask, 0)
    hybrid = torch.randn(2, 3, 6, 8, 2).where(mask[..., None], 0)
    value = {
        "coo": [hybrid.to_sparse(rank) for rank in range(1, 6)],
        "typed": [(9 * plain).to(getattr(torch, name)).to_sparse() for name in TYPED],
        "repeats": torch.sparse_coo_tensor(torch.randint(3, (2, 40)), torch.arange(40), (3, 3)),
        "scalar": torch.tensor(2.0).to_sparse(),
        "nothing": [torch.zeros(2, 3).to_sparse(), torch.zeros(2, 3).to_sparse_csr()],
        "narrow": torch.sparse_csr_tensor(*torch.tensor([[0, 1, 3], [1, 0, 1]]).int(), [1, 2, 3]),
    }
    for name, block in {"csr": None, "csc": None, "bsr": (2, 4), "bsc": (3, 2)}.items():
        options = {"layout": getattr(torch, f"sparse_{name}"), "blocksize": block}
        value[name] = [plain.to_sparse(**options), hybrid.to_sparse(**options, dense_dim=1)]
    torch.save(value, tmp_path / "model.pt")
    assert_holds(tmp_path / "model.pt", value)


def test_quantized_tensors_read_as_their_integers(torch, tmp_path):
    values = torch.randint(4, (3, 5)).float()
    names = ("qint8", "quint8", "qint32", "quint4x2", "quint2x4")
    value = {name: torch.quantize_per_tensor(values, 1, 0, getattr(torch, name)) for name in names}
    torch.save(value, tmp_path / "model.pt")
    checkpoint = open_checkpoint(tmp_path / "model.pt")
    for name in names:
        variable = checkpoint[name]
        assert (variable.dtype, variable.read().tolist()) == (name, values.tolist())
        assert variable[1:, ::2].tolist() == values[1:, ::2].tolist()


def network(torch):
    nn = torch.nn
    shared = nn.Linear(4, 4)
    model = nn.Sequential(shared, nn.BatchNorm1d(4), nn.Sequential(shared, nn.Linear(4, 2, False)))
    model.register_buffer("größe", torch.ones(2))
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    return model.eval()


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_whole_modules_have_their_state_dict_names(torch, tmp_path, is_zip, protocol):
    nn = torch.nn
    value = {
        "network": network(torch),
        "graph": torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2))),
        "lstm": nn.LSTM(2, 3, 2),
        "layer": nn.TransformerEncoderLayer(4, 2, 8),
        "normed": nn.utils.weight_norm(nn.Linear(2, 2)),
        "listed": nn.ParameterList([torch.ones(1)]),
    }
    path = tmp_path / "model.pt"
    torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    assert_holds(path, value)


def test_an_optimizer_that_is_pickled_whole_shows_its_state(torch, tmp_path):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    torch.save({"optimizer": optimizer}, tmp_path / "model.pt")
    checkpoint = open_checkpoint(tmp_path / "model.pt")
    assert_reads_as(checkpoint["optimizer.state.1.exp_avg"], optimizer.state[model.bias]["exp_avg"])


def test_torchscript_has_its_state_dict_names(torch, tmp_path):
    path = tmp_path / "model.pt"
    for module in (
        torch.jit.script(network(torch)),
        torch.jit.trace(network(torch), torch.ones(2, 4)),
    ):
        module.save(path)
        assert_holds(path, torch.jit.load(path))


def test_frozen_and_quantized_modules_still_show_their_weights(torch, tmp_path):
    path = tmp_path / "model.pt"
    model = torch.nn.Sequential(torch.nn.Linear(4, 3)).eval()
    quantized = torch.ao.quantization.quantize_dynamic(model)
    for save, weight in [
        (torch.jit.freeze(torch.jit.script(model)).save, model[0].weight),
        (torch.jit.script(quantized).save, quantized[0].weight()),
        (lambda path: torch.save(quantized, path), quantized[0].weight()),
    ]:
        save(path)
        assert digest(as_numpy(weight)) in map(digest, open_checkpoint(path).read_all().values())
    assert open_checkpoint(path).metadata["0.scale"] == quantized[0].scale


@pytest.mark.parametrize("pickler", ["cloudpickle", "dill"])
def test_embedded_classes_are_inert_and_their_tensors_are_found(torch, tmp_path, pickler):
    class Local(torch.nn.Module):
        def forward(self, x):
            return super().forward(x)

    class Tagged(torch.Tensor):
        pass

    model = Local()
    model.layer = torch.nn.Linear(2, 2)
    value = {"model": model, "tagged": torch.ones(2).as_subclass(Tagged), "array": np.ones(3)}
    value |= {"schedule": lambda step: step, "step": 4}
    torch.save(value, tmp_path / "model.pt", pickle_module=__import__(pickler))
    metadata = assert_holds(tmp_path / "model.pt", value).metadata
    assert set(metadata) == {"pytorch_layout", "pickle_globals", "step"}


def test_wrapper_subclasses_and_meta_tensors_are_listed(torch, tmp_path):
    values = torch.randn(3)
    value = {
        "masked": torch.masked.masked_tensor(values, values > 0),
        "meta": torch.empty(2, 3, dtype=torch.bfloat16, device="meta"),
    }
    torch.save(value, tmp_path / "model.pt")
    checkpoint = open_checkpoint(tmp_path / "model.pt")
    assert_reads_as(checkpoint["masked._masked_data"], values)
    assert (checkpoint["meta"].shape, checkpoint["meta"].dtype) == ((2, 3), "bfloat16")
    with pytest.raises(UnsupportedFeature, match="meta tensor"):
        checkpoint["meta"].read()


@pytest.mark.parametrize("mesh_shape", [(1, 1), (3, 1), (2, 2)])
def test_distributed_checkpoints_read_back_from_any_number_of_ranks(torch, tmp_path, mesh_shape):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint._extension import ZStandard
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    chance = random.Random(str(mesh_shape))
    whole = {f"t{n}": random_tensor(torch, chance, [*CLASSIC, "bfloat16"]).data for n in range(25)}
    whole["rows"] = torch.randn(7, 5)

    def save():
        mesh = init_device_mesh("cpu", mesh_shape)
        state = {}
        for name, tensor in whole.items():
            choices = [Replicate(), *map(Shard, range(tensor.ndim))]
            placements = [Shard(0), Shard(1)] if name == "rows" else chance.choices(choices, k=2)
            state[name] = distribute_tensor(tensor, mesh, placements, src_data_rank=None)
        dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path / "usual", thread_count=2))
        dcp.save(state, checkpoint_id=tmp_path / "apart", use_collectives=False)
        writer = dcp.FileSystemWriter(tmp_path / "zstd", _extensions=[ZStandard()])
        dcp.save(state, storage_writer=writer)
        torch.save(state["rows"], tmp_path / f"rank-{mesh.get_rank()}.pt")

    in_ranks(mesh_shape[0] * mesh_shape[1], save, tmp_path)
    for name in ("usual", "apart", "zstd"):
        assert_holds(tmp_path / name, whole)
    part = whole["rows"].chunk(mesh_shape[0])[0].chunk(mesh_shape[1], 1)[0]
    checkpoint = assert_holds(tmp_path / "rank-0.pt", part)
    assert checkpoint.metadata["tensor.global_shape"] == [7, 5]
    assert checkpoint._listing.traits("tensor").global_shape == (7, 5)
    assert ("DTensor" in "".join(checkpoint.notes)) == (part.shape != whole["rows"].shape)


@pytest.mark.parametrize(
    "name", ["float32", "int32", "bool", "complex64", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
def test_torch_and_jax_take_a_variable_through_dlpack(torch, tmp_path, name):
    import jax.dlpack

    values = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, name, name))
    variable = open_checkpoint(write_safetensors(tmp_path / "m.safetensors", {"w": values}))["w"]
    for taken in (
        as_numpy(torch.from_dlpack(variable)),
        np.asarray(jax.dlpack.from_dlpack(variable)),
    ):
        assert (taken.dtype, taken.shape, digest(taken)) == (values.dtype, (2, 3), digest(values))
