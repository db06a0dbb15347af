"""Chooses each task's stages, describes its tensors to them, and cuts it into pieces."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain

import torch
from torch import Tensor

from gridwarp_kernels._backends.cpu import threads
from gridwarp_kernels._backends.cpu.gather.interior import Packing, interior
from gridwarp_kernels._backends.cpu.gather.job import (
    FILL,
    FOLDED,
    MAX_SPAN,
    ZERO,
    Axis,
    Buffers,
    Job,
)
from gridwarp_kernels._backends.cpu.gather.locate import Locating, locate
from gridwarp_kernels._backends.cpu.gather.rim import rim
from gridwarp_kernels._backends.cpu.gather.sweep import sweep
from gridwarp_kernels._backends.cpu.gather.taps import Filtering
from gridwarp_kernels._backends.cpu.gather.write import Writing, write
from gridwarp_kernels._backends.cpu.simd.jit import LANES, Compiled
from gridwarp_kernels._backends.cpu.simd.memory import byte_strides, pack_job
from gridwarp_kernels._backends.cpu.simd.runs import bits_of
from gridwarp_kernels._dtypes import convert, sum_dtype
from gridwarp_kernels._options import Padding
from gridwarp_kernels._sampling import TAPS, Gather, Sampling

# Spans shorten so that they hold about this many values, however many channels there are.
_SPAN_VALUES = 2**12
_MAX_PACKED_CHANNELS = 4


def gather(sampling: Sampling, tasks: Sequence[Gather]) -> None:
    pieces: list[threads.Piece] = []
    total = 0
    for task in tasks:
        count, channels, *rows, width = task.out.shape
        axes = _axes(sampling, task)
        job, fill = _job(sampling, task)
        words = pack_job(*job, *chain(*axes))
        piece = partial(_run, sweep(len(axes)), words, Buffers.size(job.span, channels), fill)
        spans = count * math.prod(rows) * -(-width // job.span)
        cost = task.out.numel() * max(2, TAPS[sampling.mode]) ** len(axes)
        pieces += [partial(piece, part) for part in threads.cut(spans, threads.shares(cost))]
        total += cost
    threads.run(pieces, total)


def _run(code: Compiled, job: bytes, scratch: int, fill: Tensor, spans: range) -> None:
    """`fill` is here to outlive the call: the job holds only its address."""
    code.run(pack_job(spans.start, spans.stop) + job, threads.scratch(scratch))


def _job(sampling: Sampling, task: Gather) -> tuple[Job[int], Tensor]:
    image, field, out, mask = task
    channels, axes = image.shape[1], image.ndim - 2
    sums, nearest = sum_dtype(image.dtype, out.dtype), sampling.mode == "nearest"
    copies = nearest and image.dtype == out.dtype
    source, values, result = [bits_of(out.dtype)] * 3 if copies else (image.dtype, sums, out.dtype)
    filtering = Filtering(sampling.mode, axes, source, values)
    packing = _packing(filtering, image)
    coordinates = sampling.coordinate_dtype(field.dtype, sums)
    locating = Locating(sampling.source, axes, field.dtype, coordinates, None if nearest else sums)
    # As bytes, since a cache would take -0.0 for 0.0 and never find a NaN.
    numbers = struct.pack(f"{len(sampling.fill)}d", *sampling.fill)
    fill = _fill(numbers, channels, image.dtype if copies else sums)
    image_steps, field_steps, out_steps = map(byte_strides, (image, field, out))
    job = Job(
        locate=locate(locating).address,
        interior=interior(packing).address if packing else 0,
        rim=rim(filtering).address,
        write=write(Writing(values, result, _channels_together(out) or 1)).address,
        span=min(MAX_SPAN, LANES * max(1, _SPAN_VALUES // (LANES * channels))),
        channels=channels,
        fill=fill.data_ptr(),
        image=image.data_ptr(),
        field=field.data_ptr(),
        out=out.data_ptr(),
        mask=0 if mask is None else mask.data_ptr(),
        image_batch=image_steps[0],
        field_batch=field_steps[0],
        out_batch=out_steps[0],
        mask_batch=0 if mask is None else mask.stride(0),
        image_channel=image_steps[1],
        out_channel=out_steps[1],
        field_component=field_steps[-1],
        matrix_row=field_steps[-2],
        align_corners=int(sampling.align_corners),
    )
    return job, fill


def _axes(sampling: Sampling, task: Gather) -> list[Axis[int]]:
    image, field, out, mask = task
    count = image.ndim - 2
    still = [0] * count
    columns = zip(
        image.shape[:1:-1],
        out.shape[:1:-1],
        byte_strides(image)[:1:-1],
        still if sampling.source == "matrix" else byte_strides(field)[-2:0:-1],
        byte_strides(out)[:1:-1],
        still if mask is None else mask.stride()[:0:-1],
        struct.unpack(f"{count}q", struct.pack(f"{count}d", *sampling.scale)),
        strict=True,
    )
    return [
        Axis._make(column + _edge(padding, column[0]))
        for column, padding in zip(columns, sampling.padding, strict=True)
    ]


def _edge(padding: Padding, size: int) -> tuple[int, int, int]:
    """A padding as the `period`, `mirror` and `beyond` of an `Axis`."""
    match padding:
        case "wrap":
            return size, 2 * size + 1, FOLDED
        case "symmetric":
            return 2 * size, 2 * size - 1, FOLDED
        case "reflection":
            return 2 * size - 2, 2 * size - 2, FOLDED
    return 0, 0, {"border": FOLDED, "zeros": ZERO, "constant": FILL}[padding]


def _packing(filtering: Filtering, image: Tensor) -> Packing | None:
    """How `interior` can read the image, if it can."""
    together = _channels_together(image)
    if not together:
        return None
    sizes, steps = image.shape[:1:-1], byte_strides(image)[:1:-1]
    extent = sum(size * step for size, step in zip(sizes, steps, strict=True))
    packing = Packing(filtering, together, torch.uint32 if extent < 2**32 else torch.int64)
    fits = all(size >= reach for size, reach in zip(sizes, packing.reach, strict=True))
    return packing if fits else None


def _channels_together(image: Tensor) -> int | None:
    """How many channels each pixel of a row holds, if the row has no gaps."""
    channels, step = image.shape[1], image.stride(-1)
    if step == 1 or (step == channels <= _MAX_PACKED_CHANNELS and image.stride(1) == 1):
        return step
    return None


@lru_cache(maxsize=64)
def _fill(numbers: bytes, channels: int, dtype: torch.dtype) -> Tensor:
    fill = torch.frombuffer(bytearray(numbers), dtype=torch.float64)
    return convert(fill, dtype).expand(channels).contiguous()
