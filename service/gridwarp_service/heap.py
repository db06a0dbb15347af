"""Tunes glibc's allocator for fronts and workers. With any other C library it does nothing."""

import ctypes

IDLE_SECONDS = 1.0
"""How long a process waits for more work before it gives free pages back."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LIBC = ctypes.CDLL(None)
_mallopt = getattr(_LIBC, "mallopt", lambda *_: None)
_malloc_trim = getattr(_LIBC, "malloc_trim", lambda *_: None)


def share_between_threads() -> None:
    """Use one heap, so that what a thread frees serves the others. Call it before any starts."""
    _mallopt(_M_ARENA_MAX, 1)


def keep_freed_pages() -> None:
    """Reuse freed blocks of up to 32 MiB, since faulting in fresh pages costs more than a copy."""
    _mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
    _mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


def trim() -> None:
    """Give the heap's free pages back to the system."""
    _malloc_trim(ctypes.c_size_t(0))
