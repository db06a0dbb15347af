"""Asks Linux for huge pages under large results."""

import ctypes
import mmap
import sys

from torch import Tensor

from .layout import TensorLayout

_HUGE_PAGE = 2**21

if sys.platform == "linux":
    _madvise = ctypes.PyDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def is_large(result: TensorLayout) -> bool:
    """Whether `prefer_huge` would do anything."""
    return result.size * result.dtype.itemsize >= 2 * _HUGE_PAGE


def prefer_huge(result: Tensor) -> None:
    """Fresh memory faults once for each page, which at 4 KiB can take longer than the kernel.

    NumPy gives its large arrays the same hint, and torch does not. A refusal changes nothing.
    """
    if sys.platform == "linux" and result.nbytes >= 2 * _HUGE_PAGE:
        storage = result.untyped_storage()
        start = result.data_ptr() + -result.data_ptr() % _HUGE_PAGE
        end = min(result.data_ptr() + result.nbytes, storage.data_ptr() + storage.nbytes())
        _madvise(start, max(0, end - end % _HUGE_PAGE - start), mmap.MADV_HUGEPAGE)
