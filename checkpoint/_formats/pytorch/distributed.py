"""Reads where a rank's DTensors and ShardedTensors lie in the whole tensors.

    DTensor         {"_local_tensor": tensor, "_spec": DTensorSpec(mesh, placements, shard_order)}
    ShardedTensor   ([Shard(tensor, metadata), ...], metadata, process group, sharding spec, ...)

A placement says how the tensor is cut along one axis of the mesh, and the mesh says where on each
axis this rank is. Neither is needed to list one rank's file, so a layout that is not understood is
only marked, for joining to refuse.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..._encodings.pickle.budget import Budget
from ..._encodings.pickle.objects import Record, attributes_of, items_of, unpack
from ..._model.rows import Row
from ..._model.share import Cut, Share
from ..._support.errors import Malformed
from .store import natural, naturals
from .view import View

_MAX_SPLIT_FACTOR = 1024


def dtensor_share(name: str, shape: tuple[int, ...], spec: Any, budget: Budget) -> Share:
    try:
        return _dtensor_share(Share(name, shape), _fields(spec, budget), budget)
    except Malformed:
        return Share(name, shape, unsupported="a DTensor whose mesh or placements are unfamiliar")


def sharded_tensor_shares(name: str, record: Record, budget: Budget) -> dict[int, Share]:
    """Return the share of each local shard, by the `id` of its tensor's record."""
    try:
        shape = naturals(unpack(record.args, 3)[2], budget.url)
        shards, _, group = unpack(record.state, 3)
        group = _fields(group, budget)
        rank, ranks = natural(group.get("global_rank")), natural(group.get("local_world_size"))
        shares = {}
        for shard in items_of(shards):
            fields = _fields(shard, budget)
            offsets = _fields(fields.get("metadata"), budget).get("shard_offsets")
            origin = naturals(offsets, budget.url)
            shares[id(fields.get("tensor"))] = Share(name, shape, (), origin, rank, ranks)
    except Malformed:
        return {}
    return shares


def stored_checksum(row: Row) -> int | None:
    """Return the CRC that the zip directory has for a row's values, if it has one of them alone."""
    view = row.place
    if type(view) is not View or view.storage.nbytes != row.spec.nbytes:
        return None
    archive = getattr(view.storage.store, "archive", None)
    member = archive and archive.members.get(view.storage.key)
    return (member.crc or None) if member else None


def _dtensor_share(whole: Share, spec: dict[str, Any], budget: Budget) -> Share:
    mesh = _fields(spec.get("mesh"), budget)
    if mesh.get("_coordinate_on_dim", ()) is None:
        return whole._replace(is_held=False)
    sizes = _mesh_shape(mesh, budget)
    coordinates = naturals(items_of(mesh.get("_coordinate_on_dim"), len(sizes)), budget.url)
    placements = items_of(spec.get("placements"), len(sizes))
    cuts, position = [], 0
    for placement, size, coordinate in zip(placements, sizes, coordinates, strict=True):
        fields = _fields(placement, budget)
        kind = placement.kind.rpartition(".")[2]
        if coordinate >= size:
            raise Malformed("a rank lies outside its mesh")
        position = position * size + coordinate
        if kind in ("Shard", "_StridedShard"):
            axis = natural(fields.get("dim"))
            factor = 1 if kind == "Shard" else natural(fields.get("split_factor"))
            cuts.append(Cut(axis, size, coordinate, factor))
        elif kind != "Replicate":
            return whole._replace(unsupported=f"a DTensor with the placement {kind[:40]!r}")
    factors = prod(cut.split_factor for cut in cuts)
    if not 0 < factors <= _MAX_SPLIT_FACTOR or any(x.axis >= len(whole.shape) for x in cuts):
        raise Malformed("a placement does not fit its tensor")
    if factors == 1 and not _is_cut_in_mesh_order(spec, budget):
        return whole._replace(unsupported="a DTensor with its own shard_order")
    members = items_of(mesh.get("_flatten_mesh_list", ()))
    rank = mesh.get("_rank", members[position] if position < len(members) else None)
    return whole._replace(
        cuts=tuple(cuts), rank=None if rank is None else natural(rank), ranks=prod(sizes)
    )


def _mesh_shape(mesh: dict[str, Any], budget: Budget) -> Sequence[int]:
    """Return the size of each axis. Older meshes keep a tensor of ranks, and newer a layout."""
    if isinstance(ranks := mesh.get("mesh"), Record):
        return naturals(unpack(ranks.args, 3)[2], budget.url)
    layout = _fields(mesh.get("_layout"), budget)
    axes = items_of(layout.get("axes", layout.get("shape")))
    budget.spend(len(axes))
    sides = (_fields(x, budget).get("shape") if isinstance(x, Record) else x for x in axes)
    sizes = [x if type(x) is int else prod(naturals(x, budget.url)) for x in sides]
    return naturals(sizes, budget.url)


def _is_cut_in_mesh_order(spec: dict[str, Any], budget: Budget) -> bool:
    entries = items_of(spec.get("shard_order") or ())
    budget.spend(len(entries))
    if not all(isinstance(entry, Record) for entry in entries):
        raise Malformed("a shard_order has no entries")
    orders = (naturals(unpack(entry.args, 2)[1], budget.url) for entry in entries)
    return all(list(order) == sorted(order) for order in orders)


def _fields(record: Any, budget: Budget) -> dict[str, Any]:
    fields = attributes_of(record, budget) if isinstance(record, Record) else None
    if fields is None:
        raise Malformed("a distributed tensor's description is not an object")
    return fields
