"""Chooses each op's stages and describes its tensors to them, once for each layout."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain as joined
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._backends.cpu.layout import MAX_TOGETHER, Layout
from gridwarp_kernels._backends.cpu.simd.jit import LANES, Compiled
from gridwarp_kernels._backends.cpu.simd.memory import pack_job
from gridwarp_kernels._backends.cpu.simd.runs import bits_of
from gridwarp_kernels._backends.cpu.warp.chain import Chaining, chain
from gridwarp_kernels._backends.cpu.warp.deposit import Depositing, deposit, survey
from gridwarp_kernels._backends.cpu.warp.interior import Packing, interior
from gridwarp_kernels._backends.cpu.warp.job import MAX_SPAN, Axis, Buffers, Job
from gridwarp_kernels._backends.cpu.warp.locate import Locating, locate
from gridwarp_kernels._backends.cpu.warp.measure import (
    MAX_MEASURED_SPAN,
    Footprints,
    Measuring,
    measure,
)
from gridwarp_kernels._backends.cpu.warp.padding import describe
from gridwarp_kernels._backends.cpu.warp.refilter import Refiltering, refilter
from gridwarp_kernels._backends.cpu.warp.rim import rim
from gridwarp_kernels._backends.cpu.warp.sweep import sweep
from gridwarp_kernels._backends.cpu.warp.taps import Filtering
from gridwarp_kernels._backends.cpu.warp.transfer import Transfer, read, write
from gridwarp_kernels._dtypes import convert, sum_dtype
from gridwarp_kernels._sampling import TAPS, Sampling

# Spans shorten so that they hold about this many values, however many channels there are.
_SPAN_VALUES = 2**12

_remembered = lru_cache(maxsize=256)


class Setting(NamedTuple):
    sampling: Sampling
    fill: bytes
    """As fp64s, since a cache would take -0.0 for 0.0 and never find a NaN."""
    image: Layout
    field: Layout
    out: Layout
    extra: Layout | None = None

    @property
    def axes(self) -> int:
        return len(self.image.shape) - 2

    @property
    def channels(self) -> int:
        return self.image.shape[1]


class Program(NamedTuple):
    code: Compiled
    job: bytes
    scratch: int
    spans: int
    """In each image of the batch."""
    cost: int
    fill: Tensor
    """Here to stay alive: the job holds only its address."""


@_remembered
def gathering(setting: Setting) -> Program:
    image, out, mode = setting.image, setting.out, setting.sampling.mode
    sums, copies = sum_dtype(image.dtype, out.dtype), mode == "nearest" and image.dtype == out.dtype
    source, values, result = [bits_of(out.dtype)] * 3 if copies else (image.dtype, sums, out.dtype)
    filters = _filters(Filtering(mode, setting.axes, source, values), image)
    stages = [_locate(setting, sums), *filters, write(Transfer(values, result, out.together or 1))]
    fill, masked = image.dtype if copies else sums, setting.extra is not None
    return _program(setting, stages, fill, packed=len(filters) > 1, masked=masked)


@_remembered
def sloping(setting: Setting) -> Program:
    sampling, _, image, field, grad, gradient = setting
    assert gradient is not None
    sums, axes = sum_dtype(image.dtype, grad.dtype, field.dtype), setting.axes
    filters = _filters(Filtering(sampling.mode, axes, image.dtype, sums, slopes=True), image)
    chaining = Chaining(sampling.source, axes, sums, gradient.dtype, sampling.mode == "bilinear")
    stages = [_locate(setting, sums), *filters, read(_transfer(grad, sums)), chain(chaining)]
    return _program(setting, stages, sums, packed=len(filters) > 1, slopes=axes)


@_remembered
def surveying(setting: Setting) -> Program:
    sums = setting.image.dtype
    filtering = Filtering(setting.sampling.mode, setting.axes, sums, sums)
    return _program(setting, [_locate(setting, sums), survey(filtering)], sums)


@_remembered
def scattering(setting: Setting) -> Program:
    sums, channels = setting.image.dtype, _group(setting.channels)
    filtering = Filtering(setting.sampling.mode, setting.axes, sums, sums)
    depositing = Depositing(filtering, channels, channels > 1 and setting.image.strides[1] == 1)
    stages = [_locate(setting, sums), read(_transfer(setting.out, sums)), deposit(depositing)]
    return _program(setting, stages, sums)


@_remembered
def antialiasing(setting: Setting) -> Program:
    sampling, _, image, field, out, mask = setting
    sums = sum_dtype(image.dtype, out.dtype)
    filtering = Filtering(sampling.mode, 2, image.dtype, sums)
    filters = _filters(filtering, image)
    stages = [
        _locate(setting, sums),
        measure(Measuring(filtering.taps // 2, sums, sampling.source == "matrix")),
        *filters,
        refilter(Refiltering(filtering, _group(setting.channels), (image.together or 1) > 1)),
        write(_transfer(out, sums)),
    ]
    program = _program(
        setting,
        stages,
        sums,
        packed=len(filters) > 1,
        masked=mask is not None,
        longest=MAX_MEASURED_SPAN,
        locator=locate(
            Locating(sampling.source, 2, field.dtype, torch.float64, torch.float64, masks=False)
        ),
    )
    # How much shrinks is not known yet, but footprints tend to cover the image between them.
    cost = 2 * program.cost + math.prod(image.shape) * filtering.taps**2
    return program._replace(scratch=program.scratch + Footprints.BYTES, cost=cost)


def _locate(setting: Setting, sums: torch.dtype) -> Compiled:
    sampling, field = setting.sampling, setting.field.dtype
    coordinates = sampling.coordinate_dtype(field, sums)
    fractions = None if sampling.mode == "nearest" else sums
    return locate(Locating(sampling.source, setting.axes, field, coordinates, fractions))


def _filters(filtering: Filtering, image: Layout) -> list[Compiled]:
    """`interior`, if it can read the image, and `rim`."""
    if image.together:
        sizes, steps = image.shape[:1:-1], image.steps[:1:-1]
        extent = sum(size * step for size, step in zip(sizes, steps, strict=True))
        packing = Packing(
            filtering, image.together, torch.uint32 if extent < 2**32 else torch.int64
        )
        if all(size >= reach for size, reach in zip(sizes, packing.reach, strict=True)):
            return [interior(packing), rim(filtering)]
    return [rim(filtering)]


def _transfer(out: Layout, values: torch.dtype) -> Transfer:
    return Transfer(values, out.dtype, out.together or 1)


def _group(channels: int) -> int:
    """How many channels to keep in registers at a time."""
    return max(count for count in range(1, MAX_TOGETHER + 1) if channels % count == 0)


def _program(
    setting: Setting,
    stages: Sequence[Compiled],
    fill_dtype: torch.dtype,
    packed: bool = False,
    masked: bool = False,
    slopes: int = 0,
    longest: int = MAX_SPAN,
    locator: Compiled | None = None,
) -> Program:
    sampling, numbers, image, field, out, extra = setting
    channels, extra_steps = setting.channels, extra.steps if extra else [0]
    fill = convert(torch.frombuffer(bytearray(numbers), dtype=torch.float64), fill_dtype)
    fill = fill.expand(channels).contiguous()
    job = Job(
        stages=len(stages),
        locate=locator.address if locator else 0,
        packed=int(packed),
        masked=int(masked),
        span=min(longest, LANES * max(1, _SPAN_VALUES // (LANES * channels))),
        channels=channels,
        fill=fill.data_ptr(),
        image_batch=image.steps[0],
        field_batch=field.steps[0],
        out_batch=out.steps[0],
        extra_batch=extra_steps[0],
        image_channel=image.steps[1],
        out_channel=out.steps[1],
        field_component=field.steps[-1],
        extra_component=extra_steps[-1],
        matrix_row=field.steps[-2],
        align_corners=int(sampling.align_corners),
    )
    return Program(
        code=sweep(setting.axes),
        job=pack_job(*job, *joined(*_axes(setting)), *(stage.address for stage in stages)),
        scratch=Buffers.size(job.span, channels, slopes),
        spans=math.prod(out.shape[2:-1]) * -(-out.shape[-1] // job.span),
        cost=math.prod(out.shape) * max(2, TAPS[sampling.mode]) ** setting.axes,
        fill=fill,
    )


def _axes(setting: Setting) -> list[Axis[int]]:
    sampling, _, image, field, out, extra = setting
    count, coarse = setting.axes, sampling.source == "coarse"
    none = [0] * count
    columns = zip(
        image.shape[:1:-1],
        out.shape[:1:-1],
        field.shape[count:0:-1] if coarse else none,
        image.steps[:1:-1],
        none if coarse or sampling.source == "matrix" else field.steps[count:0:-1],
        field.steps[count:0:-1] if coarse else none,
        out.steps[:1:-1],
        extra.steps[count:0:-1] if extra else none,
        struct.unpack(f"{count}q", struct.pack(f"{count}d", *sampling.scale)),
        strict=True,
    )
    return [
        Axis._make(column + describe(padding, column[0]))
        for column, padding in zip(columns, sampling.padding, strict=True)
    ]
