"""Forks while another thread is inside a read: python forker.py CHILDREN PATH...

The reader is stopped where it asks a blob for bytes, so it holds every lock that it can hold for
long. Each child reads all of the same open checkpoint. A path may end in `#model`, for that view,
and then in `#BASE`. Prints, for each, how many children read rightly.
"""

import os
import signal
import sys
import threading
import traceback
from itertools import count

from ckptlens.checkpoint import open_checkpoint
from ckptlens.fs import Registry
from ckptlens.fs._backends import blob


def opened(path):
    path, view, base = [*path.split("#"), None, None][:3]
    return open_checkpoint(path, registry=Registry(), view=view or "stored", base=base)


def values(checkpoint):
    arrays = {name: variable.read() for name, variable in checkpoint.items()}
    return {k: x.tolist() if x.dtype.hasobject else x.tobytes() for k, x in arrays.items()}


def read_with(hook, checkpoint):
    check, blob.check_cancelled = blob.check_cancelled, hook
    try:
        return values(checkpoint)
    finally:
        blob.check_cancelled = check


def child_reads_rightly(checkpoint, expected, stop_at):
    stopped, forked, reads = threading.Event(), threading.Event(), count()
    parent, results = os.getpid(), []

    def stop():
        if os.getpid() == parent and next(reads) >= stop_at:
            stopped.set()
            forked.wait()

    def read():
        try:
            results.append(read_with(stop, checkpoint))
        finally:
            stopped.set()

    (reader := threading.Thread(target=read)).start()
    stopped.wait()
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            os._exit(values(checkpoint) != expected)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    forked.set()
    reader.join()
    return os.waitpid(child, 0)[1] == 0 and results == [expected]


def main(children, *paths):
    for path in paths:
        reads = count()
        expected = read_with(reads.__next__, opened(path))
        total = next(reads)
        stops = [total * (2 * n + 1) // (2 * int(children)) for n in range(int(children))]
        print(sum(child_reads_rightly(opened(path), expected, at) for at in stops), "right")


if __name__ == "__main__":
    main(*sys.argv[1:])
