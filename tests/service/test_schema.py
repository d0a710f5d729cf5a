import os
import subprocess
import sys

import numpy as np
import pytest

from support.builders import write_safetensors
from support.service import API, bearer, documented, get, metric

# Generated text would never hit a checkpoint, so most requests are given real names.
_HOOKS = """
import schemathesis

URIS = ["m://model.safetensors", "m://other.safetensors", "m://"]


@schemathesis.hook
def before_load_schema(context, schema):
    real = {"uri": URIS, "a": URIS, "b": URIS, "key": ["author"], "slice": ["", "0", "::-2"]}
    real |= {"name": ["odd", "half", "step"], "include": ["*"], "exclude": ["layer*"]}
    for path in schema["paths"].values():
        for parameter in path.get("get", {}).get("parameters", []):
            if parameter["name"] in real:
                text = parameter["schema"].get("items", parameter["schema"])
                text["enum"] = real[parameter["name"]]
"""


def test_every_reply_is_typed_and_every_error_is_a_problem(client):
    schema = client.get("/openapi.json").json()
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            replies = operation["responses"]
            assert "422" not in replies
            assert list(replies["4XX"]["content"]) == ["application/problem+json"]
            if method != "delete" and path != "/metrics":
                model = replies["200"]["content"]["application/json"]["schema"]["$ref"]
                assert schema["components"]["schemas"][model.rpartition("/")[2]]["properties"]


def test_every_route_sends_exactly_the_fields_that_it_documents(client, root):
    model = "m://model.safetensors"
    write_safetensors(root / "other.safetensors", {"odd": np.ones(4, "f4"), "step": np.ones(2)})
    (root / "cut.safetensors").write_bytes((root / "model.safetensors").read_bytes()[:-9])
    queries = {
        "checkpoint": {"uri": model},
        "metadata": {"uri": model, "key": "author"},
        "variables": {"uri": model, "limit": 2},
        "variable": {"uri": model, "name": "step"},
        "tree": {"uri": model, "limit": 2},
        "sizes": {"uri": model},
        "tensor": {"uri": model, "name": "odd"},
        "non-finite": {"uri": model, "name": "odd"},
        "files": {"uri": "m://"},
        "mounts": {},
        "stats": {"uri": model, "histogram": True},
        "diff": {"a": model, "b": "m://other.safetensors"},
        "verify": {"uri": model, "finite": True},
        "hash": {"uri": model},
        "audit": {"uri": model},
        "scan": {"uri": "m://", "finite": True, "name": "odd"},
    }
    paths = client.get("/openapi.json").json()["paths"]
    routes = {path for path in paths if path.startswith(API) and "get" in paths[path]}
    assert routes == {f"{API}/{route}" for route in queries}
    for route, query in queries.items():
        assert documented(get(client, route, **query).raise_for_status())
    assert documented(client.get("/healthz"))["status"] == "ok"
    assert "near_names" not in documented(get(client, "variables"))
    assert documented(get(client, "variable", uri=model, name="stp"))["near_names"] == ["step"]


@pytest.mark.full
@pytest.mark.parametrize("realistic", [False, True])
def test_schemathesis_finds_no_server_error_and_no_mismatch(live, root, tmp_path, realistic):
    write_safetensors(root / "other.safetensors", {"odd": np.ones(4), "step": np.ones(2)})
    (tmp_path / "hooks.py").write_text(_HOOKS if realistic else "")
    # There is no admin token, so nothing that is generated can be mounted.
    client = live({"m": root}, token="reader")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    checks += ",response_headers_conformance,response_schema_conformance,ignored_auth"
    result = subprocess.run(
        [
            *(sys.executable, "-c", "from schemathesis.cli import schemathesis as s; s()", "run"),
            *(f"{client.base_url}/openapi.json", "--checks", checks),
            *("--seed", "1", "--max-examples", "40"),
            *("--header", "Authorization: Bearer reader", "--phases", "coverage,fuzzing"),
        ],
        cwd=tmp_path,
        env=os.environ | {"SCHEMATHESIS_HOOKS": str(tmp_path / "hooks.py")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    client.headers.update(bearer("reader"))
    for route in "variables", "tensor", "stats", "diff", "verify", "scan", "files":
        labels = {"route": f"{API}/{route}", "status": "200" if realistic else "400"}
        assert metric(client, "requests_total", **labels), route
