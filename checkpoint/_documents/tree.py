"""The document of /tree: a page of one level of the names, and of some levels below it."""

from typing import Annotated, NamedTuple, TypedDict

from .._model.metadata import to_json
from .._support.notes import Caveat
from .._views.name_tree import Layout, Level, NameTree, Node
from .listing import NextPage, Notes

MAX_DEPTH = 64
"""The most levels, one within another, that a document holds."""


class TreeEntry(TypedDict):
    name: Annotated[str, "A variable's whole name, or a branch's, which is the next `prefix`."]
    variables: Annotated[int, "1 for a variable. A branch has more."]
    parameters: int
    nbytes: int
    shape: Annotated[tuple[int, ...] | None, "Null for a branch, as is `dtype`."]
    dtype: str | None
    dtypes: Annotated[list[str], "Those of all its variables."]
    folded: Annotated[
        str | None,
        "Such as `layers.{0-3,5}.`, if this stands for branches that are alike. "
        "`name` is then the first one's, and the totals are of them all.",
    ]


class TreeLevel(TypedDict):
    prefix: str
    total: Annotated[int, "How many entries this level has, on all pages."]
    offset: Annotated[int, "The position of the first of `entries`."]
    entries: list[TreeEntry]


class TreePage(TreeLevel):
    next: NextPage
    branch: Annotated[TreeEntry, "The totals of all that is under `prefix` and matches `search`."]
    variables: Annotated[int, "How many the whole checkpoint has."]
    more: Annotated[list[TreeLevel], "The pages that `expand` and `towards` ask for."]
    notes: Notes


class Outline(NamedTuple):
    """A tree in one layout and order, cut into pages of `limit` entries."""

    tree: NameTree
    layout: Layout
    sort: str
    limit: int

    def page(self, prefix: str, offset: int = 0) -> TreeLevel:
        level = self._level(prefix)
        nodes = self._nodes(level, offset)
        entries = [tree_entry(self.tree, node) for node in nodes]
        return TreeLevel(
            prefix=to_json(prefix), total=len(level.starts), offset=offset, entries=entries
        )

    def expanded(self, prefix: str, most: int) -> list[TreeLevel]:
        """Open every branch, a depth at a time, for as long as that leaves `most` entries in all.

        A lone branch is opened in any case, since by itself it shows nothing.
        """
        levels = [self._level(prefix)]
        prefixes: list[str] = []
        count = len(levels[0].starts)
        for _ in range(MAX_DEPTH):
            if count >= most:
                break
            branches = [x.name for each in levels for x in self._nodes(each) if not x.is_variable]
            levels = []
            for branch in branches:
                levels.append(self._level(branch))
                count += len(levels[-1].starts)
                if count > most and branches[1:]:
                    return [*map(self.page, prefixes)]
            prefixes += branches
        return [*map(self.page, prefixes)]

    def towards(self, prefix: str, name: str) -> list[TreeLevel]:
        """Return the page of each level on the way to a variable. None, if there is no such."""
        pages: list[TreeLevel] = []
        while len(pages) < MAX_DEPTH and (found := self.tree.towards(self._level(prefix), name)):
            position, inner = found
            pages.append(self.page(prefix, position - position % self.limit))
            if inner is None:
                break
            prefix = inner
        return pages

    def _level(self, prefix: str) -> Level:
        return self.tree.level(prefix, self.layout, self.sort)

    def _nodes(self, level: Level, offset: int = 0) -> list[Node]:
        return [self.tree.node(level, x) for x in level.starts[offset : offset + self.limit]]


def tree_entry(tree: NameTree, node: Node, *, is_branch: bool = False) -> TreeEntry:
    spec = tree.specs[node.start] if node.is_variable and not is_branch else None
    return TreeEntry(
        name=to_json(node.name),
        variables=node.repeats * (node.stop - node.start),
        parameters=tree.parameters(node),
        nbytes=tree.nbytes(node),
        shape=spec.shape if spec else None,
        dtype=to_json(spec.dtype.name) if spec else None,
        dtypes=[*map(to_json, tree.dtypes(node))],
        folded=to_json(node.folded),
    )


def prefix_notes(branch: Node) -> list[str]:
    is_unknown = branch.name and branch.start == branch.stop
    return [Caveat(f"No variable's name starts with {branch.name!r}.")] if is_unknown else []
