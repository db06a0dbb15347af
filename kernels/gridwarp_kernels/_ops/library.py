"""The gather family as `torch.library` ops, each with its fake and its batch rule.

They know nothing of autograd: `register_autograd` fails under `torch.func.grad` and makes `jvp`
return zeros, so derivatives come from the `autograd.Function`s in `gather`.
"""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._backends.reference.antialias import accumulate_gradients
from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._ops.arguments import batch_rule, new_image, unpack
from gridwarp_kernels._options import Backend
from gridwarp_kernels._sampling import Gather, Sampling, Scatter, Slope


@torch.library.custom_op("gridwarp::gather", mutates_args=())
def gather(
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    out, mask = _gather_results(image, field, size, sampling, dtype, interleaved, masked, backend)
    task = Gather(image, field, out, mask if masked else None)
    _backends.gather(cast(Backend, backend), unpack(Sampling, sampling), [task])
    return out, mask


def _gather_results(image: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    _, size, _, dtype, interleaved, masked, _ = arguments
    mask = image.new_empty((image.shape[0], *(size if masked else [0])), dtype=torch.bool)
    return new_image(image, size, dtype, interleaved), mask


@torch.library.custom_op("gridwarp::scatter", mutates_args=())
def scatter(
    values: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    sums = new_image(values, size, sum_dtype(values.dtype, dtype), interleaved).zero_()
    task = Scatter(values, field, sums)
    _backends.scatter(cast(Backend, backend), unpack(Sampling, sampling), [task])
    return sums.to(dtype)


def _scatter_result(values: Tensor, *arguments: Any) -> Tensor:
    _, size, _, dtype, interleaved, _ = arguments
    return new_image(values, size, dtype, interleaved)


@torch.library.custom_op("gridwarp::slope", mutates_args=())
def slope(image: Tensor, field: Tensor, grad: Tensor, sampling: str, backend: str) -> Tensor:
    task = Slope(image, field, grad, field.new_empty(field.shape))
    _backends.slope(cast(Backend, backend), unpack(Sampling, sampling), task)
    return task.out


@torch.library.custom_op("gridwarp::antialias_backward", mutates_args=())
def antialias_backward(
    image: Tensor, field: Tensor, grad: Tensor, sampling: str
) -> tuple[Tensor, Tensor]:
    """Autograd over the reference. It is an op since its loops depend on the field's values."""
    # Autograd is switched off inside an op, and leaving inference mode switches it back on.
    with torch.inference_mode(False):
        # In fp64, torch accumulates in a fixed order on every device.
        leaves = [t.detach().to(torch.float64, copy=True).requires_grad_() for t in (image, field)]
        accumulate_gradients(
            unpack(Sampling, sampling), leaves[0], leaves[1], grad.double().clone()
        )
    for_image, for_field = _antialias_results(image, field)
    return for_image.copy_(leaves[0].grad), for_field.copy_(leaves[1].grad)


def _antialias_results(image: Tensor, field: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return image.new_empty(image.shape), field.new_empty(field.shape)


gather.register_fake(_gather_results)
scatter.register_fake(_scatter_result)
slope.register_fake(lambda image, field, *_: field.new_empty(field.shape))
antialias_backward.register_fake(_antialias_results)
for _op in (gather, scatter, slope, antialias_backward):
    _op.register_vmap(batch_rule(_op))
