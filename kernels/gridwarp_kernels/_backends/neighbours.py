"""An antialiased pixel's footprint follows from its neighbours' positions, as well as its own.

So kernels give each pixel five vectors of the field's gradient: for itself, and for the pixels to
its right, to its left, below and above. Adding those up afterwards needs no atomics.
"""

from torch import Tensor

from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._sampling import FieldGradient


def new_shares(task: FieldGradient) -> Tensor:
    """N×H×W×10 zeros, with each component in a plane of its own."""
    batch, height, width, _ = task.out.shape
    dtype = sum_dtype(task.image.dtype, task.grad.dtype, task.field.dtype)
    return task.out.new_zeros((batch, 10, height, width), dtype=dtype).movedim(1, -1)


def add_up(shares: Tensor, out: Tensor) -> None:
    own, right, left, below, above = shares.unflatten(-1, (5, 2)).unbind(-2)
    own[:, :, 1:] += right[:, :, :-1]
    own[:, :, :-1] += left[:, :, 1:]
    own[:, 1:] += below[:, :-1]
    own[:, :-1] += above[:, 1:]
    for component in range(2):  # torch is slow to interleave them at once.
        out[..., component] = own[..., component]
