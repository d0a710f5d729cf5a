import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ckptlens.fs import InvalidArgument, configured_registry, limits
from ckptlens.fs._registry.config import load_config


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return tmp_path / "config.toml"

    yield write
    limits._assigned.clear()


def test_the_first_release_s_config_opens(config, tmp_path, monkeypatch):
    path = config(Path(__file__).with_name("config-v1.toml").read_text())
    monkeypatch.setenv("S3_SECRET", "hunter2")
    registry = configured_registry(path)
    assert [mount[:4] for mount in registry.mounts()] == [
        ("models", "s3://bucket/prod", "s3", False),
        ("release", "s3://bucket/prod/release", "s3", False),
        ("scratch", str(tmp_path / "scratch"), "file", True),
        ("web", "http://127.0.0.1:9/${CHANNEL:-stable}", "http", False),
    ]
    assert registry.options("release")["secret"] == "hunter2"
    assert registry.options("web") == {"headers": {"X-Price": "${literal}"}, "retries": 2}
    assert load_config(path).mounts["web"].target == "http://127.0.0.1:9/stable"
    assert registry.cache.max_bytes == 512 << 20
    assert load_config(path).cache == {
        "listing_seconds": 2.5,
        "max_bytes": 512 << 20,
        "block_size": 32768,
        "max_staleness": 60,
        "disk_path": str(tmp_path / "cache"),
        "disk_max_bytes": 2 * 10**9,
    }
    assert (limits.variables, limits.header_bytes) == (7_000_000, 1 << 30)
    assert load_config(path).service == {"port": 8080}
    assert "hunter2" not in repr(load_config(path)) + repr(load_config(path).mounts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows_opens(config, encoding):
    path = config('\ufeff[mounts.m]\r\ntarget = "/modèles"\r\n', encoding)
    assert load_config(path).mounts["m"].target == "/modèles"


def test_a_file_in_a_code_page_is_refused_with_its_line(config):
    with pytest.raises(InvalidArgument, match="line 2 is not UTF-8"):
        load_config(config('[mounts.m]\ntarget = "/modèles"', "cp1252"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mount.a]", "Did you mean mounts"),
        ('[mounts.a]\ntaget = "/"', "Did you mean target"),
        ('[mounts.a]\ntarget = "/"\nsecret = "hunter2"', "unknown key 'secret'"),
        ("[mounts.a]", "needs a target"),
        ('[mounts]\na = "s3://u:hunter2@x"', r"\[mounts.a\] must be a table"),
        ('[mounts.a]\ntarget = "/"\nwritable = "false"', "true or false"),
        ('[mounts.a]\ntarget = "s3://b"\noptions.secret = "${hunter2"', "malformed"),
        ('[mounts.s3]\ntarget = "s3://b"', "taken"),
        ('[mounts.a]\ntarget = "b://"\n[mounts.b]\ntarget = "a://x"', "back to themselves: a, b"),
        ("[cache]\nmaxbytes = 1", "Did you mean max_bytes"),
        ('[cache]\nmax_bytes = "lots"', "cache.max_bytes must be a size"),
        ("[cache]\nmax_staleness = -1", "seconds"),
        ("[limits]\nvariabels = 1", "Did you mean variables"),
        ("[limits]\nrank = true", "limits.rank"),
        ('[service]\ntoken = "${NOT_SET_ANYWHERE}"', "NOT_SET_ANYWHERE"),
        ("[cache]\nmax_bytes =\u00a01", "line 2.*U.00A0"),
        ('mounts.a.target = "C:\\Users"', "single quotes"),
        ("secret = hunter2", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named_with_its_file(config, text, message):
    with pytest.raises(InvalidArgument, match=rf"config\.toml: .*{message}") as refusal:
        configured_registry(config(text))
    assert "hunter2" not in str(refusal.value)


def test_an_unset_variable_stops_only_the_mounts_that_need_it(config, tmp_path):
    text = """
        mounts.inner.target = "outer://sub"
        mounts.outer = { target = "s3://b", options = { secret = "${NOT_SET_ANYWHERE}" } }
        mounts.here.target = "."
    """
    registry = configured_registry(config(text))
    assert registry.locate("here://config.toml").exists()
    for scheme in "inner", "outer":
        with pytest.raises(InvalidArgument, match=f"^{scheme}://: .*NOT_SET_ANYWHERE"):
            registry.locate(f"{scheme}://x")


def test_flags_and_the_environment_outrank_the_file(config, tmp_path, monkeypatch):
    monkeypatch.setenv("CKPTLENS_LIMIT_RANK", "5")
    path = config('mounts.m.target = "/old"\nmounts.sub.target = "m://sub"\nlimits.rank = 6')
    registry = configured_registry(path, ["m=/new=1"])
    assert [mount.target for mount in registry.mounts()] == ["/new=1", "/new=1/sub"]
    assert limits.rank == 5


@pytest.mark.parametrize("flag", ["models", "s3://bucket/a=b", "models=", "=/data"])
def test_a_malformed_flag_is_refused(flag):
    with pytest.raises(InvalidArgument):
        configured_registry(None, [flag])


def test_the_file_is_found_by_variable_then_in_the_user_s_folder_never_here(
    config, tmp_path, monkeypatch
):
    path = config("")
    (tmp_path / "ckptlens").mkdir()
    usual = shutil.copy(path, tmp_path / "ckptlens")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert load_config().path is None
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert load_config().path == str(usual)
    monkeypatch.setenv("CKPTLENS_CONFIG", str(path))
    assert load_config().path == str(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        load_config("absent.toml")


def test_the_default_registry_has_the_file_s_mounts_and_loads_no_unused_backend(config):
    path = config('mounts = { here.target = ".", a.target = "s3://b", c.target = "a://d" }')
    script = """if True:
        import sys, ckptlens.fs
        assert ckptlens.fs.default_registry().open("here://config.toml").size
        assert "fsspec" not in sys.modules
        ckptlens.fs.publish_mounts()
        import fsspec
        assert fsspec.open("here://config.toml").open().read(6) == b"mounts"
    """
    environment = {**os.environ, "CKPTLENS_CONFIG": str(path)}
    subprocess.run([sys.executable, "-P", "-c", script], env=environment, check=True)
