"""Telling glibc's allocator what to do with freed memory. Elsewhere these do nothing."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """For a server: do not return each large activation to the kernel, to fault it in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def map_large_blocks() -> None:
    """For a device: a review's activations would fragment the heap. A 1080p frame is smaller."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 7 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 14 * 2**20)


def return_freed_memory() -> None:
    """For a device, after a job that needed far more than a frame does."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
