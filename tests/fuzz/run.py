"""Fuzzes the parsers with atheris, a process for each target.

    make fuzz                                   five minutes each
    make fuzz ARGS='--seconds 30 gguf onnx'

An input is one file of a fixture: two bytes choose the file, and the rest replace its content. The
corpus grows in .fuzz/TARGET/, and an input that crashes, hangs or exhausts memory is saved beside
it. `python tests/fuzz/worker.py TARGET INPUT` replays one.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from targets import TARGETS, files_of

HERE = Path(__file__).parent
STATE = Path(os.environ.get("FUZZ_STATE", HERE.parents[1] / ".fuzz"))


def fuzz(target, seconds):
    corpus = STATE / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, (_, path) in enumerate(files_of(target)):
        (corpus / f"seed-{number}").write_bytes(number.to_bytes(2, "little") + path.read_bytes())
    log = STATE / f"{target}.log"
    flags = {
        "max_total_time": seconds,
        "timeout": 10,
        "rss_limit_mb": 1024,
        "print_final_stats": 1,
        "artifact_prefix": f"{STATE}/{target}-",
    }
    command = [sys.executable, HERE / "worker.py", target, corpus]
    with log.open("w") as output:
        status = subprocess.call(
            command + [f"-{flag}={value}" for flag, value in flags.items()],
            stdout=output,
            stderr=output,
        )
    tried = re.search(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    verdict = f"FAILED, see {log}" if status else "no finding"
    print(f"{target:20} {int(tried[1]) if tried else 0:>10,} inputs  {verdict}", flush=True)
    return status


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        return any(
            list(pool.map(lambda t: fuzz(t, arguments.seconds), arguments.targets or TARGETS))
        )


if __name__ == "__main__":
    sys.exit(main())
