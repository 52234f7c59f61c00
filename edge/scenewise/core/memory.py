"""Returns freed heap memory to the operating system."""

import ctypes
import platform

# glibc's M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.
_MALLOPT_VALUES = {-8: 1, -3: 2 << 20, -1: 4 << 20}


def configure_malloc() -> None:
    """Use one arena, so that threads do not each retain their peak. Call before any starts."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOPT_VALUES.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_free_memory() -> None:
    """Release free pages inside a fragmented heap. Call after a large allocation is freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
