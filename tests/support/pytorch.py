"""Helpers for the PyTorch tests. Those that need PyTorch import it themselves."""

import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np


def as_numpy(tensor):
    """A tensor's values, bit for bit, as ckptlens should read them."""
    import ml_dtypes
    import torch

    if isinstance(tensor, np.ndarray):
        return tensor
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.int_repr().numpy()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name == "complex32":
        return tensor.to(torch.complex64).numpy()
    if name.startswith(("bfloat", "float8", "float4", "bits")):
        raw = tensor.view(getattr(torch, f"uint{8 * tensor.element_size()}")).numpy()
        return raw.view(getattr(ml_dtypes, name, raw.dtype))
    return tensor.numpy()


def flattened(value, name=None):
    """The tensors and arrays in what `torch.load` gave, under the names that ckptlens gives."""
    import torch

    if isinstance(value, torch.Tensor | np.ndarray):
        return {"tensor" if name is None else name: value}
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    children = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    found = {}
    for key, child in children.items() if not isinstance(value, type) else ():
        found |= flattened(child, str(key) if name is None else f"{name}.{key}")
    return found


def rezipped(source, destination, edit=lambda name, data: data, method=zipfile.ZIP_STORED):
    """Copy an archive. `edit` gives each member's new bytes, or None to drop it."""
    with zipfile.ZipFile(source) as old:
        members = {name: edit(name.partition("/")[2], old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(destination, "w", method) as new:
        for name, data in members.items():
            if data is not None:
                new.writestr(zipfile.ZipInfo(name), data, method)
    return destination


def save_as_tar(tensors, path):
    """The layout of 2016, which PyTorch still loads but no longer writes."""
    import torch

    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    storages, table = pickled(len(tensors)), pickled(len(tensors))
    for number, tensor in enumerate(tensors.values()):
        raw = bytes(tensor.untyped_storage())
        kind = getattr(torch, tensor.type().split(".")[1].replace("Tensor", "Storage"))
        storages += pickled((100 + number, "cpu", kind))
        storages += struct.pack("<q", len(raw) // tensor.element_size()) + raw
        numbers = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        table += pickled((number, 100 + number, torch.Tensor))
        table += struct.pack(f"<i4x{len(numbers)}q", tensor.ndim, *numbers)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return next((str(n) for n, each in enumerate(tensors.values()) if each is value), None)

    Pickler(main := io.BytesIO(), 2).dump(tensors)
    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": main.getvalue(),
        "tensors": table,
        "storages": storages + pickled([]),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5
            archive.addfile(info, io.BytesIO(data))


def in_ranks(count, work, scratch):
    """Call `work()` in that many forked processes, joined by Gloo on loopback."""
    import multiprocessing
    import os

    import torch.distributed as dist

    def run(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{scratch}/rendezvous"
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=count)
        work()
        dist.barrier()
        dist.destroy_process_group()

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run, args=(rank,), daemon=True) for rank in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * count


# Pickles by hand, for what no framework would write.


def text(value):
    return b"X" + struct.pack("<I", len(value.encode())) + value.encode()


def literal(value):
    """Opcodes for plain data, without any that use the memo."""
    pickler = pickle.Pickler(buffer := io.BytesIO(), 2)
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()[2:-1]


def tensor(key="0", count=4, shape=(4,), strides=(1,), offset=0, storage="FloatStorage"):
    reference = text("storage") + f"ctorch\n{storage}\n".encode() + text(key) + text("cpu")
    view = b"".join(map(literal, (offset, shape, strides, False, None)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n((%b%btQ%btR" % (reference, literal(count), view)


def mapping(**opcodes):
    return b"}(" + b"".join(text(key) + value for key, value in opcodes.items()) + b"u"


FOUR_FLOATS = np.arange(4, dtype="<f4")


def write_archive(path, opcodes, storages=None, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02" + opcodes + b".")
        for key, values in ({"0": FOUR_FLOATS} if storages is None else storages).items():
            archive.writestr(f"archive/data/{key}", values.tobytes())
    return path
