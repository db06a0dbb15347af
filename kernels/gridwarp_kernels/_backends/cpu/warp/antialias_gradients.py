"""The gradients of the pixels that have footprints. The plain stages give those of the rest."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import torch

from gridwarp_kernels._tasks.sampling import Source
from gridwarp_kernels.rules import MAX_RADIUS, MAX_TAPS, MIN_SHRINK
from ..simd.control import Variable, loop, when
from ..simd.jit import LANES, kernel
from ..simd.memory import Array, Pixels, interleave, load, store
from ..simd.values import Value, clamp, constant, fma, where
from .antialias import AntialiasVariant, BoxWeights, Row, read_boxes
from .arguments import FOLDED, open_stage, read_piece
from .coordinates import pixels_per_unit
from .filters import slope_at, softening_at, weight_at
from .footprints import Footprints, decompose
from .padding import PaddedTaps


@kernel
def scatter_footprints(variant: AntialiasVariant, address: Value, scratch: Value) -> None:
    """Add each pixel, weighted, to those taps of its footprint that lie in the piece's band."""
    (filtering, group, interleaved), piece = variant, read_piece(address)
    args, (x_axis, y_axis), span, buffers = open_stage(
        address, scratch, 2, dtype := filtering.values
    )
    footprints, width = Footprints(buffers), group if interleaved else 0
    top, bottom = (row * y_axis.image_step for row in (piece.first_row, piece.end_row))
    staged, shares = Array.on_stack(dtype, group), Array.on_stack(dtype, MAX_TAPS)

    def lands(rows: PaddedTaps, y: Value) -> Value:
        at = rows.offsets[y * LANES]
        is_ours = (at >= top) & (at < bottom) | (top == bottom)  # A lone row may have no step.
        return is_ours & (rows.beyond[y * LANES] == FOLDED)

    def add_row(plane: Value, row: Value, lane: Value, columns: PaddedTaps, count: Value) -> None:
        firsts = range(0, group, width or 1)
        starts = [row + (plane + c) * args.image_channel for c in firsts]
        values = [load(staged.at(lane * group + c), dtype, width) for c in firsts]
        for x in loop(lane, count * LANES, LANES):
            with when((share := shares.scalar(x)) != 0):
                targets = [start + columns.offsets.scalar(x) for start in starts]
                olds = [load(at, dtype, width) for at in targets]
                for at, old, value in zip(targets, olds, values, strict=True):
                    store(at, fma(share, value, old))

    for i in span.vectors():
        with when((shrinks := footprints.count[0][i] != 0).any()):
            box = BoxWeights(filtering, footprints, i)
            rows = PaddedTaps(footprints.first[1][i], box.height, y_axis, MAX_TAPS)
            reaches = Variable(constant(0, torch.bool, LANES))
            for y in loop(0, box.height):
                reaches.value |= shrinks & lands(rows, y)
            with when(reaches.value.any()):
                columns = PaddedTaps(footprints.first[0][i], box.width, x_axis, MAX_TAPS)
                mass = Variable(constant(0, dtype, LANES))
                for _, factor in box.rows():
                    mass.value = fma(factor, box.row_sum.value, mass.value)
                for plane in loop(0, args.channels, group):
                    grads = (buffers.values[buffers.index_of(i, plane + c)] for c in range(group))
                    staged[0] = interleave([grad / mass.value for grad in grads])
                    for y, factor in box.rows():
                        is_live = shrinks & lands(rows, y)
                        for x in loop(0, box.width * LANES, LANES):
                            is_tap = is_live & (columns.beyond[x] == FOLDED)
                            shares[x] = where(is_tap, factor * box.row[x], 0)
                        for lane in loop(0, LANES):
                            row = span.image + rows.offsets.scalar(y * LANES + lane)
                            add_row(plane, row, lane, columns, box.width)


class SlopeVariant(NamedTuple):
    boxes: AntialiasVariant
    source: Source


