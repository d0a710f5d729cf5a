"""The wheel is whole, its layers point one way, and a format plugin is found once installed."""

import ast
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.cli import run

ROOT = Path(__file__).parents[2]
LAYERS = {"fs": 0, "checkpoint": 1, "service": 2, "cli": 3}
OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *OFFLINE], check=True)


def source_files():
    found = (path for layer in LAYERS for path in (ROOT / layer).rglob("*"))
    return [path for path in found if path.is_file() and "__pycache__" not in path.parts]


def test_the_wheel_holds_every_source_file_under_the_namespace(tmp_path):
    for name in LAYERS:
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    pip("wheel", tmp_path, "--wheel-dir", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"ckptlens/{path.relative_to(ROOT).as_posix()}" for path in source_files()}


def test_imports_point_down_only():
    crossings = set()
    for path in (path for path in source_files() if path.suffix == ".py"):
        own, *below = path.relative_to(ROOT).parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert not (node.module or "").startswith("ckptlens"), f"{path} must be relative"
                if node.level > len(below):
                    crossings.add((own, (node.module or node.names[0].name).split(".")[0]))
    assert ("checkpoint", "fs") in crossings
    assert [pair for pair in crossings if LAYERS[pair[0]] < LAYERS[pair[1]]] == []


@pytest.fixture(scope="module")
def with_plugins(tmp_path_factory):
    """An environment that has the example format plugin, and a broken one before it."""
    folder = tmp_path_factory.mktemp("plugins")
    source = shutil.copytree(ROOT / "examples/format-plugin", folder / "source")
    pip("install", source, "--target", folder / "site")
    broken = folder / "site/a_broken-1.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Name: a_broken\nVersion: 1\n")
    (broken / "entry_points.txt").write_text("[ckptlens.formats]\nbroken = no_such_module:Format\n")
    paths = [str(folder / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_a_format_plugin_gets_slicing_and_a_broken_one_is_only_reported(with_plugins, tmp_path):
    (tmp_path / "digits").write_bytes(struct.pack(">2x2B2I6h", 11, 2, 2, 3, 1, 2, 3, 4, 5, -6))
    arguments = "show", tmp_path / "digits", "tensor", "--slice", ":,-1", "--json"
    done = run(*arguments, env=with_plugins)
    assert '"values": [3, -6]' in done.stdout
    assert "plugin 'broken' is skipped" in done.stderr
    assert run(*arguments).returncode == 2
