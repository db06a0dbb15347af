"""The stage that samples an image with holes, in place of the two in `gather`."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from operator import add, and_
from typing import NamedTuple

import torch

from gridwarp_kernels._tasks.sampling import LEAST_DATA
from ..simd.control import if_else, when
from ..simd.jit import kernel
from ..simd.memory import Array, Pixels, prefetch
from ..simd.numerics import convert
from ..simd.runs import lane_addresses, read_runs
from ..simd.values import Operand, Value, constant, maximum, where
from .arguments import FOLDED, PREFETCH_ROWS, UNKNOWN, ZERO, open_stage
from .filters import AxisWeights, Filter
from .gather import InteriorVariant
from .padding import PaddedTaps, is_any_outside, read_padded


class HolesVariant(NamedTuple):
    interior: InteriorVariant
    channels: int
    """All of the image's."""


@kernel
def sample_around_holes(variant: HolesVariant, address: Value, scratch: Value) -> None:
    """Filter the taps that hold data, and divide by their weight. Clear the mask in a hole."""
    (filtering, group, offset_dtype), channels = variant
    args, axes, span, buffers = open_stage(address, scratch, filtering.axes, filtering.values)
    *fills, marker, nodata = map(Array(args.fill, filtering.values).scalar, range(channels + 2))
    planes = [span.image + c * args.image_channel for c in range(channels)]
    mask, count = Pixels(torch.uint8, axes[0].extra_step), filtering.taps

    def with_share(values: Sequence[Value], is_zero: Operand = False) -> list[Value]:
        """Zero a hole's values, and add a last one that is 0 in a hole and else 1."""
        marks = ((each == marker) | (each != each) & (marker != marker) for each in values)
        is_hole, one = reduce(and_, marks) | is_zero, constant(1, filtering.values)
        return [where(is_hole, 0, each) for each in (*values, one)]

    def inside(
        filter_: Filter, axis: int, lanes: Sequence[Value], k: Operand = 0
    ) -> Sequence[Value]:
        if axis + 1 < len(axes):
            lanes = [lane + axes[axis + 1].image_step * k for lane in lanes]
        if axis:
            return filter_.blend(
                axis, channels + 1, partial(inside, filter_, axis - 1, lanes), False
            )
        starts = ([plane + lane for lane in lanes] for plane in planes[::group])
        runs = [read_runs(each, filtering.image, count * group) for each in starts]

        def tap(k: Operand) -> Sequence[Value]:
            assert isinstance(k, int)
            values = (run[k * group + c] for run in runs for c in range(group))
            return with_share([convert(value, filtering.values) for value in values])

        return filter_.blend(0, channels + 1, tap, unroll=True)

    def anywhere(
        filter_: Filter, taps: Sequence[PaddedTaps], offsets: Value, beyond: Value
    ) -> Sequence[Value]:
        if not taps:
            pairs = zip(planes, fills, strict=True)
            values = [read_padded(at, offsets, filtering.image, beyond, [f])[0] for at, f in pairs]
            return with_share(values, beyond == ZERO)
        *inner, outer = taps

        def tap(k: Operand) -> Sequence[Value]:
            return anywhere(filter_, inner, offsets + outer[k][0], maximum(beyond, outer[k][1]))

        return filter_.blend(len(inner), channels + 1, tap, unroll=False)

    def finish(i: Value, filtered: Sequence[Value]) -> None:
        *sums, share = filtered
        is_enough = share >= LEAST_DATA
        for c, total in enumerate(sums):
            buffers.values[buffers.index_of(i, c)] = where(is_enough, total / share, nodata)
        with when((args.masked != 0) & (~is_enough).any()):
            [valid] = mask.read(at := span.extra + i * mask.step, span.length - i)
            mask.write(at, span.length - i, [where(is_enough, valid, 0)])

    for i in span.vectors():
        weights = AxisWeights.of_axes(filtering, buffers, filtering.fractions(buffers, i))
        filter_, wholes = Filter(filtering, weights, finite=False), buffers.whole[: len(axes)]
        firsts = [whole[i] - filtering.before for whole in wholes]
        columns = list(zip(firsts, axes, strict=True))
        is_outside = is_any_outside(firsts, variant.interior.reach, axes)
        with if_else((args.wide_loads != 0) & ~is_outside) as (wide, narrow):
            with wide:
                terms = (
                    first.to(offset_dtype) * a.image_step.to(offset_dtype) for first, a in columns
                )
                lanes = lane_addresses(constant(0), reduce(add, terms))
                for plane, lane in product(planes[::group], (lanes[0], lanes[-1])):
                    prefetch(plane + lane + (count - 1 + PREFETCH_ROWS) * axes[1].image_step)
                finish(i, inside(filter_, len(axes) - 1, lanes))
            with narrow:
                taps = [PaddedTaps(first, count, a, count, offset_dtype) for first, a in columns]
                start, unknown = constant(0, offset_dtype), wholes[0][i] == UNKNOWN
                filtered = anywhere(filter_, taps, start, constant(FOLDED, torch.int32))
                finish(i, list(map(partial(where, unknown), with_share(fills), filtered)))
