"""Prints variables as a tree of their names, with totals at every branch, or folded."""

from collections.abc import Iterator

from ...checkpoint._model.listing import Listing
from ...checkpoint._model.rows import Row
from ...checkpoint._views.folding import folded
from ...fs._internal import format_size
from .tables import print_table
from .terminal import Cell, can_print, format_shape, plural

_MAX_LEVELS = 64


class _Branch:
    def __init__(self, label: str, variables: list[Row], prefix: int) -> None:
        self.label = label
        self.variables = variables
        self.prefix = prefix
        """How many characters of each name the path to here spells."""
        self.nbytes = sum(variable.spec.nbytes for variable in variables)

    def children(self) -> list["_Branch"]:
        """Return a branch for each next step of the names. `a.` and `a` are different steps."""
        groups: dict[str, list[Row]] = {}
        for variable in self.variables:
            name = variable.name
            end = name.find("/" if "/" in name else ".", self.prefix) + 1
            groups.setdefault(name[self.prefix : end or None], []).append(variable)
        return [_Branch(step, group, self.prefix + len(step)) for step, group in groups.items()]


def print_tree(variables: Listing, depth: int | None, sort: str) -> None:
    lines = ("├─ ", "└─ ", "│  ") if can_print("├─└│") else ("|- ", "`- ", "|  ")
    fork, last_fork, stem = lines

    def rows(parent: _Branch, indent: str | None, levels: int) -> Iterator[list[Cell]]:
        children = parent.children()
        if sort.removeprefix("-") in ("size", "nbytes"):
            children.sort(key=lambda child: child.nbytes, reverse=sort in ("size", "-nbytes"))
        for child in children:
            is_last = child is children[-1]
            lead = "" if indent is None else indent + (last_fork if is_last else fork)
            if len(child.variables) == 1:
                yield _leaf_row(lead, child.variables[0], parent.prefix)
                continue
            yield _branch_row(lead, child)
            if levels > 1:
                below = "" if indent is None else indent + ("   " if is_last else stem)
                yield from rows(child, below, levels - 1)

    tree = rows(_Branch("", list(variables), 0), None, min(depth or _MAX_LEVELS, _MAX_LEVELS))
    print_table(("NAME", "SHAPE", "DTYPE", "ELEMENTS", "SIZE"), tree, "<<<>>")


def print_folded(variables: Listing) -> None:
    rows: list[list[Cell]] = [
        [
            name,
            (f"{count:,}", "bold" if count > 1 else "dim"),
            format_shape(spec.shape),
            (spec.dtype.name, "cyan"),
            f"{count * spec.parameters:,}",
            format_size(count * spec.nbytes),
        ]
        for (name, spec, *_), count in zip(*folded(variables), strict=True)
    ]
    print_table(("NAME", "COUNT", "SHAPE", "DTYPE", "ELEMENTS", "SIZE"), rows, "<><<>>")


def _leaf_row(lead: str, variable: Row, prefix: int) -> list[Cell]:
    return [
        lead + variable.name[prefix:],
        format_shape(variable.spec.shape),
        (variable.spec.dtype.name, "cyan"),
        f"{variable.spec.parameters:,}",
        format_size(variable.spec.nbytes),
    ]


def _branch_row(lead: str, branch: _Branch) -> list[Cell]:
    dtypes = {variable.spec.dtype.name for variable in branch.variables}
    return [
        (lead + branch.label, "blue"),
        (plural(len(branch.variables), "variable"), "dim"),
        (dtypes.pop() if len(dtypes) == 1 else "mixed", "dim"),
        (f"{sum(row.spec.parameters for row in branch.variables):,}", "bold"),
        (format_size(branch.nbytes), "bold"),
    ]
