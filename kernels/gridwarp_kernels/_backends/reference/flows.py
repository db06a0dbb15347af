"""Composing, checking and inverting flows. `_tasks.flows` says what each computes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gridwarp_kernels._tasks import flows
from gridwarp_kernels._tasks.flows import Follow, Linearise, Solve
from gridwarp_kernels._tasks.sampling import Sampling
from .coordinates import locate, pixels, resize_flow, validity, with_nans
from .gather import sample


def follow(sampling: Sampling, task: Follow) -> None:
    flow, size = with_nans(task.flow), task.flow.shape[1:-1]
    onward = _sample(sampling, with_nans(task.other), flow)
    if task.kind == "compose":
        is_inside = validity(sampling, locate(sampling, flow, size, size), size)
        task.out.copy_((flow + onward).where(is_inside[..., None], torch.nan))
    else:
        allowed = flows.SHARE_OF_MOTION * (_square(flow) + _square(onward)) + flows.ALLOWANCE
        task.out.copy_(flow.where(_square(flow + onward) <= allowed, torch.nan))


def linearise(sampling: Sampling, task: Linearise) -> None:
    flow = with_nans(task.flow)
    axes = flow.shape[-1]
    columns = [_slope(flow, dim=axes - axis) for axis in range(axes)]
    for axis, column in enumerate(columns):
        column[..., axis] += 1
    if axes == 2:
        (a, c), (b, d) = (column.unbind(-1) for column in columns)
        adjugate, determinant = torch.stack([d, -b, -c, a], dim=-1), a * d - b * c
    else:
        rows = [torch.linalg.cross(columns[k - 2], columns[k - 1]) for k in range(3)]
        adjugate, determinant = torch.cat(rows, dim=-1), (rows[0] * columns[0]).sum(dim=-1)
    task.inverses.copy_((adjugate / determinant[..., None]).nan_to_num(0.0, 0.0, 0.0))
    task.motion.copy_(_square(flow))


def solve(sampling: Sampling, task: Solve) -> None:
    flow, (*size, axes) = with_nans(task.flow), task.flow.shape[1:]
    own = pixels(size, flow.device).to(flow.dtype)
    least, most = -own, own.flip(list(range(axes)))
    back = _first_guess(task, size).clamp(least, most)
    for _ in range(flows.NEWTON_STEPS):
        miss = back + _sample(sampling, flow, back)
        step = times(_sample(sampling, task.inverses, back), miss)
        back = (back - step.nan_to_num(0.0, 0.0, 0.0)).clamp(least, most)
    miss = back + _sample(sampling, flow, back)
    task.back.copy_(back.where(_square(miss) <= flows.MOST_MISS**2, torch.nan))


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiply each pixel's matrix, held row by row, and its vector."""
    rows = torch.unflatten(matrices, -1, (vectors.shape[-1], -1))
    return (rows * vectors[..., None, :]).sum(dim=-1)


def _first_guess(task: Solve, size: Sequence[int]) -> Tensor:
    """Reverse the vector that lands on each pixel or, in a gap, the mean of those around."""
    sums = resize_flow(task.blocks.double(), size).to(task.back.dtype)
    means = (sums[..., :-1] / sums[..., -1:]).nan_to_num(0.0, 0.0, 0.0)
    return -task.back.where(task.has_landed != 0, means)


def _sample(sampling: Sampling, values: Tensor, flow: Tensor) -> Tensor:
    size = flow.shape[1:-1]
    return sample(sampling, values.movedim(-1, 1), locate(sampling, flow, size, size)).movedim(
        1, -1
    )


def _slope(flow: Tensor, dim: int) -> Tensor:
    """Differentiate by the smaller one-sided difference, which crosses no motion boundary."""
    edge = torch.full_like(flow.narrow(dim, 0, 1), torch.nan)
    steps = flow.diff(dim=dim, prepend=edge, append=edge)
    lengths = _square(steps).nan_to_num(math.inf)
    before, after = (lengths.narrow(dim, start, flow.shape[dim]) for start in (0, 1))
    backward, forward = (steps.narrow(dim, start, flow.shape[dim]) for start in (0, 1))
    return backward.where(before < after, forward).nan_to_num(0.0)


def _square(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=-1, keepdim=True)
