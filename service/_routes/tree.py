"""The routes that show a checkpoint's names as a tree, without ever sending all of them."""

import threading
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Query, Request, Response

from ...checkpoint._documents.sizes import Sizes, sizes_document
from ...checkpoint._documents.tree import Outline, TreePage, prefix_notes, tree_entry
from ...checkpoint._model.listing import Listing
from ...checkpoint._model.metadata import to_json
from ...checkpoint._views.name_tree import Layout, NameTree
from ...checkpoint._views.sorting import SortKey
from .._state.open_checkpoints import OpenCheckpoint
from .._state.service import InjectedService, Service
from .._support.schema import model_of
from .notes import RequestNotes
from .parameters import API, PAGE_SIZE, UNCHANGED, Limit, Offset, Wanted, next_link, page_of

router = APIRouter(prefix=API, tags=["Listing"], responses=UNCHANGED)

_BYTES_PER_ROW = 48  # In a tree and the levels that it keeps.
_MAX_SEARCH = 500
_MAX_EXPAND = 10_000

Prefix = Annotated[str, Query(description="The name of a branch. Empty for the top.")]


class _Trees:
    """The tree of one checkpoint and that of its latest search, each made by a single request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._whole: NameTree | None = None
        self._latest: tuple[str, NameTree] | None = None

    def get(self, listing: Listing, search: str) -> NameTree:
        if self._whole and not search:
            return self._whole
        with self._lock:
            self._whole = self._whole or NameTree(listing)
            if not search:
                return self._whole
            if not self._latest or self._latest[0] != search:
                self._latest = search, self._whole.matching(search)
            return self._latest[1]


_trees: WeakKeyDictionary[OpenCheckpoint, _Trees] = WeakKeyDictionary()


@router.get("/tree", response_model=model_of(TreePage))
async def tree(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    wanted: Wanted,
    prefix: Prefix = "",
    search: Annotated[
        str,
        Query(
            max_length=_MAX_SEARCH,
            description="Keep names that hold every word, in either case. `*` is anything.",
        ),
    ] = "",
    layout: Annotated[
        Layout,
        Query(
            description="`joined` makes one entry of steps that do not fork, `folded` also of "
            "numbered branches that are alike, and `flat` has no branches."
        ),
    ] = "steps",
    sort: Annotated[SortKey, Query(description="`size` is largest first; `-` reverses.")] = "name",
    expand: Annotated[
        int, Query(ge=0, le=_MAX_EXPAND, description="Add the levels below, up to so many entries.")
    ] = 0,
    towards: Annotated[
        str | None, Query(description="Add the pages that lead to the variable of this name.")
    ] = None,
    offset: Offset = 0,
    limit: Limit = PAGE_SIZE,
) -> Response:
    """One level of the tree that names make at each `.` and `/`, with totals for each branch."""

    def document(opened: OpenCheckpoint) -> TreePage:
        names, page = _tree_of(service, opened, search.strip()), page_of(offset, limit)
        outline = Outline(names, layout, sort, page.stop - offset)
        level, branch = outline.page(prefix, offset), names.branch(prefix)
        more = outline.expanded(prefix, expand)
        if towards is not None:
            held = {(each["prefix"], each["offset"]) for each in (level, *more)}
            way = outline.towards(prefix, towards)
            more += [each for each in way if (each["prefix"], each["offset"]) not in held]
        return TreePage(
            **level,
            next=next_link(request, page, level["total"]),
            branch=tree_entry(names, branch, is_branch=True),
            variables=len(opened.checkpoint),
            more=more,
            notes=to_json([*opened.checkpoint._notes_and_problems, *prefix_notes(branch)]),
        )

    return await service.describe(request.scope, wanted, notes, document, limit)


@router.get("/sizes", response_model=model_of(Sizes))
async def sizes(
    request: Request,
    service: InjectedService,
    notes: RequestNotes,
    wanted: Wanted,
    prefix: Prefix = "",
    offset: Annotated[
        int | None, Query(ge=0, description="Skip so many of the largest, and cover the next 400.")
    ] = None,
) -> Response:
    """The parts of a branch, at any depth, that hold at least 1/3,000 of its bytes."""

    def document(opened: OpenCheckpoint) -> Sizes:
        names = _tree_of(service, opened, "")
        return sizes_document(names, prefix, offset, opened.checkpoint._notes_and_problems)

    return await service.describe(request.scope, wanted, notes, document)


def _tree_of(service: Service, opened: OpenCheckpoint, search: str) -> NameTree:
    listing = opened.checkpoint._listing
    names = _trees.setdefault(opened, _Trees()).get(listing, search)
    if search or NameTree not in opened.charged:
        rows = len(listing) + len(names.names) * bool(search)
        # A checkpoint that is charged more than the cache holds would be reopened for every page.
        # One this large has pushed out all the others in any case.
        most = service.settings.open_checkpoint_bytes // 2
        service.checkpoints.charge(opened, NameTree, min(_BYTES_PER_ROW * rows, most))
    return names
