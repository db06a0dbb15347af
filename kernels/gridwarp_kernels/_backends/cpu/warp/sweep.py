"""The outer loop, which takes each span through the stages."""

import torch

from gridwarp_kernels._backends.cpu.simd.control import Variable, loop, unravel, when
from gridwarp_kernels._backends.cpu.simd.jit import call, kernel
from gridwarp_kernels._backends.cpu.simd.memory import Array
from gridwarp_kernels._backends.cpu.simd.values import Value, constant, minimum
from gridwarp_kernels._backends.cpu.warp.job import (
    MAX_AXES,
    Piece,
    Span,
    read_job,
    read_piece,
    read_stages,
)


@kernel
def sweep(axis_count: int, address: Value, scratch: Value) -> None:
    piece, (job, axes) = read_piece(address), read_job(address, axis_count)
    stages, width = read_stages(address, axis_count), axes[0].out_size
    spans_per_row = (width + job.span - 1) // job.span
    for index in loop(piece.first_span, piece.end_span):
        reach = piece.reaches + 8 * index
        with when(_matters(piece, reach, axes[-1].size)):
            *origin, n = unravel(index, [spans_per_row, *(axis.out_size for axis in axes[1:])])
            origin[0] *= job.span
            image = piece.image + n * job.image_batch
            field = piece.field + n * job.field_batch
            out = piece.out + n * job.out_batch
            extra = piece.extra + n * job.extra_batch
            for position, axis in zip(origin, axes, strict=True):
                field += position * axis.field_step
                out += position * axis.out_step
                extra += position * axis.extra_step
            length = minimum(width - origin[0], job.span)
            origin += [constant(0)] * (MAX_AXES - axis_count)
            Span(length, image, field, out, extra, reach, *origin).write(scratch)
            for k in loop(0, job.stages):
                call(stages.scalar(k), address, scratch)


def _matters(piece: Piece[Value], reach: Value, rows: Value) -> Value:
    """A piece that has only a band of the image skips the spans that do not reach it."""
    matters = Variable(piece.end_row - piece.first_row == rows)
    with when(~matters.value):
        first, last = (Array(reach, torch.int32).scalar(k).to(torch.int64) for k in (0, 1))
        matters.value = (first < piece.end_row) & (last >= piece.first_row)
    return matters.value
