"""How tensors lie in memory: the layouts that key the launchers' caches, and huge pages."""

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

# Kernels keep up to this many channels in registers at a time.
MAX_GROUP = 4

_HUGE_PAGE = 2**21

if sys.platform == "linux":
    _madvise = ctypes.PyDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class TensorLayout(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorLayout":
        return cls(tensor.dtype, tensor.shape, tensor.stride())

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")

    def interleaved(self) -> "TensorLayout":
        """Lay out a dense image of this shape, with each pixel's channels side by side."""
        count, channels, *sides = self.shape
        dense = torch.empty(count, *sides, channels, dtype=self.dtype, device="meta")
        return self.of(dense.movedim(-1, 1))

    def in_one_row(self, first: int, count: int) -> "TensorLayout | None":
        """Merge `count` axes, from `first` on, into the last of them.

        None if the strides forbid it.
        """
        sides, end = self.shape[first : first + count], first + count
        axes = [each for each in zip(sides, self.strides[first:end], strict=True) if each[0] > 1]
        if any(outer != side * inner for (_, outer), (side, inner) in pairwise(axes)):
            return None
        step = axes[-1][1] if axes else self.strides[end - 1]
        shape = *self.shape[:first], *[1] * (count - 1), math.prod(sides), *self.shape[end:]
        return self._replace(
            shape=shape, strides=(*self.strides[: end - 1], step, *self.strides[end:])
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> list[int]:
        """The strides in bytes."""
        return [stride * self.dtype.itemsize for stride in self.strides]

    @property
    def is_interleaved(self) -> bool:
        """Whether a row holds all the channels of one pixel after another, with no gaps."""
        return self.strides[1] == 1 and self.strides[-1] == self.shape[1]

    @property
    def dense_channels(self) -> int | None:
        """How many channels lie side by side in a row that vector loads can read.

        That is 1 for a planar row, and None for one with gaps or over `MAX_GROUP` channels.
        """
        step = self.strides[-1]
        return step if step == 1 or (self.is_interleaved and step <= MAX_GROUP) else None


def is_large(result: TensorLayout) -> bool:
    """Tell whether `prefer_huge_pages` would do anything for this result."""
    return result.size * result.dtype.itemsize >= 2 * _HUGE_PAGE


def prefer_huge_pages(result: Tensor) -> None:
    """Ask Linux for huge pages, since faulting in 4 KiB pages can take longer than the kernel.

    NumPy gives its large arrays the same hint, and torch does not. A refusal changes nothing.
    """
    if sys.platform == "linux" and result.nbytes >= 2 * _HUGE_PAGE:
        storage = result.untyped_storage()
        start = result.data_ptr() + -result.data_ptr() % _HUGE_PAGE
        end = min(result.data_ptr() + result.nbytes, storage.data_ptr() + storage.nbytes())
        _madvise(start, max(0, end - end % _HUGE_PAGE - start), mmap.MADV_HUGEPAGE)
