"""No command, function or route loses a caveat.

They are found by looking, so a new one fails here until it is given a call or a reason for none.
"""

import dataclasses
import inspect
import json
import warnings

import numpy as np
import pytest
from fastapi.testclient import TestClient

from ckptlens import checkpoint
from ckptlens.checkpoint import Incomplete, tf_compat
from ckptlens.cli._main import _COMMANDS
from ckptlens.fs import Registry
from ckptlens.service import create_app
from support import cli
from support.builders import write_safetensors
from support.service import API, app_for, documented, get, lines, problem

SHARD, WHOLE = "run/step-1/model-00002-of-00003.safetensors", "whole/step-1/model.safetensors"
CAVEAT = "shard 2 of 3"

# {0} is the file, and {1} the run that it is in.
COMMAND_LINES = {
    "ls": ["{0}", "{0} --json", "{0} --csv", "{0} --tree", "{0} --fold", "{0} --fold --json"],
    "info": ["{0}", "{0} --json", "{0} --key by", "{0} --key by --json"],
    "show": ["{0} w", "{0} w --json", "{0} w --out w.npy"],
    "stats": ["{0}", "{0} --json"],
    "diff": [f"{{0}} {WHOLE}", f"{WHOLE} {{0}} --json", "{0} {0} --structure-only"],
    "hash": ["{0}", "{0} --json", "{0} --each --out model.lock"],
    "audit": ["{0}", "{0} --json"],
    "verify": ["{0}", "{0} --json"],
    "scan": ["{1}", "{1} --finite --json"],
    "convert": [
        "{0} out.npz",
        "{0} out.npz --json",
        "{0} out.npz --dry-run",
        f"{WHOLE} out.npz --like {{0}}",
    ],
    "inspect": ["--file_name={0}", "--file_name={0} --all_tensors"],
}
COMMANDS_THAT_OPEN_NONE = {"serve", "fs", "mounts"}
LENIENT_COMMANDS = {"ls", "info", "inspect"}

CALLS = {
    "open_checkpoint": lambda f, file, run, **more: f(file, **more),
    "stats": lambda f, file, run, **more: f(file, **more),
    "diff": lambda f, file, run, **more: f(WHOLE, file, **more),
    "fingerprint": lambda f, file, run, **more: f(file, out="model.lock", **more),
    "audit": lambda f, file, run, **more: f(file, **more),
    "verify": lambda f, file, run, **more: f(file, **more),
    "scan": lambda f, file, run, **more: f(run, finite=True, **more),
    "convert": lambda f, file, run, **more: f(file, "out.npz", **more),
}
TF_ARGUMENTS = {"load_variable": ["w"], "print_tensors_in_checkpoint_file": ["", False]}

QUERIES = {
    "checkpoint": {},
    "metadata": {"key": "by"},
    "variables": {},
    "tree": {},
    "sizes": {},
    "variable": {"name": "w"},
    "tensor": {"name": "w"},
    "non-finite": {"name": "w"},
    "stats": {},
    "diff": {"uri": None, "a": f"m://{WHOLE}", "b": "m://{0}"},
    "verify": {},
    "hash": {},
    "audit": {},
    "scan": {"uri": "m://{1}"},
}
ROUTES_THAT_OPEN_NONE = {"files": {"uri": "m://"}, "mounts": {}}

