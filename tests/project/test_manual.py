"""The manual's examples run, its links lead somewhere, and it leaves nothing out.

A page's blocks run in order in a scratch folder with a copy of examples/. `python` blocks must
assert their values, or print what a `text` block right after them shows. `console` blocks must
print what they show (`...` is anything), `toml` blocks must load, and the `ckptlens` lines of `sh`
blocks must parse. `<!-- not run: why -->` exempts a block.
"""

import argparse
import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

from ckptlens.cli import main
from ckptlens.cli._main import _COMMANDS
from ckptlens.fs._registry.config import load_config
from ckptlens.fs._support.limits import Limit, Limits
from ckptlens.fs._support.units import parse_size

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [text for exempt, kind, text in found if kind == language and not exempt]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def is_shown(printed, shown):
    leniency = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, leniency)


@pytest.fixture
def scratch(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True, "timeout": 120}


@pages_with("python")
def test_python_examples_give_the_values_that_are_shown(page, scratch):
    script = "\nprint('\\f', end='')\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, **scratch)
    assert done.returncode == 0, done.stderr
    for code, printed in zip(blocks(page, "python"), done.stdout.split("\f"), strict=True):
        shown = re.search(f"{re.escape(code)}```\n```text\n(.*?)```", page.read_text(), re.DOTALL)
        assert shown or "assert " in code, code
        assert is_shown(printed, shown[1] if shown else ""), (code, printed)


@pages_with("console")
def test_commands_print_what_is_shown(page, scratch):
    session = "".join(blocks(page, "console")).replace("\\\n", "")
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, shown = step.split("\n", 1)
        if moved := re.fullmatch(r"cd (\S+)", command):
            scratch["cwd"] /= moved[1]
            continue
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        printed = subprocess.run(command, shell=True, **merged, **scratch).stdout
        assert is_shown(printed, shown), (command, printed)


@pages_with("sh")
def test_commands_use_flags_that_exist(page, monkeypatch):
    monkeypatch.setattr("ckptlens.cli._main.configured_registry", lambda *_: None)
    for name in _COMMANDS:
        monkeypatch.setattr(f"ckptlens.cli._commands.{name}.run", lambda *_: 0)
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"^(?:\w+=\S+ +)*ckptlens (.*?)(?: [|>&].*)?$", text, re.MULTILINE):
        assert main(shlex.split(line, comments=True)) == 0, line


@pages_with("toml")
def test_config_examples_load(page, tmp_path, monkeypatch):
    for text in blocks(page, "toml"):
        if not any(table in tomllib.loads(text) for table in ("project", "build-system")):
            for name in re.findall(r"\$\{(\w+)", text):
                monkeypatch.setenv(name, "a-value-of-some-length")
            (tmp_path / "config.toml").write_text(text)
            assert any(load_config(tmp_path / "config.toml")[1:])


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text()
    assert [p.name for p in PAGES[1:] if f"({p.relative_to(ROOT)})" not in readme] == []


def test_every_limit_is_documented_with_its_default():
    rows = re.findall(
        r"^\| `(\w+)` \| ([\d,]+ ?\w*) \|", (ROOT / "docs/limits.md").read_text(), re.M
    )
    defaults = {k: limit.default for k, limit in vars(Limits).items() if isinstance(limit, Limit)}
    assert {name: parse_size(value.replace(",", "")) for name, value in rows} == defaults


@pytest.mark.parametrize("name", _COMMANDS)
def test_every_flag_is_documented(name):
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"ckptlens.cli._commands.{name}").configure(parser)
    manual = "".join(page.read_text() for page in PAGES)
    flags = set(re.findall(r"--[\w-]+", parser.format_usage()))
    assert f"`{name}" in (ROOT / "docs/cli.md").read_text()
    assert {flag for flag in flags if not re.search(rf"{flag}\b", manual)} == set()
