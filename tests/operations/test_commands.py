import json
import os
import pty
import select
import signal
import subprocess

import numpy as np
import pytest

from ckptlens.checkpoint import diff, scan, stats, verify
from support import cli
from support.http_server import serve_folder


@pytest.fixture
def run(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = {"w": np.float32([1, 2, 3, 1e6]), "mask": np.float32([0, -np.inf])}
    saved(good, "run/step-9.safetensors")
    saved(good | {"w": np.float32([1, 2, np.nan, 4])}, "run/step-10.safetensors")
    (tmp_path / "empty.pt").touch()


GOOD, BAD = "run/step-9.safetensors", "run/step-10.safetensors"


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (f"stats {BAD}", 0, "1 NaN and 1 Inf in 2 variables"),
        (f"stats {BAD} --finite", 1, "1 NaN"),
        (f"stats {GOOD} w --finite --histogram", 0, "█"),
        (f"stats {GOOD} --name ww", 2, "Did you mean 'w'"),
        (f"diff {GOOD} {GOOD}", 0, "Same: 2 equal"),
        (f"diff {GOOD} {BAD}", 1, "2 (50.0%)"),
        (f"diff {GOOD} {BAD} --exclude w --all", 0, "mask"),
        (f"diff {GOOD} {BAD} --structure-only", 0, "no values were read"),
        (f"diff {GOOD} {GOOD} --rename w=v", 1, "1 added, 1 removed"),
        (f"diff {GOOD} {GOOD} --rename-regex ^w$=v --by-content", 0, "1 moved"),
        (f"diff {GOOD} {GOOD} --rename-regex (=v", 2, "missing )"),
        (f"diff {GOOD} absent", 2, "no such file"),
        (f"verify {BAD}", 0, "No checksum  2 variables"),
        (f"verify {BAD} --finite", 1, "FAILED: 2 problems"),
        ("verify empty.pt", 1, "0 bytes"),
        ("verify absent.pt", 2, "no such file"),
        ("scan run --name w", 0, "2 checkpoints"),
        ("scan run --finite", 1, "first appears at step 10"),
        ("scan run --finite --exclude w", 0, "not blamed:\n  mask"),
        ("scan .", 1, "1 unreadable"),
        ("scan absent", 2, "no such file"),
        (f"convert {GOOD} out.npz --dtype fp16", 0, "warning: Overflow"),
        (f"convert {GOOD} out/ --max-shard-size 8 --dry-run", 0, "Would write 2 variables"),
        (f"convert {GOOD} {BAD}", 2, "--force"),
    ],
)
def test_the_exit_status_and_the_words_tell_the_outcome(words, status, says):
    done = cli.call(*words.split())
    assert done.returncode == status
    assert says in done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.usefixtures("run")
def test_json_is_the_results_document():
    for words, result in [
        (f"stats {BAD} --histogram", stats(BAD, histogram=True)),
        (f"diff {GOOD} {BAD}", diff(GOOD, BAD)),
        ("verify empty.pt", verify("empty.pt")),
        ("scan run --finite --name w", scan("run", finite=True, names="w")),
    ]:
        printed = cli.call(*words.split(), "--json").stdout
        assert json.loads(printed, parse_constant=pytest.fail) == result.to_json()


@pytest.mark.parametrize(
    "values",
    [
        [0.0],
        [np.nan],
        [1.0, 1 + 2**-52],
        [-1e308, 1.7e308],
        [5e-324, 1e-323],
        [2**62, 2**62 + 1],
        [],
    ],
)
@pytest.mark.parametrize("count", [1, 9])
def test_any_histogram_can_be_drawn(saved, values, count):
    done = cli.call(
        "stats", saved({f"w{n}": np.array(values) for n in range(count)}), "--histogram"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert ("█" in done.stdout) == bool(np.isfinite(values).any())


def test_a_variable_that_cannot_be_compared_is_no_verdict(tmp_path):
    np.savez(path := tmp_path / "w.npz", w=np.full(9, 0.1))
    path.write_bytes(path.read_bytes().replace(np.float64(0.1).tobytes(), bytes(8), 1))
    done = cli.call("diff", path, path)
    assert done.returncode == 2
    assert "Undecided: 1 unreadable" in done.stdout


@pytest.mark.parametrize("command", ["stats {0}", "convert {0} {1}/out/ --max-shard-size 1GB"])
def test_a_terminal_gets_a_bar_and_ctrl_c_is_clean(saved, tmp_path, command):
    source = saved({"a": (9,), "w": (50_000, 50_000)})
    ours, theirs = pty.openpty()
    with serve_folder(tmp_path, latency=0.3) as server:
        words = command.format(f"{server.url}/{source.name}", tmp_path).split()
        with subprocess.Popen(
            [*cli.COMMAND, *words, "--workers", "2"],
            stderr=theirs,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            shown = b""
            while b"10.0 GB" not in shown and select.select([ours], [], [], 60)[0]:
                shown += os.read(ours, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
    while select.select([ours], [], [], 0)[0]:
        shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert b"10.0 GB" in shown
    assert shown.rstrip().endswith(b"interrupted")
    assert b"Traceback" not in shown
    assert list(tmp_path.iterdir()) == [source]
