"""Tuning the memory allocator, for a process that replens owns."""

import ctypes
import platform

_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}
"""M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD."""


def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's memory back to the system, only to fault it in again for the next.

    This lasts as long as the process, so the command calls it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, size)
