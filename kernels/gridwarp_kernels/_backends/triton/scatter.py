"""Scatter: `out[tap] += weight · values[p]`, by atomic additions."""

from collections.abc import Iterable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gridwarp_kernels._tasks.sampling import Sampling, Scatter
from gridwarp_kernels.rules import MAX_TAPS
from . import tiles
from .antialias_gradients import scatter_footprints
from .coordinates import locate, read_vector, to_position
from .launch import (
    SHAPES,
    field_view,
    group_by,
    group_by_variant,
    kernel,
    launch,
    position_arguments,
    shape_for,
)
from .numerics import LEAST_EXPONENT, accumulate, add
from .taps import find_taps, slab_offsets, slab_weights, slabs
from .tiles import Operands, Tile, View


@kernel
def _scatter_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    values_ptr: tl.tensor,
    field_ptr: tl.tensor,
    out_ptr: tl.tensor,
    exponent_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    bits: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
    STAGE: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Add one tile's values to their taps.

    STAGE is "add", or for a deterministic scatter "find_exponents" and then "add_integers".
    """
    top = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    values = tiles.open_view(top, 0, values_ptr, INDEX)
    field = tiles.open_view(top, 1, field_ptr, INDEX)
    out = tiles.open_view(top, 2, out_ptr, INDEX)
    exponents = tiles.open_view(top, 3, exponent_ptr, INDEX)  # Laid out like `out`.

    scatter_tile(
        top,
        values,
        field,
        out,
        exponents,
        scale_ptr,
        paddings,
        bits,
        SOURCE,
        TAPS,
        SUMS,
        STAGE,
        GROUP,
        MULTIGROUP,
        ROUNDS,
    )


@triton.jit
def scatter_tile(
    top: Tile,
    values: View,
    field: View,
    out: View,
    exponents: View,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    bits: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
    STAGE: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    for channel in range(0, top.channels if MULTIGROUP else GROUP, GROUP):
        planes = tiles.channel_planes(out, channel, GROUP)
        if STAGE == "add" and TAPS == 2 and ROUNDS > 1:
            _add_merged(
                planes, channel, top, values, field, out, scale_ptr, paddings, SOURCE, SUMS, ROUNDS
            )
        else:
            exponent_planes = tiles.channel_planes(exponents, channel, GROUP)
            for row in range(ROUNDS):
                tile = tiles.at_round(top, row)
                channels = tiles.load_channels(values, tile, channel, GROUP, SUMS)
                taps = find_taps(
                    locate(field, tile, out.sizes, scale_ptr, SOURCE), out, paddings, TAPS, SUMS
                )
                for slab in range(slabs(TAPS, len(top.pixel))):
                    offsets, weights = (
                        slab_offsets(taps.offsets, slab),
                        slab_weights(taps.weights, slab),
                    )
                    for c in tl.static_range(GROUP):
                        for k in tl.static_range(len(offsets)):
                            at, share, lands = offsets[k], weights[k] * channels[c], weights[k] != 0
                            accumulate(
                                planes[c] + at, exponent_planes[c] + at, share, lands, bits, STAGE
                            )


@triton.jit
def _add_merged(
    planes: tl.tuple,
    channel: tl.tensor,
    top: Tile,
    values: View,
    field: View,
    out: View,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    SUMS: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Do a bilinear scatter with about half the atomics, which are what sets its speed.

    Where the field is smooth, a pixel's lower taps are the upper taps of the pixel below it. So
    each thread holds its lower shares for a round, and adds them to the next upper ones if it can.
    """
    GROUP: tl.constexpr = len(planes)
    PAIRS: tl.constexpr = 2 ** (len(top.pixel) - 1)
    held_at = (tl.zeros(top.active.shape, out.strides[0].dtype),) * PAIRS
    held = (tl.zeros(top.active.shape, SUMS),) * (PAIRS * GROUP)
    vector = read_vector(field, top, scale_ptr, SOURCE)
    for row in range(ROUNDS):
        tile = tiles.at_round(top, row)
        channels = tiles.load_channels(values, tile, channel, GROUP, SUMS)
        taps = find_taps(
            to_position(vector, tile, out.sizes, scale_ptr, SOURCE), out, paddings, 2, SUMS
        )
        vector = read_vector(field, tiles.next_round(top, row, ROUNDS), scale_ptr, SOURCE)
        offsets, weights = slab_offsets(taps.offsets, 0), slab_weights(taps.weights, 0)
        lower_at, lower = (), ()
        for pair in tl.static_range(PAIRS):
            # Taps are numbered x + 2y + 4z.
            upper_at, upper_weight = offsets[pair + (pair & 2)], weights[pair + (pair & 2)]
            lower_weight = weights[pair + (pair & 2) + 2]
            lower_at += (offsets[pair + (pair & 2) + 2],)
            meets = upper_at == held_at[pair]
            for c in tl.static_range(GROUP):
                waiting = held[pair * GROUP + c]
                add(planes[c] + held_at[pair], tl.where(meets, 0.0, waiting))
                upper = tl.where(upper_weight != 0, upper_weight * channels[c], 0.0)
                add(planes[c] + upper_at, upper + tl.where(meets, waiting, 0.0))
                lower += (tl.where(lower_weight != 0, lower_weight * channels[c], 0.0),)
        held_at, held = lower_at, lower
    for pair in tl.static_range(PAIRS):
        for c in tl.static_range(GROUP):
            add(planes[c] + held_at[pair], held[pair * GROUP + c])


