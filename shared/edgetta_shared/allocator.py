"""Telling glibc's allocator what to do with freed memory. Elsewhere these do nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """For a server: keep freed memory, since getting it from the kernel for each step is slow."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def map_large_blocks() -> None:
    """For a device: keep blocks larger than a 1080p frame off the heap, which they fragment."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 7 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 14 * 2**20)


def return_freed_memory() -> None:
    """For a device: give free memory back to the system after a large job."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
