"""A setting of the allocator for programs whose many threads briefly hold large arrays."""

import os
import sys

_M_ARENA_MAX = -8


def share_heaps(count: int) -> None:
    """Have threads share `count` heaps. glibc gives each its own, which keeps what was freed."""
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        import ctypes

        if hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
            libc.mallopt(_M_ARENA_MAX, count)
