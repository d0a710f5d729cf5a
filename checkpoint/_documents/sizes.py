"""The document of /sizes: the parts of a branch that are large enough to draw in a treemap."""

import re
from collections import Counter, deque
from itertools import chain, takewhile
from typing import Annotated, TypedDict

from .._model.metadata import to_json
from .._support.names import forms_of
from .._views.name_tree import NameTree, Node
from .listing import Notes
from .tree import MAX_DEPTH, TreeEntry, prefix_notes, tree_entry

_LEAST_SHARE = 1 / 3000
_MAX_PARTS = 5000
_WINDOW = 400
_MAX_ROLES = 8

_SAYS_NOTHING = re.compile(r"\d*|weight|kernel|bias|scale|w|b|vars|value|ATTRIBUTES|VARIABLE_VALUE")


class SizedPart(TreeEntry):
    role: Annotated[str, "That of its largest variable."]


class SizedLevel(TypedDict):
    prefix: str
    total: Annotated[int, "How many entries the level has, large or not."]
    entries: Annotated[list[SizedPart], "The largest first."]


class RoleSize(TypedDict):
    role: Annotated[str, "What names say of a variable's use: `q_proj` in `h.3.q_proj.weight`."]
    nbytes: int


class Sizes(TypedDict):
    trail: Annotated[list[str], "The branches that lead down to the first of `levels`."]
    parts: Annotated[int, "How many entries of that level are covered."]
    nbytes: Annotated[int, "The size of those."]
    all_nbytes: Annotated[int, "The size of the whole checkpoint."]
    roles: Annotated[list[RoleSize], "The eight largest."]
    levels: list[SizedLevel]
    notes: Notes


def sizes_document(tree: NameTree, prefix: str, offset: int | None, notes: list[str]) -> Sizes:
    """Cover a whole branch, or with `offset`, a few hundred of its entries by falling size."""
    branch = tree.branch(prefix)
    level = tree.level(prefix, "joined", "size")
    starts = level.starts if offset is None else level.starts[offset : offset + _WINDOW]
    covered = [branch] if offset is None else [tree.node(level, start) for start in starts]
    nbytes = sum(map(tree.nbytes, covered))
    least = max(nbytes * _LEAST_SHARE, 1)

    levels: list[SizedLevel] = []
    pending, count = deque([(level, starts, 1)]), 0
    while pending and count < _MAX_PARTS:
        level, chosen, depth = pending.popleft()
        nodes = (tree.node(level, start) for start in chosen)
        large = [*takewhile(lambda node: tree.nbytes(node) >= least, nodes)]
        if large or not levels:
            entries = [_part(tree, node) for node in large]
            total = len(level.starts)
            levels.append(SizedLevel(prefix=to_json(level.prefix), total=total, entries=entries))
        count += len(large)
        for node in large:
            if not node.is_variable and depth < MAX_DEPTH and _may_split(tree, node, least):
                inner = tree.level(node.name, "joined", "size")
                pending.append((inner, inner.starts, depth + 1))
    return Sizes(
        trail=to_json(_trail(tree, branch)),
        parts=len(starts),
        nbytes=nbytes,
        all_nbytes=tree.nbytes(tree.branch("")),
        roles=_roles(tree, covered),
        levels=levels,
        notes=to_json([*notes, *prefix_notes(branch)]),
    )


def _may_split(tree: NameTree, node: Node, least: float) -> bool:
    """Tell whether a branch has room for several parts, since listing its level takes time."""
    return tree.nbytes(node) >= 4 * least


def _trail(tree: NameTree, branch: Node) -> list[str]:
    trail: list[str] = []
    prefix = ""
    while branch.start < branch.stop and prefix != branch.name and len(trail) < MAX_DEPTH:
        found = tree.towards(tree.level(prefix, "joined", "size"), tree.names[branch.start])
        inner = found and found[1]
        prefix = inner if inner and branch.name.startswith(inner) else branch.name
        trail.append(prefix)
    return trail


def _part(tree: NameTree, node: Node) -> SizedPart:
    specs = tree.specs[node.start : node.stop]
    largest = specs.index(max(dict.fromkeys(specs), key=lambda spec: spec.nbytes))
    return SizedPart(**tree_entry(tree, node), role=_role(tree.names[node.start + largest]))


def _roles(tree: NameTree, nodes: list[Node]) -> list[RoleSize]:
    names = [*chain.from_iterable(tree.names[node.start : node.stop] for node in nodes)]
    specs = chain.from_iterable(tree.specs[node.start : node.stop] for node in nodes)
    # One name speaks for all that differ from it only in digits, which spares a million searches.
    forms = forms_of(names)
    roles = {form: _role(name) for form, name in dict(zip(forms, names, strict=True)).items()}
    sizes: Counter[str] = Counter()
    for (form, spec), count in Counter(zip(forms, specs, strict=True)).items():
        sizes[roles[form]] += count * spec.nbytes
    return [RoleSize(role=role, nbytes=size) for role, size in (+sizes).most_common(_MAX_ROLES)]


def _role(name: str) -> str:
    steps = reversed(re.split("[./:]", name))
    telling = next((step for step in steps if not _SAYS_NOTHING.fullmatch(step)), name)
    return str(to_json(re.sub(r"_?\d{1,9}$", "", telling) or telling))
