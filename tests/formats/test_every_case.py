"""Promises that hold for every format, checked on everything the real frameworks wrote."""

import json
import shutil
import subprocess
import sys

import pytest

from ckptlens.checkpoint import open_checkpoint
from ckptlens.checkpoint._documents.listing import checkpoint_document
from ckptlens.fs import Registry
from support.formats import FIXTURES, assert_reads_as, case_path, cases, digest, expected
from support.http_server import serve_folder
from support.s3_server import s3_server

HEAVY = {"aiohttp", "fastapi", "fsspec", "gguf", "h5py", "ml_dtypes", "numpy", "rich", "urllib3"}
FRAMEWORKS = {"flax", "jax", "keras", "onnx", "orbax", "safetensors", "tensorflow", "torch"}
FILE_CASES = [case for case in cases() if not case_path(case).is_dir()]


def assert_matches_the_framework(checkpoint, case):
    wanted = expected(case)["variables"]
    listed = {name: [list(v.shape), str(v.dtype)] for name, v in checkpoint.items()}
    assert listed == {name: [want["shape"], want["dtype"]] for name, want in wanted.items()}
    digests = {name: want["sha256"] for name, want in wanted.items() if want["sha256"]}
    values = checkpoint.read_all(digests)
    assert {name: digest(array) for name, array in values.items()} == digests
    return values


def relative(case):
    return case_path(case).relative_to(FIXTURES).as_posix()


@pytest.mark.parametrize("case", cases())
def test_values_slices_and_chunks_are_what_the_framework_read(case):
    with open_checkpoint(case_path(case)) as checkpoint:
        for name, whole in list(assert_matches_the_framework(checkpoint, case).items())[:60]:
            variable = checkpoint[name]
            assert_reads_as(variable, whole)
            for chunk in variable.iter_chunks(max(whole.nbytes // 3, 1), ordered=False):
                assert digest(variable[chunk]) == digest(whole[chunk])
        json.dumps(checkpoint_document(checkpoint), allow_nan=False)


@pytest.mark.parametrize("case", FILE_CASES)
def test_a_case_reads_over_http_and_lists_again_without_fetching(case):
    registry = Registry()
    with serve_folder(FIXTURES) as server:
        url = f"{server.url}/{relative(case)}"
        with open_checkpoint(url, registry=registry) as checkpoint:
            assert_matches_the_framework(checkpoint, case)
        server.reset()
        open_checkpoint(url, registry=registry).close()
        assert sum(r.bytes_sent for r in server.requests if r.status < 300) == 0


@pytest.fixture(scope="module")
def bucket():
    with s3_server() as s3:
        name = s3.new_bucket()
        s3.put_folder(name, FIXTURES)
        registry = Registry()
        registry.mount("models", f"s3://{name}", **s3.options)
        yield registry


@pytest.mark.parametrize("case", cases())
def test_a_case_reads_from_s3(case, bucket):
    with open_checkpoint(f"models://{relative(case)}", registry=bucket) as checkpoint:
        assert_matches_the_framework(checkpoint, case)


@pytest.mark.parametrize("case", cases())
def test_a_path_is_never_a_pattern(case, tmp_path):
    folder = shutil.copytree(FIXTURES / case, tmp_path / "run [1] é #?%41")
    with open_checkpoint(folder / expected(case)["open"]) as checkpoint:
        assert set(checkpoint) == set(expected(case)["variables"])


def modules_imported_by(code, paths):
    script = (
        "import sys\nfrom ckptlens.checkpoint import open_checkpoint\n"
        f"from ckptlens.cli import main\nfor path in sys.argv[1:]: {code}\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True
    )
    return set(done.stderr.splitlines()[-1].split())


def test_listing_imports_nothing_heavy():
    listed = modules_imported_by("assert main(['ls', path]) == 0", map(case_path, cases()))
    assert "ckptlens.cli._commands.ls" in listed
    assert not listed & HEAVY


@pytest.mark.full
def test_reading_imports_no_framework_even_where_they_are_installed():
    paths = [
        case_path(case)
        for case in cases()
        if all(want["sha256"] for want in expected(case)["variables"].values())
    ]
    imported = modules_imported_by("open_checkpoint(path).read_all()", paths)
    assert "numpy" in imported
    assert not imported & FRAMEWORKS


def test_the_catalog_names_every_format_that_redirects():
    from ckptlens.checkpoint._formats.catalog import REDIRECTING, built_in_formats
    from ckptlens.checkpoint.plugin import Format

    redirecting = [each for each in built_in_formats() if type(each).redirect != Format.redirect]
    assert redirecting == list(built_in_formats(REDIRECTING))
