"""Variables as a tree of their names, with totals at every branch."""

from collections.abc import Iterator

from ..checkpoint import Variable
from ..checkpoint._documents import count_parameters
from ..fs._units import format_size
from ._terminal import Cell, can_print, format_shape, plural, print_table

_MAX_LEVELS = 64


class _Branch:
    def __init__(self, label: str, variables: list[Variable], prefix: int) -> None:
        self.label = label
        self.variables = variables
        self.prefix = prefix
        """How many characters of each name the path to here spells."""
        self.nbytes = sum(variable.nbytes for variable in variables)

    def children(self) -> list["_Branch"]:
        """One for each next step of the names. A step keeps its separator: `a.` is not `a`."""
        groups: dict[str, list[Variable]] = {}
        for variable in self.variables:
            name = variable.name
            end = name.find("/" if "/" in name else ".", self.prefix) + 1
            groups.setdefault(name[self.prefix : end or None], []).append(variable)
        return [_Branch(step, group, self.prefix + len(step)) for step, group in groups.items()]


def print_tree(variables: list[Variable], depth: int | None, sort: str) -> None:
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

    tree = rows(_Branch("", variables, 0), None, min(depth or _MAX_LEVELS, _MAX_LEVELS))
    print_table(("NAME", "SHAPE", "DTYPE", "PARAMETERS", "SIZE"), tree, "<<<>>")


def _leaf_row(lead: str, variable: Variable, prefix: int) -> list[Cell]:
    return [
        lead + variable.name[prefix:],
        format_shape(variable.shape),
        (variable.dtype.name, "cyan"),
        f"{count_parameters([variable]):,}",
        format_size(variable.nbytes),
    ]


def _branch_row(lead: str, branch: _Branch) -> list[Cell]:
    dtypes = {variable.dtype.name for variable in branch.variables}
    return [
        (lead + branch.label, "blue"),
        (plural(len(branch.variables), "variable"), "dim"),
        (dtypes.pop() if len(dtypes) == 1 else "mixed", "dim"),
        (f"{count_parameters(branch.variables):,}", "bold"),
        (format_size(branch.nbytes), "bold"),
    ]
