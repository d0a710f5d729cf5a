"""`ckptlens fs` and `ckptlens mounts`."""

import errno
import json
import os
from pathlib import Path

import pytest

from support import cli
from support.http_server import cut_body, serve_folder

TREE = {"run/a.txt": b"a", "run/sub/b.txt": b"bb", "run/w[1].bin": b"w"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in TREE.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def fs(*words):
    result = cli.call("fs", *words)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(*words):
    result = cli.call("fs", *words)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def tree(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_ls_lists_folders_first_and_marks_checkpoints():
    Path("run/model.safetensors").touch()
    Path("run/\x1b[2J").touch()
    rows = [line.split() for line in fs("ls", "m://", "--mount", "m=run").splitlines()[1:]]
    assert rows[0][:2] == ["sub/", "-"]
    assert {row[0]: row[-1] for row in rows}["model.safetensors"] == "safetensors"
    assert "\\x1b[2J" in [row[0] for row in rows]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["run"], ["sub", "a.txt", "w[1].bin"]),
        (["-r", "run"], ["a.txt", "sub", "sub/b.txt", "w[1].bin"]),
        (["run/w[1].bin"], ["run/w[1].bin"]),
        (["**/*.txt"], ["run/a.txt", "run/sub/b.txt"]),
    ],
)
def test_ls_takes_a_folder_a_file_or_a_pattern(words, names):
    entries = json.loads(fs("ls", "--json", *words))["entries"]
    assert [entry["name"] for entry in entries] == names


def test_cat_stat_and_glob():
    assert fs("cat", "run/w[1].bin", "run/**/*.txt") == "wabb"
    assert json.loads(fs("stat", "run/sub/b.txt", "--json"))["size"] == 2
    assert "folder" in fs("stat", "run")
    assert fs("glob", "m://*/*.txt", "--mount", "m=run") == "m://sub/b.txt\n"
    assert fs("glob", "*.none") == ""
    assert "nothing matches" in refusal("cat", "*.none")


def test_cp_goes_into_a_folder_or_takes_the_name():
    assert "-r" in refusal("cp", "run", "copy")
    fs("cp", "-r", "run", "copy")
    assert tree("copy") == tree("run")
    fs("cp", "-r", "run/sub", "run/a.txt", "new")
    fs("cp", "run/a.txt", "new/renamed")
    fs("cp", "run/a.txt", "new/deep/")
    assert sorted(tree("new")) == ["a.txt", "deep/a.txt", "renamed", "sub/b.txt"]


def test_no_clobber_leaves_both_sides_alone():
    fs("mkdir", "-p", "other/run")
    Path("other/run/a.txt").write_bytes(b"mine")
    fs("mv", "-n", "run", "other")
    assert tree("run") == {"a.txt": b"a"}
    assert tree("other") == TREE | {"run/a.txt": b"mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mv", "run", "run/sub"], "inside itself"),
        (["mv", "run", "."], "inside itself"),
        (["mv", "run/a.txt", "run"], "same file"),
        (["mv", "run/a.txt", "absent", "new"], "absent: no such file"),
        (["mv", "m://a.txt", "new", "--mount", "m=run"], "read-only"),
        (["cp", "run/a.txt", "m://a.txt", "new", "--mount", "m=run"], "would both be"),
        (["cp", "run/*.*", "run/sub/b.txt"], "not a folder"),
        (["rm", "run"], "-r"),
        (["rm", "-r", "run/.."], "never removed"),
        (["rm", "-r", ""], "not a valid path"),
        (["mkdir", "run"], "already exists"),
    ],
)
def test_a_refused_command_changes_nothing(words, message):
    assert message in refusal(*words)
    assert tree() == TREE


def test_rm_takes_patterns_and_trees():
    fs("rm", "run/*.txt", "run/w[1].bin")
    assert list(tree()) == ["run/sub/b.txt"]
    fs("rm", "-rf", "run/**", "absent", "*.none")
    assert os.listdir("run") == []


@pytest.mark.parametrize("is_across_devices", [False, True])
def test_mv_takes_a_folder_with_links_and_empty_folders(monkeypatch, is_across_devices):
    def replace(source, target, replace=os.replace):
        if is_across_devices and not source.endswith(".part"):
            raise OSError(errno.EXDEV, "")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace)
    os.mkdir("run/empty")
    os.symlink("a.txt", "run/link")
    before = tree("run")
    fs("mv", "run", "moved")
    assert (os.listdir(), tree("moved"), os.listdir("moved/empty")) == (["moved"], before, [])


def test_a_tree_survives_a_round_trip_through_s3(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    bucket = s3.new_bucket()
    os.mkdir("run/empty")
    fs("mv", "run", f"s3://{bucket}/")
    assert os.listdir() == []
    fs("mv", f"s3://{bucket}/run", f"s3://{bucket}/renamed")
    fs("mv", f"s3://{bucket}/renamed", "run")
    assert (tree(), os.listdir("run/empty")) == (TREE, [])
    assert s3.client.list_objects_v2(Bucket=bucket)["KeyCount"] == 0


def test_a_download_that_fails_midway_leaves_the_destination_as_it_was(tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    (served / "big").write_bytes(bytes(9 << 20))
    with serve_folder(served) as server:
        cut = cut_body(0)
        server.fault = lambda request, reply: reply.span[0] >= 8 << 20 and cut(request, reply)
        (served / "c.toml").write_text(f'mounts.w = {{target="{server.url}", options.retries=0}}')
        assert "w://big" in refusal("cp", "w://big", "run/a.txt", "--config", served / "c.toml")
    assert tree() == TREE


def test_mounts_lists_targets_and_problems_but_no_secret(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    Path("c.toml").write_text("""
        mounts.web = { target = "http://127.0.0.1:9/${SECRET}", options.token = "${SECRET}" }
        mounts.out = { target = "run", writable = true }
    """)
    words = ["mounts", "--config", "c.toml", "--mount", "typo=rnu"]
    table, document = cli.call(*words), cli.call(*words, "--json")
    assert "hunter2" not in table.stdout + table.stderr + document.stdout
    assert [line.split()[::2] for line in table.stdout.splitlines()[1:4]] == [
        ["out://", "writable"],
        ["typo://", "unusable"],
        ["web://", "read-only"],
    ]
    assert "typo://: no such file or folder" in table.stderr
    assert [mount["writable"] for mount in json.loads(document.stdout)["mounts"]] == [
        True,
        False,
        False,
    ]


def test_a_move_never_replaces_one_of_its_own_sources():
    for name in "x/x/f", "x/x/x/f":
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(name)
    assert "is a source too" in refusal("mv", "x/x", ".")
    assert [Path(name).read_text() for name in ("x/x/f", "x/x/x/f")] == ["x/x/f", "x/x/x/f"]


def test_a_folder_does_not_go_into_a_mount_that_lies_inside_it():
    Path("config.toml").write_text('[mounts.inner]\ntarget = "run/sub"\nwritable = true')
    assert "inside itself" in refusal("cp", "-r", "run", "inner://", "--config", "config.toml")


def test_a_dot_means_what_the_folder_holds():
    Path("copy").mkdir()
    fs("cp", "-r", "run/.", "copy")
    assert sorted(os.listdir("copy")) == sorted(os.listdir("run"))
