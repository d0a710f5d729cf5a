"""/tree and /sizes lead to every variable, in replies that stay small."""

import random
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient

from support.builders import write_safetensors
from support.service import app_for, documented, get

AWKWARD = ["", "a", "a.", "a.b", "a.b.c", "a/x", "a0", "/r/1", "/r/2", "..", "z.only.one"]
AWKWARD += ["y.in.a.line.u", "y.in.a.line.v", "n.1", "n.2", "n.3", "n.01.w", "n.1.w", "n.2.w"]
AWKWARD += [f"h.{layer}.{part}" for layer in range(12) for part in "uv"]
AWKWARD += [f"layer_{layer}/kernel" for layer in (0, 1, 2, 10)]


@pytest.fixture
def serve(tmp_path):
    client = TestClient(app_for({"m": tmp_path}))

    def serve(shapes, route="tree"):
        write_safetensors(tmp_path / "m.safetensors", shapes)
        return lambda **query: get(client, route, uri="m://m.safetensors", **query).json()

    return serve


def prefixes(entry):
    """Each branch that an entry stands for."""
    if not entry["folded"]:
        return [entry["name"]]
    before, ranges, after = re.fullmatch(r"(.*)\{(.*)\}(.)", entry["folded"]).groups()
    ends = [[int(end) for end in each.split("-")] for each in ranges.split(",")]
    return [f"{before}{n}{after}" for each in ends for n in range(each[0], each[-1] + 1)]


def names_of(page):
    return [entry["folded"] or entry["name"] for entry in page["entries"]]


def random_names(seed):
    choose = random.Random(seed)
    steps = ["0.", "1.", "2.", "10.", "a.", "a/", ".", "b"]
    return sorted({"".join(choose.choices(steps, k=choose.randint(1, 3))) + "w" for _ in range(70)})


@pytest.mark.parametrize("layout", ["steps", "joined", "folded", "flat"])
@pytest.mark.parametrize("names", [AWKWARD, random_names(1)], ids=["awkward", "random"])
def test_the_tree_leads_to_every_variable_once(serve, names, layout):
    tree = serve(dict.fromkeys(names, (3,)))

    def leaves(prefix):
        for entry in tree(prefix=prefix, layout=layout)["entries"]:
            inner = [] if entry["dtype"] else prefixes(entry)
            below = [name for each in inner for name in leaves(each)] or [entry["name"]]
            assert (entry["variables"], entry["nbytes"]) == (len(below), 12 * len(below))
            yield from below

    assert sorted(leaves("")) == sorted(names)
    for name in names[::3]:
        reply = tree(towards=name, layout=layout, sort="-size", limit=2)
        found = [
            x["name"] for page in (reply, *reply["more"]) for x in page["entries"] if x["dtype"]
        ]
        assert name in found


def test_a_level_is_paged_in_natural_order(serve):
    tree = serve(dict.fromkeys(AWKWARD, (3,)))
    page = tree(prefix="h.", offset=9, limit=2)
    assert (names_of(page), page["total"], page["offset"]) == (["h.9.", "h.10."], 12, 9)
    assert "offset=11" in page["next"]
    assert "starts with 'q'" in tree(prefix="q")["notes"][0]
    assert tree(towards="h.3.none")["more"] == []
    assert {"y.", "y.in.a.line."} & {*names_of(tree(layout="joined"))} == {"y.in.a.line."}


