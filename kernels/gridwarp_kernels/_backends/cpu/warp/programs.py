"""Chooses each op's stages and packs their arguments, cached by options and tensor layouts."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._sampling import TAPS, Sampling, unpack_fill
from ..layout import MAX_GROUP, TensorLayout
from ..simd.jit import LANES, Compiled
from ..simd.memory import pack_args
from ..simd.runs import bits_of
from .antialias import (
    MAX_ANTIALIAS_SPAN,
    AntialiasVariant,
    Footprints,
    FootprintVariant,
    filter_footprints,
    find_footprints,
)
from .arguments import MAX_SPAN, Axis, Buffers, WarpArgs
from .coordinates import LocateVariant, locate
from .field_gradient import ChainRuleVariant, chain_rule
from .filters import FilterVariant
from .gather import InteriorVariant, sample_general, sample_interior
from .padding import encode_padding
from .scatter import ScatterVariant, find_rows, scatter_add
from .spans import SpanVariant, load_span, run_stages, store_span

# Spans shorten so that they hold about this many values, however many channels there are.
_SPAN_VALUES = 2**12

_cached = lru_cache(maxsize=256)


class ProgramKey(NamedTuple):
    sampling: Sampling
    packed_fill: bytes
    image: TensorLayout
    field: TensorLayout
    out: TensorLayout
    extra: TensorLayout | None = None

    @property
    def axes(self) -> int:
        return len(self.image.shape) - 2

    @property
    def channels(self) -> int:
        return self.image.shape[1]


class Program(NamedTuple):
    """An op's stages and arguments, ready to run on any tensors of the same layouts."""

    code: Compiled
    args: bytes
    scratch: int
    spans: int
    """In each image of the batch."""
    cost: int
    fill: Tensor
    """Here to stay alive: `args` holds only its address."""


@_cached
def for_gather(key: ProgramKey) -> Program:
    image, out, mode = key.image, key.out, key.sampling.mode
    sums, copies = sum_dtype(image.dtype, out.dtype), mode == "nearest" and image.dtype == out.dtype
    source, values, result = [bits_of(out.dtype)] * 3 if copies else (image.dtype, sums, out.dtype)
    filters = _filters(FilterVariant(mode, key.axes, source, values), image)
    store = store_span(_span_variant(out._replace(dtype=result), values))
    stages = [_locate(key, sums), *filters, store]
    return _program(key, stages, image.dtype if copies else sums, wide_loads=len(filters) > 1)


@_cached
def for_field_gradient(key: ProgramKey) -> Program:
    sampling, _, image, field, grad, gradient = key
    assert gradient is not None
    sums, axes, mode = sum_dtype(image.dtype, grad.dtype, field.dtype), key.axes, sampling.mode
    filters = _filters(FilterVariant(mode, axes, image.dtype, sums, derivatives=True), image)
    rule = ChainRuleVariant(sampling.source, axes, sums, gradient.dtype, mode == "bilinear")
    stages = [_locate(key, sums), *filters, load_span(_span_variant(grad, sums)), chain_rule(rule)]
    return _program(key, stages, sums, wide_loads=len(filters) > 1, derivatives=axes)


@_cached
def for_find_rows(key: ProgramKey) -> Program:
    sums = key.image.dtype
    filtering = FilterVariant(key.sampling.mode, key.axes, sums, sums)
    return _program(key, [_locate(key, sums), find_rows(filtering)], sums)


@_cached
def for_scatter(key: ProgramKey) -> Program:
    sums, channels = key.image.dtype, _group(key.channels)
    filtering = FilterVariant(key.sampling.mode, key.axes, sums, sums)
    variant = ScatterVariant(filtering, channels, channels > 1 and key.image.strides[1] == 1)
    stages = [_locate(key, sums), load_span(_span_variant(key.out, sums)), scatter_add(variant)]
    return _program(key, stages, sums)


