"""How much of the heap is in use. That is where gRPC keeps the messages that are arriving."""

import ctypes
import mmap
from pathlib import Path


class _Mallinfo(ctypes.Structure):
    _fields_ = (
        ("_before", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 2),
    )


# As a PyDLL it keeps the interpreter's lock, which takes longer to get back than the call does.
_mallinfo = getattr(ctypes.PyDLL(None), "mallinfo2", None)
if _mallinfo:
    _mallinfo.restype = _Mallinfo


def heap_bytes() -> int:
    """By glibc's count. With another allocator, pages that are free and resident count too."""
    if _mallinfo and (info := _mallinfo()).uordblks > 2**20:
        return int(info.uordblks + info.hblkhd)
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return 0
    return (resident - shared) * mmap.PAGESIZE
