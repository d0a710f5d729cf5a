"""Keeps the regular expressions that configs hold from running for long."""

import re

MAX_MATCHING_STEPS = 10**9


def worst_steps(pattern: str, length: int) -> int:
    """Bound the backtracking of a file's pattern, since `re` cannot be interrupted."""
    if re.search(r"\)[*+{]|\(\?[^:]", pattern):
        return MAX_MATCHING_STEPS + 1
    repeats = sum(map(pattern.count, "*+{"))
    choices = (pattern.count("|") + 1) ** min(pattern.count("(") + 1, pattern.count("|"), 30)
    steps: int = length ** min(repeats, 30) * 2 ** min(pattern.count("?"), 30) * choices
    return steps * (len(pattern) if not repeats else 1)