@_cached
def for_antialias(key: ProgramKey) -> Program:
    sampling, _, image, field, out, _ = key
    sums = sum_dtype(image.dtype, out.dtype)
    filtering = FilterVariant(sampling.mode, 2, image.dtype, sums)
    filters, interleaved = _filters(filtering, image), (image.dense_channels or 1) > 1
    stages = [
        _locate(key, sums),
        find_footprints(FootprintVariant(filtering.taps // 2, sums, sampling.source == "matrix")),
        *filters,
        filter_footprints(AntialiasVariant(filtering, _group(key.channels), interleaved)),
        store_span(_span_variant(out, sums)),
    ]
    in_fp64 = LocateVariant(sampling.source, 2, field.dtype, torch.float64, torch.float64, False)
    program = _program(
        key, stages, sums, len(filters) > 1, longest=MAX_ANTIALIAS_SPAN, locator=locate(in_fp64)
    )
    # How much shrinks is not known yet, but footprints tend to cover the image between them.
    cost = 2 * program.cost + math.prod(image.shape) * filtering.taps**2
    return program._replace(scratch=program.scratch + Footprints.BYTES, cost=cost)


def _locate(key: ProgramKey, sums: torch.dtype) -> Compiled:
    sampling, field = key.sampling, key.field.dtype
    coordinates = sampling.coordinate_dtype(field, sums)
    fractions = None if sampling.mode == "nearest" else sums
    return locate(LocateVariant(sampling.source, key.axes, field, coordinates, fractions))


def _filters(filtering: FilterVariant, image: TensorLayout) -> list[Compiled]:
    """`sample_interior`, if it can read the image, and `sample_general`."""
    if image.dense_channels:
        sizes, steps = image.shape[:1:-1], image.steps[:1:-1]
        extent = sum(size * step for size, step in zip(sizes, steps, strict=True))
        offsets = torch.uint32 if extent < 2**32 else torch.int64
        variant = InteriorVariant(filtering, image.dense_channels, offsets)
        if all(size >= reach for size, reach in zip(sizes, variant.reach, strict=True)):
            return [sample_interior(variant), sample_general(filtering)]
    return [sample_general(filtering)]


def _span_variant(out: TensorLayout, values: torch.dtype) -> SpanVariant:
    return SpanVariant(values, out.dtype, out.dense_channels or 1)


def _group(channels: int) -> int:
    """How many channels to keep in registers at a time."""
    return max(count for count in range(1, MAX_GROUP + 1) if channels % count == 0)


def _program(
    key: ProgramKey,
    stages: Sequence[Compiled],
    fill_dtype: torch.dtype,
    wide_loads: bool = False,
    derivatives: int = 0,
    longest: int = MAX_SPAN,
    locator: Compiled | None = None,
) -> Program:
    sampling, packed_fill, image, field, out, extra = key
    channels, extra_steps = key.channels, extra.steps if extra else [0]
    fill = unpack_fill(packed_fill, fill_dtype).expand(channels).contiguous()
    args = WarpArgs(
        stages=len(stages),
        locate=locator.address if locator else 0,
        wide_loads=int(wide_loads),
        masked=int(extra is not None and not derivatives),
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
        code=run_stages(key.axes),
        args=pack_args(*args, *chain(*_axes(key)), *(stage.address for stage in stages)),
        scratch=Buffers.size(args.span, channels, derivatives),
        spans=math.prod(out.shape[2:-1]) * -(-out.shape[-1] // args.span),
        cost=math.prod(out.shape) * max(2, TAPS[sampling.mode]) ** key.axes,
        fill=fill,
    )


def _axes(key: ProgramKey) -> list[Axis[int]]:
    sampling, _, image, field, out, extra = key
    count, coarse = key.axes, sampling.source == "coarse"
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
        Axis._make(column + encode_padding(padding, column[0]))
        for column, padding in zip(columns, sampling.padding, strict=True)
    ]