def scatter(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    for task in tasks:
        task.out.zero_()
    if sampling.antialias:
        tasks = [task._replace(values=task.values.to(task.out.dtype, copy=True)) for task in tasks]
        _add_to_out(sampling, tasks)
    _add_to_out(sampling._replace(antialias=False), tasks)


def _add_to_out(sampling: Sampling, tasks: Sequence[Scatter]) -> None:
    if not sampling.deterministic:
        for group in group_by(tasks, lambda task: task.out.dtype):
            _run(sampling, "add", group, [(task.out, None) for task in group])
        return
    for group in group_by(tasks, lambda task: (task.out.dtype, _bits(sampling, task))):
        exponents = [torch.full_like(t.out, LEAST_EXPONENT, dtype=torch.int32) for t in group]
        counts = [torch.zeros_like(task.out, dtype=torch.int64) for task in group]
        outs = [task.out for task in group]
        _run(sampling, "find_exponents", group, zip(outs, exponents, strict=True))
        _run(sampling, "add_integers", group, zip(counts, exponents, strict=True))
        for task, count, exponent in zip(group, counts, exponents, strict=True):
            unit = ((exponent - _bits(sampling, task)).long() << 52).view(torch.float64)
            task.out.add_(count * unit)


def _bits(sampling: Sampling, task: Scatter) -> int:
    """Count the bits to keep below a pixel's largest share, so that no sum overflows int64."""
    return 61 - int(task.values.shape[2:].numel() * _taps(sampling)).bit_length()


def _taps(sampling: Sampling) -> int:
    return MAX_TAPS**2 if sampling.antialias else sampling.taps


def _run(
    sampling: Sampling,
    stage: str,
    tasks: Sequence[Scatter],
    targets: Iterable[tuple[Tensor, Tensor | None]],
) -> None:
    sums = tasks[0].out.dtype
    for group in group_by_variant(
        Operands((values, field_view(sampling, field), *target), values.shape[1])
        for (values, field, _), target in zip(tasks, targets, strict=True)
    ):
        shape = shape_for("scatter", sampling, group[0].channels)
        launch(
            scatter_footprints if sampling.antialias else _scatter_kernel,
            group,
            SHAPES["antialias"] if sampling.antialias else shape,
            _taps(sampling),
            **position_arguments(
                sampling, group[0].tensors[1], torch.float64 if sampling.antialias else sums
            ),
            bits=_bits(sampling, tasks[0]),
            SUMS=tl.float64 if sums == torch.float64 else tl.float32,
            STAGE=stage,
        )
