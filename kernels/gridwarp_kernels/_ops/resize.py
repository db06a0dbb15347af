"""The derivatives of resize."""

from typing import Any

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._caches import plan_cache
from gridwarp_kernels._ops import direct, library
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


class DirectResize:
    """A direct call with its derivatives. It takes an image."""

    def __init__(self, forward: direct.Direct, plan: ResizePlan, interleaved: bool) -> None:
        image, _, resampling, _ = plan
        adjoint = resampling._replace(adjoint=not resampling.adjoint)
        self.forward = forward
        self.adjoint = tuple(image.shape[2:]), adjoint, image.dtype, interleaved

    def __call__(self, image: Tensor) -> Any:
        if image.requires_grad and torch.is_grad_enabled():
            return _DirectFunction.apply(image, self)
        return self.forward(image)


class _DirectFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, call: DirectResize) -> Any:
        ctx.adjoint = call.adjoint
        return call.forward(image)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        size, adjoint, dtype, interleaved = ctx.adjoint
        return _run(grad, size, adjoint, dtype, interleaved, "cpu"), None


def run(plan: ResizePlan, backend: Backend) -> Tensor:
    return _run(*plan, is_interleaved(plan.image), backend)


def make_direct(plan: ResizePlan, interleaved: bool) -> DirectResize | None:
    forward = direct.resize(plan, interleaved)
    return forward and DirectResize(forward, plan, interleaved)


def _run(
    image: Tensor,
    size: tuple[int, ...],
    resampling: Resampling,
    dtype: torch.dtype,
    interleaved: bool,
    backend: Backend,
) -> Tensor:
    if backend in ("auto", "cpu") and (layouts := direct.layouts(image)):
        options = tuple(size), resampling, dtype, interleaved, torch.get_num_threads()
        if call := _planned(layouts[0], *options):
            result: Tensor = call(image)
            return result
    backend = _backends.choose(backend, image.device)
    return _apply(image, torch.Size(size), pack(resampling), dtype, interleaved, backend)


@plan_cache(64)
def _planned(
    image: direct.Layout,
    size: tuple[int, ...],
    resampling: Resampling,
    dtype: torch.dtype,
    interleaved: bool,
    threads: int,
) -> DirectResize | None:
    return make_direct(ResizePlan(direct.stand_in(image), size, resampling, dtype), interleaved)
