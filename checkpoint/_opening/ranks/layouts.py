"""Checks that a save has each rank's file once, opens them, and has their listings joined."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from ....fs import CkptlensError, NotFound, StorageError
from ..._encodings.json_text import read_json
from ..._formats.pytorch.distributed import stored_checksum
from ..._model.listing import Check, Listing
from ..._support.errors import CUT_SHORT, CorruptCheckpoint, MissingShard, UnknownFormat, parsing
from ..._support.file_roles import is_training_state
from ..._support.names import some_names
from ..._support.notes import Caveat, Unlisted
from ..._views.ranks import zero
from ..._views.ranks.llama import join_llama, llama_ranks
from ..._views.ranks.offsets import join_by_offsets
from ..._views.ranks.rank import Rank, Save
from ..._views.ranks.shares import has_shares, join_shares, rank_with_shares
from ..neighbours import other_weights_notes
from .files import RankFiles
from .finding import DCP_SHARD, LLAMA, NUMBERED, FoundSave
from .zero_files import ZERO_MODEL, ZERO_OPTIMIZER, ZERO_WHOLE_MODEL


def is_cut(found: FoundSave, files: RankFiles) -> bool:
    """Tell whether the first file holds pieces of tensors, as opposed to a whole model."""
    try:
        with parsing(found.folder.url):
            listing = files.listing(found.names[0])
    except StorageError:
        raise
    except CkptlensError:
        return False  # Opening it by itself says what is wrong.
    listing.close()
    return bool(llama_ranks(listing)) if found.layout == "llama" else has_shares(listing)


def joined_listing(found: FoundSave, files: RankFiles) -> Listing:
    """Return the whole tensors. With a rank missing or damaged there are none, only the problem."""
    folder = found.folder
    save = Save(folder.url, folder.location.is_local, stored_checksum)
    try:
        joined = _LAYOUTS[found.layout](save, found, files)
    except (CorruptCheckpoint, NotFound, UnknownFormat) as error:
        if not files.facts.files:  # The names alone showed it, and these files are still the save.
            with suppress(NotFound):
                files.add_unopened(found.names)
        facts = files.facts
        return facts.replace(problems=facts.problems or [error])
    except BaseException:
        files.facts.close()
        raise
    joined = Listing.join([joined, files.facts])
    entry = folder.child(min(found.names, key=is_training_state))
    return joined.replace(notes=[*joined.notes, *other_weights_notes(folder, entry, joined)])


def _zero(save: Save, found: FoundSave, files: RankFiles) -> Listing:
    optimizers = _by_rank(save, found.names, ZERO_OPTIMIZER)
    models = _by_rank(save, found.names, ZERO_MODEL)
    if others := sorted(
        {*found.names} - {*optimizers.values(), *models.values(), ZERO_WHOLE_MODEL}
    ):
        has_experts = any("exp" in name for name in others)
        kind = "expert" if has_experts else "tensor or pipeline"
        raise save.unsupported(f"DeepSpeed's {kind} parallelism, in {others[0]!r}")
    if "offloaded_tensors" in (found.folder.entries or ()):
        raise save.unsupported("ZeRO's weights as they were offloaded to NVMe")
    first = next(iter(optimizers.values()), "zero_pp_rank_0_mp_rank_00_optim_states.pt")
    name_of = _namer(first, ZERO_OPTIMIZER)
    save.check_present(optimizers, range(max(optimizers or models or [0]) + 1), name_of)
    ranks = files.open([*optimizers.items()], zero.zero_rank)
    world = zero.world_size(save, ranks)
    save.check_present(optimizers, range(world), name_of)
    if len(ranks) > world:
        raise save.foreign(ranks[world], f"the save has {world:,} ranks")
    files.check_saved_names(optimizers, ZERO_OPTIMIZER)

    if zero.is_stage_3(ranks[0].listing):
        save.check_present(
            models, range(world), "zero_pp_rank_{}_mp_rank_00_model_states.pt".format
        )
        model, rest = files.open([(0, models[0])]), [(n, models[n]) for n in range(1, world)]
        if zero.has_fragments(model[0].listing):
            model += files.open(rest, zero.zero_rank)
        else:
            files.add_unopened(name for _, name in rest)
        files.check_saved_names({rank.number: rank.file for rank in model}, ZERO_MODEL)
    elif ZERO_WHOLE_MODEL in found.names:
        model = files.open([(0, ZERO_WHOLE_MODEL)])
    else:
        raise MissingShard(
            f"{save.url}: the model file {ZERO_WHOLE_MODEL!r} is missing. {CUT_SHORT}"
        )
    joined = zero.join_zero(save, model, ranks)
    note = Unlisted(
        f"{save.url}: the optimizer's state is not listed. It is in each rank's file, such as "
        f"{first!r}."
    )
    note.urls = [found.folder._url_of(name) for name in optimizers.values()]
    return joined.replace(notes=[*joined.notes, note])


def _llama(save: Save, found: FoundSave, files: RankFiles) -> Listing:
    names, name_of = _by_rank(save, found.names, LLAMA), "consolidated.{:02}.pth".format
    save.check_present(names, range(max(names)), name_of)
    ranks = files.open([*names.items()])
    files.check_saved_names(names, LLAMA)
    has_params = found.folder.has_file("params.json")
    params = read_json(found.folder.child("params.json").blob) if has_params else None
    return join_llama(save, ranks, params if isinstance(params, dict) else {}, name_of)


def _numbered(save: Save, found: FoundSave, files: RankFiles) -> Listing:
    names, name_of = _all_ranks(save, found.names), _namer(found.names[0], NUMBERED, 3)
    ranks = files.open([*names.items()], partial(rank_with_shares, save))
    series: dict[str, list[str]] = {}
    for name in found.companions:
        series.setdefault(re.sub(r"\d+", "#", name), []).append(name)
    checks = [Check(x[0], partial(_check_companions, save, x, len(names))) for x in series.values()]
    return join_shares(save, ranks, name_of).replace(checks=checks)


def _all_ranks(save: Save, names: list[str]) -> dict[int, str]:
    """Return files by rank, having checked them against the world size in their names."""
    matches = [match for name in names if (match := re.fullmatch(NUMBERED, name))]
    ranks = [Rank(int(match[3]), match[0], Listing()) for match in matches]
    save.check_agree("its world size", zip(ranks, (x[2] for x in matches), strict=True))
    numbered = _by_rank(save, names, NUMBERED, 3)
    world = int(matches[0][2] or max(numbered) + 1)
    if beyond := [rank for rank in ranks if rank.number >= world]:
        raise save.foreign(beyond[0], f"the save has {world:,} ranks")
    save.check_present(numbered, range(world), _namer(names[0], NUMBERED, 3))
    return numbered


def _check_companions(save: Save, names: list[str], world: int) -> bool:
    numbered = _by_rank(save, names, NUMBERED, 3)
    if len(numbered) > 1 or "world_size" in names[0]:  # Otherwise one rank may have saved for all.
        save.check_present(numbered, range(world), _namer(names[0], NUMBERED, 3))
    return False


def _dcp(save: Save, found: FoundSave, files: RankFiles) -> Listing:
    matches = [match for name in found.names if (match := re.fullmatch(DCP_SHARD, name))]
    unopened = [Rank(int(match[1]), match[0], Listing()) for match in matches]
    save.check_agree("its count of files", zip(unopened, (x[3] for x in matches), strict=True))
    numbers, total = {rank.number for rank in unopened}, int(matches[0][3])
    save.check_present(numbers, range(1, max(numbers)), _namer(found.names[0], DCP_SHARD))
    groups: dict[int, list[str]] = {}
    for match in matches:
        groups.setdefault(int(match[2]), []).append(match[0])
    if absent := next((n for n in range(1, total + 1) if n not in groups), None):
        raise MissingShard(f"{save.url}: no rank has file {absent} of {total:,}. {CUT_SHORT}")
    joined = join_by_offsets(save, files.open([(rank.number, rank.file) for rank in unopened]))
    # A rank writes no file for a group of which it has no piece, so this may be no loss.
    last = max(numbers)
    lacking = [
        _namer(names[0], DCP_SHARD)(last)
        for names in groups.values()
        if last not in _by_rank(save, names, DCP_SHARD)
    ]
    message = f"{save.url}: the last rank has no {some_names(lacking)}, so tensors may lack ends."
    return joined.replace(notes=[*joined.notes, Caveat(message)]) if lacking else joined


def _megatron(save: Save, found: FoundSave, files: RankFiles) -> Listing:
    raise save.unsupported(f"Megatron's older layout of a folder a rank, {some_names(found.names)}")


def _by_rank(save: Save, names: Iterable[str], pattern: str, group: int = 1) -> dict[int, str]:
    """Return the names that match, in the order of the rank in that group of the pattern."""
    found: dict[int, str] = {}
    for name in names:
        match = re.fullmatch(pattern, name)
        if match and (first := found.setdefault(number := int(match[group]), name)) != name:
            raise CorruptCheckpoint(
                f"{save.url}: rank {number} is there twice, as {first!r} and {name!r}."
            )
    return dict(sorted(found.items()))


def _namer(name: str, pattern: str, group: int = 1) -> Callable[[int], str]:
    """Return a function that gives any rank's file name, going by one rank's."""
    match = re.fullmatch(pattern, name)
    assert match is not None
    width = len(match[group]) if match[group].startswith("0") else 1
    return lambda rank: f"{name[: match.start(group)]}{rank:0{width}}{name[match.end(group) :]}"


_LAYOUTS = {
    "zero": _zero,
    "llama": _llama,
    "numbered": _numbered,
    "dcp": _dcp,
    "megatron": _megatron,
}
