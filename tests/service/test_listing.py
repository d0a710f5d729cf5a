import json
import os

import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support import cli
from support.builders import safetensors_bytes, write_safetensors
from support.service import API, app_for, bearer, get, problem

MODEL = "m://model.safetensors"


def names(reply):
    return [variable["name"] for variable in reply.json()["variables"]]


@pytest.mark.parametrize(
    ("command", "route", "query"),
    [
        (["ls", MODEL], "variables", {}),
        (["info", MODEL], "checkpoint", {}),
        (["show", MODEL, "odd"], "tensor", {"name": "odd"}),
        (["stats", MODEL], "stats", {}),
        (["verify", MODEL], "verify", {}),
        (["stats", MODEL, "--bins=3"], "stats", {"histogram": True, "bins": 3}),
    ],
)
def test_the_command_line_prints_the_same_document(client, root, command, route, query):
    printed = cli.call(*command, "--json", "--mount", f"m={root}").stdout
    assert get(client, route, uri=MODEL, **query).json() == json.loads(printed)


def test_variables_are_filtered_and_sorted(client):
    listed = get(client, "variables", uri=MODEL, include=["layer*", "odd"], exclude="o*")
    assert names(listed) == ["layer2.weight", "layer10.weight"]
    assert listed.json()["total"] == 2
    by_size = get(client, "variables", uri=MODEL, sort="size", include="")
    assert names(by_size) == ["layer10.weight", "layer2.weight", "odd", "step", "half"]


def test_next_links_lead_through_every_variable_once(client, root):
    shapes = {f"a&b {number}": (1,) for number in range(2500)}
    write_safetensors(root / "many é.safetensors", shapes | {"other": (1,)})
    pages = [get(client, "variables", uri="m://many é.safetensors", include="a&b *")]
    while link := pages[-1].json()["next"]:
        pages.append(client.get(link))
    assert [len(names(page)) for page in pages] == [1000, 1000, 500]
    assert [name for page in pages for name in names(page)] == list(shapes)
    assert names(get(client, "variables", uri=MODEL, offset=10**30)) == []


def test_a_name_that_is_not_unicode_is_still_listed(client, root):
    header = {"ab\ud800": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}
    (root / "odd.safetensors").write_bytes(safetensors_bytes(header, b"1"))
    (root / os.fsdecode(b"\xff.txt")).touch()
    assert names(get(client, "variables", uri="m://odd.safetensors")) == ["ab\ud800"]
    assert get(client, "files", uri="m://").json()["total"] == 3
    unknown = problem(get(client, "variable", uri="m://odd.safetensors", name="ab"), 404)
    assert unknown["near_names"] == ["ab\ud800"]


def test_a_folder_lists_folders_first_and_marks_checkpoints(client, root):
    (root / "z").mkdir()
    (root / "notes.txt").write_text("hello")
    first = get(client, "files", uri="m://", limit=2).json()
    entries = first["entries"] + client.get(first["next"]).json()["entries"]
    assert [(entry["uri"], entry["is_folder"], entry["format"]) for entry in entries] == [
        ("m://z", True, None),
        (MODEL, False, "safetensors"),
        ("m://notes.txt", False, None),
    ]
    assert (first["parent"], get(client, "files", uri="m://z").json()["parent"]) == (None, "m://")


