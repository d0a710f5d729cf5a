"""ls, info and show, and what all commands share."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from ckptlens.checkpoint import open_checkpoint, stats
from ckptlens.checkpoint._operations.stats.stats import stats_in_columns
from ckptlens.cli._main import _COMMANDS
from support.builders import write_safetensors
from support.cli import COMMAND, call, run
from support.http_server import serve_folder

HOSTILE = [
    "\x1b]0;owned\x07",
    "a\nerror: forged",
    "\u202eright",
    "=1+1",
    "@cmd",
    "\x9b2J",
    "\ud800",
]


@pytest.fixture
def model(tmp_path):
    arrays = {
        "block.10.weight": np.arange(1200, dtype="f4").reshape(30, 40),
        "block.2.weight": np.array([1.5, np.nan, -np.inf], ml_dtypes.bfloat16),
        "step": np.int64(2**60 + 1),
    }
    return write_safetensors(tmp_path / "model.safetensors", arrays, {"format": "pt"})


def test_ls_prints_an_aligned_table_with_totals(model):
    assert call("ls", model).stdout == (
        "NAME             SHAPE     DTYPE       SIZE\n"
        "block.2.weight   [3]       bfloat16     6 B\n"
        "block.10.weight  [30, 40]  float32   4.8 kB\n"
        "step             []        int64        8 B\n"
        "\n"
        "3 variables, 1,204 elements, 4.8 kB\n"
    )


def test_a_tree_sums_up_what_is_below_its_depth(model):
    assert "└─ 10.weight" in call("ls", model, "--tree").stdout
    branch, leaf = call("ls", model, "--depth", 1).stdout.splitlines()[1:3]
    assert branch.split() == ["block.", "2", "variables", "mixed", "1,203", "4.8", "kB"]
    assert leaf.startswith("step")


def test_ls_filters_and_sorts(model):
    document = json.loads(call("ls", model, "--json", "--exclude=st*", "--sort", "-name").stdout)
    assert document == {
        "notes": [],
        "total": 2,
        "next": None,
        "variables": [
            {"name": "block.10.weight", "shape": [30, 40], "dtype": "float32", "nbytes": 4800},
            {"name": "block.2.weight", "shape": [3], "dtype": "bfloat16", "nbytes": 6},
        ],
    }


def test_info_gives_totals_and_metadata(model):
    document = json.loads(call("info", model, "--json").stdout)
    assert [document[key] for key in ("variables", "parameters", "nbytes")] == [3, 1204, 4814]
    assert "  format  pt" in call("info", model).stdout
    assert call("info", model, "--key", "format").stdout == "pt\n"


def test_show_gives_strict_json_with_exact_values(model):
    def values(*arguments):
        return json.loads(call("show", model, *arguments, "--json").stdout)["values"]

    assert values("block.2.weight") == [1.5, "NaN", "-Infinity"]
    assert values("step") == 2**60 + 1
    assert values("block.10.weight", "--slice", "-1:,::20") == [[1160, 1180]]


def test_show_fetches_only_the_corners_of_a_large_variable(tmp_path):
    values = np.arange(4_000_000, dtype="i4").reshape(2000, 1, 2000)
    write_safetensors(tmp_path / "big.safetensors", {"w": values})
    with serve_folder(tmp_path) as server:
        printed = call("show", f"{server.url}/big.safetensors", "w").stdout
        assert server.bytes_sent < 300_000
    assert printed.split("\n", 1)[1] == f"{np.array2string(values, max_line_width=100)}\n"


def test_show_saves_a_slice_and_replaces_nothing_unasked(model, tmp_path):
    out = tmp_path / "out.npy"
    assert call("show", model, "block.10.weight", "--slice=1,:2", "--out", out).returncode == 0
    assert call("show", model, "step", "--out", out).returncode == 2
    assert np.load(out).tolist() == [40, 41]
    assert call("show", model, "block.2.weight", "--out", out, "--force").returncode == 0
    assert np.load(out)[0] == 1.5
    assert call("show", model, "step", "--out", model, "--force").returncode == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ls", "{}.missing"], "no such file"),
        (["ls", "nope://a"], "nope"),
        (["show", "{}", "stp"], "Did you mean 'step'"),
        (["show", "{}", "block.2.weight", "--slice", "7"], "out of range"),
        (["show", "{}", "step", "--slice", "a:b"], "slice"),
        (["lst", "{}"], "Did you mean 'ls'"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(model, arguments, cause):
    done = run(*(word.format(model) for word in arguments))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_command_has_help_with_examples(command):
    done = call(command, "--help")
    assert done.returncode == 0
    assert f"examples:\n  ckptlens {command}" in done.stdout


def test_storage_options_can_stand_anywhere(model):
    mount = f"--mount=models={model.parent}"
    for arguments in [mount, "ls", "models://"], ["ls", "models://", mount]:
        assert "3 variables" in call(*arguments).stdout


def test_a_closed_pipe_is_quiet(tmp_path):
    path = write_safetensors(tmp_path / "m.safetensors", {f"w{n}": (1,) for n in range(20_000)})
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, "ls", path], stdout=pipe, stderr=pipe) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(model, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    run("ls", model, capture_output=False, stdout=theirs, env=environment)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    "arguments",
    [
        ["ls"],
        ["ls", "--tree"],
        ["ls", "--csv"],
        ["ls", "--json"],
        ["info"],
        ["info", "--key", HOSTILE[0]],
        ["show", HOSTILE[0]],
        ["show", "a\nerror: forgery"],
        ["stats", "--histogram"],
        ["verify", "--finite"],
        ["scan", "--finite"],
    ],
)
def test_names_cannot_drive_the_terminal_or_forge_a_line(tmp_path, arguments):
    arrays = {name: np.array([1, np.nan]) for name in HOSTILE}
    path = write_safetensors(tmp_path / "\x1b[2J.safetensors", arrays, {HOSTILE[0]: "\x1b[2J"})
    done = call(arguments[0], tmp_path if arguments[0] == "scan" else path, *arguments[1:])
    lines = (done.stdout + done.stderr).split("\n")
    assert "\\" in "".join(lines)
    assert all(line.isprintable() and not line.startswith("error: forged") for line in lines)


def test_csv_cells_cannot_become_formulas(tmp_path):
    path = write_safetensors(
        tmp_path / "m", dict.fromkeys(["=1+1", " @a", "-b", "c,d", '"e'], (2, 3))
    )
    rows = list(csv.DictReader(io.StringIO(call("ls", path, "--csv").stdout)))
    assert {row["name"] for row in rows} == {"'=1+1", "' @a", "'-b", "c,d", '"e'}
    assert {(row["shape"], row["nbytes"]) for row in rows} == {("[2, 3]", "24")}


@pytest.mark.parametrize("present", [1, 2])
def test_shards_without_their_index_do_not_pass_for_the_model(tmp_path, present):
    for number in range(1, present + 1):
        shard = write_safetensors(tmp_path / f"model-{number:05}-of-00002.safetensors", {"a": (1,)})
    listed = call("ls", tmp_path)
    assert listed.returncode == 2
    assert "not the index that joins them" in listed.stderr
    assert call("ls", shard).returncode == 0


def test_a_newcomers_slips_get_a_hint(tmp_path):
    path = write_safetensors(tmp_path / "m" / "model.safetensors", {"encoder.w": (1,)})
    (tmp_path / "zeros").write_bytes(bytes(5000))
    assert "ckptlens ls URI" in call(path).stderr
    assert "commands:" in call("help").stderr
    assert "the whole name" in call("ls", path, "--include", "encoder").stderr
    assert "no hdf5 checkpoint" in call("ls", path.parent, "--format", "hdf5").stderr
    assert "starts with zeros" in call("ls", tmp_path / "zeros").stderr
    assert ".npy file" in call("show", path, "encoder.w", "--out", tmp_path / "w.csv").stderr


def test_an_array_in_a_record_is_json_in_full(tmp_path):
    np.save(path := tmp_path / "r.npy", np.ones(1, [("id", "i4"), ("row", "f4", (2000,))]))
    assert json.loads(call("show", path, "tensor", "--json").stdout)["values"] == [[1, [1] * 2000]]


@pytest.mark.parametrize("count", [0, 1, 1000, 2001])
def test_json_that_is_printed_in_parts_is_the_whole_document(tmp_path, count):
    names = [f"w{number}" for number in range(count)]
    path = write_safetensors(tmp_path / "model.safetensors", dict.fromkeys(names, (1,)))
    entries = [{"name": name, "shape": [1], "dtype": "float32", "nbytes": 4} for name in names]
    listing = {"total": count, "next": None, "variables": entries}
    assert call("ls", path, "--json").stdout == json.dumps(listing | {"notes": []}) + "\n"
    assert json.loads(call("stats", path, "--json").stdout) == stats(path).to_json()


@pytest.mark.parametrize("copies", [1, 600])  # A long table takes another encoder for its numbers.
def test_stats_json_is_strict_ascii_and_exact(tmp_path, copies):
    kinds = [
        np.array([5e-324, 1e-7, 0.1]),
        np.array([-1.7e308, 1.7e308]),
        np.array([np.nan, np.inf]),
        np.array([2**64 - 1], "u8"),
        np.array([-(2**63), 3]),
        np.array([True]),
        np.ones((2, 0), "f4"),
        np.array([1 / 3], "f4"),
        np.array([-0.0]),
    ]
    names = ['q"', "b\\", "é", "\x7f", "\ud800", "a, b", "", "\n", "w"]
    arrays = {f"{x}{n}": y for n in range(copies) for x, y in zip(names, kinds, strict=True)}
    path = write_safetensors(tmp_path / "m.safetensors", arrays)
    printed = call("stats", path, "--json").stdout
    assert printed.isascii()
    assert printed[:-1].isprintable()
    found = json.loads(printed, parse_constant=pytest.fail)
    assert json.dumps(found) == json.dumps(stats(path).to_json())  # This tells 1 from 1.0.
    listed = json.loads(call("ls", path, "--json").stdout)["variables"]
    assert {each["name"] for each in listed} == set(arrays)


@pytest.mark.parametrize("command", ["ls", "stats"])
def test_a_long_table_is_aligned_to_its_last_row(tmp_path, command):
    arrays = {f"w{number}": (1,) for number in range(2500)} | {"x-a-longer-name": (1, 2, 3)}
    lines = call(command, write_safetensors(tmp_path / "m", arrays)).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:-2]] == list(arrays)
    assert {line.index("float32") for line in lines[1:-2]} == {lines[0].index("DTYPE")}


def test_stats_kept_in_columns_are_the_same_sequence(model):
    with open_checkpoint(model) as checkpoint:
        kept, made = stats_in_columns(checkpoint), stats(checkpoint)
    assert kept.to_json() == made.to_json()
    assert (kept.variables[-1], kept.variables[1:]) == (made.variables[-1], made.variables[1:])
    assert type(made.variables) is tuple


def test_listing_imports_neither_dataclasses_nor_pydantic(model):
    code = "import sys; from ckptlens.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, "ls", model, "--json"], text=True
    )
    imported = set(printed.splitlines()[-1].split())
    assert "ckptlens.checkpoint._documents.table" in imported
    assert not imported & {"dataclasses", "numpy", "pydantic", "pydantic_core", "typing_extensions"}
