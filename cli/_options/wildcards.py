"""Expands `*` and `?` in paths, which the shells of Windows leave to each program."""

import argparse
import glob
import os

_PATHS = ("uri", "a", "b", "folder")


def expand_paths(arguments: argparse.Namespace) -> None:
    """Replace each path that has exactly one match. A format may make sense of several."""
    for name in _PATHS:
        path = getattr(arguments, name, None) or ""
        if "://" not in path and ("*" in path or "?" in path):
            # Unlike those two, a bracket can be part of a name there.
            matches = glob.glob(os.path.expanduser(path).replace("[", "[[]"))
            if len(matches) == 1:
                setattr(arguments, name, matches[0])
