"""Keeping the memory of one batch for the next. glibc would hand it back to the system, and fault it in again."""

import ctypes
import platform

_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}
"""M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD."""


def keep_freed_memory() -> None:
    """Set glibc's limits. They last as long as the process, so the command calls this and the library does not."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, size)