@kernel
def footprint_slopes(variant: SlopeVariant, address: Value, scratch: Value) -> None:
    """Write the shares of the field's gradient that `add_up_shares` takes."""
    filtering, channels, _ = variant.boxes
    args, axes, span, buffers = stage = open_stage(address, scratch, 2, dtype := filtering.values)
    footprints, mode, plane_of = (
        Footprints(buffers),
        filtering.mode,
        Pixels(dtype, axes[0].extra_step),
    )
    zero = constant(0, dtype, LANES)

    def add_group(
        i: Value, box: BoxWeights, totals: list[Variable], plane: Value, row: Row, finite: bool
    ) -> None:
        """Add up the derivatives of the weights k(a)·k(b) by a, by b and by S⁻¹'s entries."""
        (xx, xy, yy), (left, top), (first, second) = box.inverse, box.corner, box.softness
        grads = [buffers.values[buffers.index_of(i, plane + c)] for c in range(channels)]
        plain, weighted = ([Variable(zero) for _ in range(6)] for _ in range(2))
        for y in loop(0, box.height):
            dy = top + y.to(dtype)
            for x, values in row(y):
                dx = left + x.to(dtype)
                a, b = fma(xx, dx, xy * dy), fma(xy, dx, yy * dy)
                along, across = weight_at(mode, a, first.amount), weight_at(mode, b, second.amount)
                by_a = slope_at(mode, a, first.amount) * across
                by_b = along * slope_at(mode, b, second.amount)
                by_xx, by_xy, by_yy = by_a * dx, fma(by_a, dy, by_b * dx), by_b * dy
                if mode == "bilinear":
                    by_first, by_second = softening_at(a) * across, along * softening_at(b)
                    by_xx = fma(by_first, first.by_own, by_xx)
                    by_xy = fma(by_first, first.by_mixed, fma(by_second, second.by_mixed, by_xy))
                    by_yy = fma(by_second, second.by_own, by_yy)
                dot = reduce(add, (grad * value for grad, value in zip(grads, values, strict=True)))
                dot = dot if finite else where((along * across != 0) | (dot - dot == 0), dot, 0)
                terms = along * across, by_a, by_b, by_xx, by_xy, by_yy
                for one, other, term in zip(plain, weighted, terms, strict=True):
                    one.value, other.value = one.value + term, fma(term, dot, other.value)
        mass, mean = plain[0].value, weighted[0].value / plain[0].value
        for total, one, other in zip(totals, plain[1:], weighted[1:], strict=True):
            total.value += (other.value - mean * one.value) / mass

    for i in span.vectors():
        with when((shrinks := footprints.count[0][i] != 0).any()):
            box, totals = BoxWeights(filtering, footprints, i), [Variable(zero) for _ in range(5)]
            read_boxes(variant.boxes, stage, i, box, partial(add_group, i, box, totals))
            by_a, by_b, *by_inverse = (total.value for total in totals)
            xx, xy, yy = box.inverse
            own = [0 - fma(xx, by_a, xy * by_b), 0 - fma(xy, by_a, yy * by_b)]
            steps = [[each[i] for each in step] for step in footprints.steps]
            others = []
            for k, step in enumerate(_by_steps(by_inverse, steps, filtering.taps // 2)):
                is_ahead = footprints.is_ahead[k][i] != 0
                ahead = [where(is_ahead, each, 0) for each in step]
                behind = [where(is_ahead, 0, 0 - each) for each in step]
                own = [each - a - b for each, a, b in zip(own, ahead, behind, strict=True)]
                others += ahead + behind
            for k, share in enumerate(own + others):
                at = span.extra + k * args.extra_component + i * axes[0].extra_step
                scale = pixels_per_unit(variant.source, args, axes[k % 2], dtype)
                [before] = plane_of.read(at, span.length - i)
                plane_of.write(at, span.length - i, [where(shrinks, share * scale, before)])


def _by_steps(
    by_inverse: Sequence[Value], steps: Sequence[Sequence[Value]], radius: int
) -> list[list[Value]]:
    """Turn derivatives by S⁻¹ = even·I + uneven·[[skew, shear], [shear, -skew]] into those by J."""
    by_xx, by_xy, by_yy = (each.to(torch.float64) for each in by_inverse)
    mean, skew, shear, spread = decompose(*steps)
    most, one = (MAX_RADIUS / radius) ** 2, constant(1, torch.float64)
    roots, slopes = [], []
    for value in (mean + spread, mean - spread):
        roots.append(root := where(value > MIN_SHRINK**2, one / clamp(value, 1, most).sqrt(), 1))
        slopes.append(
            where((value > MIN_SHRINK**2) & (value <= most), root * root * root * -0.5, 0)
        )
    half = one / (2 * spread)
    uneven, by_even = (roots[0] - roots[1]) * half, (by_xx + by_yy) * 0.5
    by_uneven = ((by_xx - by_yy) * skew + by_xy * shear) * half
    by_major, by_minor = (by_even + by_uneven) * slopes[0], (by_even - by_uneven) * slopes[1]
    per_spread = (by_major - by_minor - 2 * by_uneven * uneven) * 2 * half
    by_skew, by_shear = (
        (by_xx - by_yy) * uneven + per_spread * skew,
        by_xy * uneven + per_spread * shear,
    )
    by_mean = by_major + by_minor + per_spread * 1e-12 * (mean + 1)
    return [
        [
            each.to(by_inverse[0].dtype)
            for each in (
                u * (by_mean + by_skew) + v * by_shear,
                v * (by_mean - by_skew) + u * by_shear,
            )
        ]
        for u, v in steps
    ]