@pytest.mark.parametrize(
    ("route", "query", "status", "code", "mentions"),
    [
        ("variables", {"uri": "m://modle.safetensors"}, 404, "not_found", "model.safetensors"),
        ("variables", {"uri": "mm://model"}, 404, "unknown_scheme", "m://"),
        ("variable", {"uri": MODEL, "name": "stp"}, 404, "unknown_variable", "'step'"),
        ("tensor", {"uri": MODEL, "name": "stp"}, 404, "unknown_variable", "'step'"),
        ("stats", {"uri": MODEL, "name": "stp"}, 404, "unknown_variable", "'step'"),
        ("tensor", {"uri": MODEL, "name": "odd", "slice": "x"}, 400, "invalid_slice", "'x'"),
        ("tensor", {"uri": MODEL, "name": "odd", "slice": "9"}, 400, "invalid_slice", "range"),
        ("checkpoint", {"uri": "m://cut"}, 422, "corrupt_checkpoint", "m://cut"),
        ("checkpoint", {"uri": "m://pointer"}, 422, "unknown_format", "LFS"),
        ("checkpoint", {"uri": "m://page"}, 422, "unknown_format", "HTML"),
        ("checkpoint", {"uri": "m://empty"}, 422, "unknown_format", "empty"),
        ("checkpoint", {"uri": "m://a.safetensors.index.json"}, None, None, "gone.safetensors"),
        ("checkpoint", {"uri": "m://" + "x" * 300}, None, None, "m://x"),
        ("metadata", {"uri": MODEL, "key": "autor"}, 400, "invalid_argument", "'author'"),
        ("variables", {}, 400, "invalid_argument", "uri"),
        ("variables", {"uri": MODEL, "limit": 0}, 400, "invalid_argument", "limit"),
        ("variables", {"uri": MODEL, "sort": "age"}, 400, "invalid_argument", "sort"),
        ("files", {"uri": "m://nowhere"}, 404, "not_found", "m://nowhere"),
        ("files", {"uri": MODEL}, 400, "not_a_folder", MODEL),
        ("nothing", {}, 404, "unknown_route", "/docs"),
    ],
)
def test_bad_input_is_a_4xx_problem(client, root, route, query, status, code, mentions):
    (root / "cut").write_bytes((root / "model.safetensors").read_bytes()[:-9])
    (root / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (root / "page").write_text("<!DOCTYPE html><p>Sign in")
    (root / "empty").touch()
    (root / "a.safetensors.index.json").write_text('{"weight_map": {"w": "gone.safetensors"}}')
    reply = get(client, route, **query)
    assert mentions in problem(reply, status, code)["detail"]
    assert reply.is_client_error
    assert root.name not in reply.text


def test_a_wrong_method_is_a_problem_that_names_the_right_ones(client):
    reply = client.post(f"{API}/variables")
    problem(reply, 405, "method_not_allowed")
    assert "GET" in reply.headers["allow"]
    assert client.get(f"{API}/mounts/m").headers["allow"] == "DELETE, PUT"


def test_head_gives_the_headers_of_get(live, root):
    client = live({"m": root})
    assert client.head("/healthz").status_code == 200
    query = {"uri": MODEL, "name": "odd", "format": "raw"}
    reply = client.head(f"{API}/tensor", params=query)
    assert (reply.headers["content-length"], reply.content) == ("16", b"")


def test_json_is_compressed_only_for_those_who_accept_it(client):
    query = {"uri": MODEL, "name": "layer10.weight"}
    packed = get(client, "tensor", {"Accept-Encoding": "br, gzip"}, **query)
    assert packed.headers["content-encoding"] == "gzip"
    for refusal in "identity", "gzip;q=0":
        plain = get(client, "tensor", {"Accept-Encoding": refusal}, **query)
        assert "content-encoding" not in plain.headers
        assert plain.content == packed.content


def test_it_can_be_embedded_twice_in_another_application(root, tmp_path):
    write_safetensors(tmp_path / "other/model.safetensors", {"only": np.ones(1)})
    host = FastAPI()
    host.mount("/one", app_for({"m": root}))
    host.mount("/two", app_for({"m": tmp_path / "other"}, token="secret"))
    client = TestClient(host)

    page = client.get(f"/one{API}/variables", params={"uri": MODEL, "limit": 4}).json()
    assert names(client.get(page["next"])) == ["step"]
    assert client.get("/one/openapi.json").json()["servers"] == [{"url": "/one"}]
    assert client.get("/two/healthz").status_code == 200
    problem(client.get(f"/two{API}/variables?uri={MODEL}"), 401)
    allowed = client.get(f"/two{API}/variables?uri={MODEL}", headers=bearer("secret"))
    assert names(allowed) == ["only"]
