"""The example plugin, installed as a user would, beside packages that are broken."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy
import pytest

from support import cli
from support.builders import write_safetensors

EXAMPLE = Path(__file__).parents[2] / "examples" / "filesystem-plugin"
# The example as release 0.1.0 had it, which every later release must run. Never write it again.
RELEASED = Path(__file__).with_name("plugin-v1.tar.gz")


@pytest.fixture(scope="module", params=["current", "released"])
def source(request, tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    if request.param == "current":
        return shutil.copytree(EXAMPLE, source, dirs_exist_ok=True)
    with tarfile.open(RELEASED) as archive:
        for member in archive:
            (source / member.name).write_bytes(archive.extractfile(member).read())
    return source


@pytest.fixture(scope="module")
def environment(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    site = folder / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*install, "--no-build-isolation", "--target", site, source], check=True)

    (site / "broken.py").write_text("raise RuntimeError('no licence server')")
    (site / "broken-1.dist-info").mkdir()
    (site / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (site / "broken-1.dist-info/entry_points.txt").write_text(
        "[fsspec.specs]\nbad = broken:Bad\nodd = os:getcwd\ns3 = broken:Usurper\n"
    )
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "VAULT_DATABASE": str(folder / "vault.db")}


def test_a_checkpoint_is_stored_and_read_through_the_plugin(environment, tmp_path):
    write_safetensors(tmp_path / "m.safetensors", {"w": numpy.array([3, 1, 4], "int32")})
    copied = cli.run("fs", "cp", tmp_path / "m.safetensors", "vault://prod/", env=environment)
    assert copied.stderr == ""
    shown = cli.run("show", "m://", "w", "--json", "--mount", "m=vault://prod", env=environment)
    assert json.loads(shown.stdout)["values"] == [3, 1, 4]


def test_the_plugin_passes_the_contract_that_it_inherits(source, environment, tmp_path):
    shutil.copy(source / "test_vault.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp=tmp"]
    environment = {**environment, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_a_broken_plugin_is_reported_and_spares_the_rest(environment, s3):
    schemes = json.loads(cli.run("mounts", "--json", env=environment).stdout)["schemes"]
    problems = {(entry["source"], entry["scheme"]): entry["problem"] for entry in schemes}
    assert problems["ckptlens-vault", "vault"] is None
    assert "no licence server" in problems["broken", "bad"]
    assert "not a class" in problems["broken", "odd"]
    assert "taken" in problems["broken", "s3"]

    refused = cli.run("fs", "ls", "bad://x", env=environment)
    assert (refused.returncode, "no licence server" in refused.stderr) == (2, True)
    url = s3.put(s3.new_bucket(), "a", b"still ours")
    assert cli.run("fs", "cat", url, env=environment | s3.environment).stdout == "still ours"
