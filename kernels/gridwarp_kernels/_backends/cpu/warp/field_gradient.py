"""The last stage of the field's gradient: Σ over channels of grad · ∂result/∂position."""

from typing import NamedTuple

import torch

from gridwarp_kernels._tasks.sampling import FAR, Source
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import Pixels
from ..simd.numerics import convert
from ..simd.values import Value, constant, fma, where
from .arguments import FOLDED, UNKNOWN, Axis, open_stage
from .coordinates import pixels_per_unit
from .padding import fold, wraps


class ChainRuleVariant(NamedTuple):
    source: Source
    axes: int
    values: torch.dtype
    gradient: torch.dtype
    kinks: bool
    """Whether the filter is bilinear, which some paddings give a kink at the edge pixels."""


@kernel
def chain_rule(variant: ChainRuleVariant, address: Value, scratch: Value) -> None:
    args, axes, span, buffers = open_stage(address, scratch, variant.axes, variant.values)
    step = axes[0].extra_step
    gradient = Pixels(variant.gradient, step, variant.axes, args.extra_component)

    for i in span.vectors():
        totals = [Variable(constant(0, variant.values, LANES)) for _ in axes]
        for c in loop(0, args.channels):
            index = buffers.index_of(i, c)
            for total, derivatives in zip(totals, buffers.derivatives, strict=False):
                total.value = fma(buffers.values[index], derivatives[index], total.value)

        components = []
        for k, (total, axis, own) in enumerate(zip(totals, axes, span.pixels(i), strict=False)):
            whole, on_pixel = buffers.whole[k][i], buffers.fraction[k][i] == 0
            flat = Variable(buffers.whole[0][i] == UNKNOWN)
            with when(on_pixel.any()):
                moved = whole - own if variant.source == "flow" else whole
                stuck = (moved == FAR) | (moved == -FAR)
                flat.value |= on_pixel & (stuck | _is_kink(whole, axis) if variant.kinks else stuck)
            scale = pixels_per_unit(variant.source, args, axis, variant.values)
            components.append(convert(where(flat.value, 0, total.value * scale), variant.gradient))
        gradient.prefetch(span.extra + (i + args.span) * step)
        gradient.write(span.extra + i * step, span.length - i, components)


def _is_kink(whole: Value, axis: Axis[Value]) -> Value:
    """Find the edge pixels where clamping or mirroring turns. torch takes their derivative as 0."""
    index = fold(whole, axis)
    on_edge = (index == 0) | (index == (axis.size - 1).to(torch.int32))
    return on_edge & (axis.beyond == FOLDED) & ~wraps(axis)
