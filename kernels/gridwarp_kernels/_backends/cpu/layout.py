"""All of a tensor but its address, which lets a launcher plan once for many calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Kernels keep up to this many channels in registers at a time.
MAX_TOGETHER = 4


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.dtype, tensor.shape, tensor.stride())

    @property
    def steps(self) -> list[int]:
        """The strides in bytes."""
        return [stride * self.dtype.itemsize for stride in self.strides]

    @property
    def is_packed(self) -> bool:
        """Whether a row of an image holds all the channels of one pixel after another."""
        return self.strides[1] == 1 and self.strides[-1] == self.shape[1]

    @property
    def together(self) -> int | None:
        """How many channels each pixel of a row holds, if the row has no gaps and they are few."""
        step = self.strides[-1]
        return step if step == 1 or (self.is_packed and step <= MAX_TOGETHER) else None
