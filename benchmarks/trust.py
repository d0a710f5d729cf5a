"""Races `hash` against a digest of the file, and a remote `audit` against picklescan."""

import json
import shutil
import sys
import tempfile
import time
from urllib.request import urlopen

from harness import CKPTLENS, PEERS, ROOT, remote, timed
from races import _alternate, _process

sys.path.append(str(ROOT / "tests"))
from support.http_server import serve_folder

_MAX_SHARE = 0.01


def race_hash(path):
    """The two digests are of different things, so only their lengths can agree."""
    ours = _process([CKPTLENS, "hash", "--json", path], lambda x: len(json.loads(x)["digest"]))
    return _alternate(ours, _process(["openssl", "sha256", path], lambda x: len(x.split()[-1])))


def race_audit(path):
    """picklescan needs the whole file, so its time is that of a download and then a scan."""

    def audit(url):
        return _process([CKPTLENS, "audit", "--json", url], lambda x: json.loads(x)["ok"])

    def picklescan(url):
        start = time.perf_counter()
        with urlopen(url) as reply, tempfile.NamedTemporaryFile(suffix=path.suffix) as file:
            shutil.copyfileobj(reply, file, 1 << 20)
            file.flush()
            report = timed([PEERS, "-m", "picklescan", "--path", file.name]).output
            is_clean = "Scanned files: 1" in report and "Dangerous globals: 0" in report
            return time.perf_counter() - start, is_clean

    with serve_folder(path.parent) as server:
        audit(f"{server.url}/{path.name}")()
    share = server.bytes_sent / path.stat().st_size
    print(f"audit fetched {share:.3%} of the file's bytes", file=sys.stderr)
    if share >= _MAX_SHARE:
        raise AssertionError(f"audit must fetch under {_MAX_SHARE:.0%}")
    with remote(path.parent) as folder:
        url = f"{folder}/{path.name}"
        return _alternate(audit(url), lambda: picklescan(url))