def test_only_branches_that_are_alike_fold(serve):
    shapes = {f"h.{layer}.{part}": (3,) for layer in range(12) for part in "uv"}
    shapes |= {"h.4.u": (1, 3), "h.6.v": np.zeros(3, np.int32), "h.7.more": (3,)}
    tree = serve(shapes)
    page = tree(prefix="h.", layout="folded")
    assert names_of(page) == ["h.{0-3,5,8-11}.", "h.4.", "h.6.", "h.7."]
    assert [x["dtypes"] for x in page["entries"]][1:3] == [["float32"], ["float32", "int32"]]
    assert names_of(tree(prefix="h.", layout="folded", sort="size"))[1] == "h.7."
    assert names_of(tree(prefix="h.", layout="folded", sort="-dtype"))[0] == "h.6."


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("H.1*V", ["h.1.v", "h.10.v", "h.11.v"]),
        (" u  line ", ["y.in.a.line.u"]),
        ("v*h", []),
        ("[a-z]+", []),
        ("*" * 400 + "only", ["z.only.one"]),
    ],
)
def test_a_search_keeps_the_names_that_hold_every_word(serve, search, found):
    page = serve(dict.fromkeys(AWKWARD, (3,)))(search=search, layout="flat")
    assert names_of(page) == found
    assert (page["branch"]["variables"], page["variables"]) == (len(found), len(AWKWARD))


def test_expanding_stops_at_the_depth_that_no_longer_fits(serve):
    tree = serve({f"m.{a}.{b}.{c}": (1,) for a in "abc" for b in "abc" for c in "abc"})
    assert [len(tree(expand=most)["more"]) for most in (0, 2, 12, 13, 39, 40)] == [
        0,
        1,
        1,
        4,
        4,
        13,
    ]


def test_replies_stay_small_among_many_variables(tmp_path):
    names = [f"model.layers.{n // 100}.experts.{n % 100}.w" for n in range(20_000)]
    names += [f"wide.k{n}" for n in range(20_000)]
    write_safetensors(tmp_path / "m.safetensors", dict.fromkeys(names, (1,)))
    client = TestClient(app_for({"m": tmp_path}))
    first = {"layout": "folded", "expand": 36, "limit": 200}
    for route, query, most in [
        ("tree", first, 40_000),
        ("tree", first | {"towards": "wide.k17777"}, 70_000),
        ("tree", first | {"layout": "flat", "search": "k", "sort": "size"}, 40_000),
        ("sizes", {}, 50_000),
        ("sizes", {"prefix": "wide.", "offset": 800}, 80_000),
    ]:
        reply = get(client, route, uri="m://m.safetensors", **query)
        assert documented(reply)["notes"] == []
        assert len(reply.content) < most, query


def test_sizes_leave_out_small_parts_until_they_are_asked_for(serve):
    shapes = {f"m.h.{n}.{role}.weight": (9000,) for n in range(2) for role in ("up1", "q_proj")}
    shapes |= {"m.wte": (30_000,)} | {f"m.small{n}": (n,) for n in range(1, 4)}
    sizes = serve(shapes, "sizes")
    whole = sizes()
    levels = {level["prefix"]: level for level in whole["levels"]}
    assert ([x["name"] for x in levels["m."]["entries"]], levels["m."]["total"]) == (
        ["m.h.", "m.wte"],
        5,
    )
    roles = {each["role"]: each["nbytes"] for each in whole["roles"]}
    assert roles == {"wte": 120_000, "up": 72_000, "q_proj": 72_000, "small": 24}
    rest = sizes(prefix="m.", offset=2)
    assert [x["name"] for x in rest["levels"][0]["entries"]] == ["m.small3", "m.small2", "m.small1"]
    assert (rest["parts"], rest["nbytes"], rest["all_nbytes"]) == (3, 24, whole["nbytes"])
    assert sizes(prefix="m.h.1.")["trail"] == ["m.", "m.h.", "m.h.1."]


@pytest.mark.parametrize(
    ("file", "whole"),
    [
        ("big/model-00002-of-00003.safetensors", "m://big"),
        ("model-00002-of-00003.safetensors", "m://"),
        ("c#/model-00002-of-00003.safetensors", "m://c#"),
        ("step/mp_rank_01/model.safetensors", "m://step"),
        ("one/model.safetensors", None),
    ],
)
def test_a_part_says_where_the_whole_is(tmp_path, file, whole):
    write_safetensors(tmp_path / file, {"w": (1,)})
    summary = get(TestClient(app_for({"m": tmp_path})), "checkpoint", uri=f"m://{file}").json()
    assert (summary["whole"], len(summary["caveats"])) == (whole, bool(whole))