FUNCTIONS = [x for x in checkpoint.__all__ if inspect.isfunction(getattr(checkpoint, x))]
TF_FUNCTIONS = [x for x in tf_compat.__all__ if inspect.isfunction(getattr(tf_compat, x))]
PATHS = create_app(Registry()).openapi()["paths"]
ROUTES = {
    path.removeprefix(f"{API}/"): {each["name"] for each in methods["get"].get("parameters", [])}
    for path, methods in PATHS.items()
    if path.startswith(API) and "get" in methods
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in SHARD, WHOLE:
        write_safetensors(tmp_path / name, {"w": np.ones(3, np.float32)}, {"by": "me"})
    return tmp_path


@pytest.fixture
def client(folder):
    return TestClient(app_for({"m": folder}))


def paths(file):
    return file, file.partition("/")[0]


def outputs(folder):
    written = [path for path in folder.iterdir() if path.is_file()]
    for path in written:
        path.unlink()
    return written


def query(route, file):
    values = {"uri": "m://{0}"} | QUERIES[route]
    return {key: value.format(*paths(file)) for key, value in values.items() if value}


@pytest.mark.parametrize("command", sorted(_COMMANDS.keys() - COMMANDS_THAT_OPEN_NONE))
def test_a_command_tells_the_caveat(command, folder):
    for line in COMMAND_LINES[command]:
        done = cli.call(command, *line.format(*paths(SHARD)).split())
        assert done.returncode == 0, done.stderr
        if "--json" in line:
            assert CAVEAT in " ".join(json.loads(done.stdout)["notes"]), line
        else:
            assert CAVEAT in done.stderr, line
            assert CAVEAT not in done.stdout, line
        outputs(folder)
        if command not in LENIENT_COMMANDS:
            done = cli.call(command, *line.format(*paths(SHARD)).split(), "--strict")
            assert (done.returncode, CAVEAT in done.stderr, outputs(folder)) == (2, True, []), line
            done = cli.call(command, *line.format(*paths(WHOLE)).split(), "--strict")
            assert (done.returncode, done.stderr) == (0, ""), line
            outputs(folder)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_returns_the_caveat(name, folder):
    function, call = getattr(checkpoint, name), CALLS[name]
    result = call(function, *paths(SHARD))
    assert CAVEAT in " ".join(result.notes)
    outputs(folder)
    if dataclasses.is_dataclass(result):
        assert result.to_json()["notes"] == list(result.notes)
        assert CAVEAT in " ".join(result.to_pandas().attrs["notes"])
        assert CAVEAT in result._repr_html_()
        assert not result.complete
        assert CAVEAT in " ".join(result.to_json()["caveats"])
        with pytest.raises(Incomplete, match=CAVEAT):
            call(function, *paths(SHARD), strict=True)
        assert outputs(folder) == []
        clean = call(function, *paths(WHOLE), strict=True)
        assert (clean.complete, clean.notes) == (True, ())


@pytest.mark.parametrize("name", sorted(set(TF_FUNCTIONS) - {"latest_checkpoint"}))
def test_a_tensorflow_function_warns_of_the_caveat(name):
    function, more = getattr(tf_compat, name), TF_ARGUMENTS.get(name, [])
    with pytest.warns(UserWarning, match=CAVEAT):
        function(SHARD, *more)
    with warnings.catch_warnings(action="error"):
        function(WHOLE, *more)


@pytest.mark.parametrize("route", sorted(ROUTES.keys() - ROUTES_THAT_OPEN_NONE))
def test_a_route_sends_the_caveat(client, route):
    asked = query(route, SHARD)
    for _ in range(2):  # The second may come from the cache of replies.
        assert CAVEAT in " ".join(documented(get(client, route, **asked))["notes"])
    if "stream" in ROUTES[route]:
        last = lines(get(client, route, **asked, stream=True))[-1]
        assert CAVEAT in " ".join(last["result"]["notes"])
        assert "strict" in ROUTES[route]
    if "strict" in ROUTES[route]:
        refusal = problem(get(client, route, **asked, strict=True), 422, "incomplete")
        assert CAVEAT in " ".join(refusal["notes"])
        assert documented(get(client, route, **query(route, WHOLE), strict=True))["notes"] == []


@pytest.mark.parametrize("format", ["npy", "safetensors", "raw"])
def test_binary_values_have_the_caveat_in_a_header(client, format):
    reply = get(client, "tensor", **query("tensor", SHARD), format=format)
    assert CAVEAT in json.loads(reply.headers["x-notes"])[0]
    assert "x-notes" not in get(client, "tensor", **query("tensor", WHOLE), format=format).headers


def test_no_name_can_break_the_header_or_make_it_long(client):
    odd = {f"\r\n\x7f€{n}" * 20: 1 for n in range(20)}
    reply = get(client, "tensor", **query("tensor", WHOLE), format="raw", **odd)
    text = reply.headers["x-notes"]
    assert text.isascii()
    assert text.isprintable()
    assert len(text) <= 3000
    assert "unknown parameter" in json.loads(text)[0]


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_names_a_parameter_that_it_ignored(client, route):
    asked = ROUTES_THAT_OPEN_NONE[route] if route in ROUTES_THAT_OPEN_NONE else query(route, WHOLE)
    [note] = documented(get(client, route, **asked, ury="x"))["notes"]
    assert "'ury'" in note
    assert ("Did you mean 'uri'" in note) == ("uri" in ROUTES[route])
    if "strict" in ROUTES[route]:
        problem(get(client, route, **asked, ury="x", strict=True), 422, "incomplete")


def test_a_mistyped_finite_is_no_clean_verdict(client):
    result = get(client, "verify", uri=f"m://{WHOLE}", finit="true").json()
    assert (result["ok"], result["complete"]) == (True, False)
    assert "Did you mean 'finite'" in result["notes"][0]


@pytest.mark.parametrize("command", ["ls", "stats", "diff", "verify", "hash", "scan", "convert"])
@pytest.mark.parametrize("flag", ["--include", "--exclude"])
def test_a_pattern_that_matches_nothing_is_named(command, flag):
    words = COMMAND_LINES[command][0].format(*paths(WHOLE)).split()
    words += ["--include", "w*", flag, "self_atn*"]
    if command not in LENIENT_COMMANDS:
        assert cli.call(command, *words, "--strict").returncode == 2
    done = cli.call(command, *words)
    assert (done.returncode, "'self_atn*' matches no variable" in done.stderr) == (0, True)


def test_strict_still_says_that_something_was_found(folder):
    write_safetensors(folder / "other.safetensors", {"w": np.zeros(3, np.float32)})
    assert cli.call("diff", SHARD, "other.safetensors", "--strict").returncode == 1
    with pytest.raises(Incomplete) as raised:
        checkpoint.diff(SHARD, "other.safetensors", strict=True)
    assert not raised.value.result.same


@pytest.mark.parametrize(
    "line",
    [
        f"diff {WHOLE} {WHOLE} --str",
        f"diff {WHOLE} {WHOLE} --s",
        f"convert {WHOLE} out.npz --stri=w_",
        f"convert {WHOLE} out --t npz",
        f"show {WHOLE} w --s 0",
        f"ls {WHOLE} --fo safetensors",
    ],
)
def test_an_abbreviation_keeps_its_meaning(line):
    done = cli.call(*line.split())
    assert done.returncode == 0, done.stderr
    assert ("no values were read" in done.stdout) == line.startswith("diff")
