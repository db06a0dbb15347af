"""The derivatives of resize."""

from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._ops import library
from gridwarp_kernels._ops.library import is_interleaved, pack, unpack
from gridwarp_kernels._ops.registration import differentiable
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import ResizePlan
from gridwarp_kernels._resampling import Resampling


class _ResizeFunction(torch.autograd.Function):
    """Resizing is linear, so every derivative is this op again."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        image, *ctx.options = inputs
        ctx.size, ctx.dtype = image.shape[2:], image.dtype

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, packed, _, interleaved, backend = ctx.options
        resampling = unpack(Resampling, packed)
        adjoint = pack(resampling._replace(adjoint=not resampling.adjoint))
        return _apply(grad, ctx.size, adjoint, ctx.dtype, interleaved, backend), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _apply(tangent, *ctx.options)


_apply = differentiable(library.resize, _ResizeFunction)


def run(plan: ResizePlan, backend: Backend) -> Tensor:
    image, size, resampling, dtype = plan
    backend = _backends.choose(backend, image.device)
    return _apply(image, torch.Size(size), pack(resampling), dtype, is_interleaved(image), backend)
