"""Chooses each op's stages and packs their arguments, from options and tensor layouts."""

import math
import struct
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.sampling import (
    Sampling,
    fill_and_marks,
    sums_around_holes,
    unpack_fill,
)
from gridwarp_kernels.rules import MAX_TAPS, SLIGHT_SHRINK, TAPS
from ..layout import MAX_GROUP, TensorLayout
from ..simd.jit import LANES, Compiled
from ..simd.memory import pack_args
from ..simd.runs import bits_of
from .antialias import AntialiasVariant, filter_footprints
from .antialias_gradients import SlopeVariant, footprint_slopes, scatter_footprints
from .arguments import MAX_SPAN, Axis, Buffers, WarpArgs
from .coordinates import LocateVariant, locate
from .field_gradient import ChainRuleVariant, chain_rule
from .filters import FilterVariant
from .footprints import (
    MAX_ANTIALIAS_SPAN,
    ChoiceVariant,
    Footprints,
    FootprintVariant,
    choose_filter,
    find_footprints,
)
from .gather import GeneralVariant, InteriorVariant, sample_general, sample_interior
from .holes import HolesVariant, sample_around_holes
from .padding import encode_padding
from .scatter import ScatterVariant, find_rows, rank_arrivals, scatter_add
from .spans import SpanVariant, load_span, run_stages, store_span

# Spans shorten so that they hold about this many values, however many channels there are.
_SPAN_VALUES = 2**12
# So many of a footprint's taps cost as much as one other tap at its worst, which misses the cache.
# Too high a cost would make steps so short that the pool's threads spend them waiting for the GIL.
_FOOTPRINT_TAPS_PER_TAP = 2
# Finding a pixel's position costs as much as this many taps.
_POSITION_COST = 8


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

    def in_one_row(self) -> "ProgramKey":
        """Treat each result as a single row, if that changes nothing: short rows waste lanes."""
        if self.sampling.source not in ("map", "grid") or self.sampling.antialias:
            return self
        field, out = self.field.in_one_row(1, self.axes), self.out.in_one_row(2, self.axes)
        extra = self.extra and self.extra.in_one_row(1, self.axes)
        if field is None or out is None or (self.extra and extra is None):
            return self
        return self._replace(field=field, out=out, extra=extra)


class Program(NamedTuple):
    """An op's stages and arguments, ready to run on any tensors of the same layouts."""

    code: Compiled
    args: bytes
    scratch: int
    spans: int
    """In each image of the batch."""
    cost: int
    span_cost: int
    """The most that one span can cost."""
    fill: Tensor
    """Here to stay alive: `args` holds only its address."""


def for_gather(key: ProgramKey) -> Program:
    image, out, mode = key.image, key.out, key.sampling.mode
    sums, copies = sum_dtype(image.dtype, out.dtype), mode == "nearest" and image.dtype == out.dtype
    source, values, result = [bits_of(out.dtype)] * 3 if copies else (image.dtype, sums, out.dtype)
    filters = _filters(FilterVariant(mode, key.axes, source, values), key)
    store = store_span(_span_variant(out._replace(dtype=result), values))
    stages = [_locate(key, sums), *filters, store]
    return _program(key, stages, image.dtype if copies else sums, wide_loads=len(filters) > 1)


def for_holes(key: ProgramKey) -> Program:
    sampling, _, image, _, out, _ = key
    sums = sums_around_holes(image.dtype, out.dtype)
    filtering = FilterVariant(sampling.mode, key.axes, image.dtype, sums)
    interior = InteriorVariant(filtering, image.dense_channels or 1, _offsets(image))
    sample = sample_around_holes(HolesVariant(interior, key.channels))
    stages = [_locate(key, sums), sample, store_span(_span_variant(out, sums))]
    return _program(key, stages, sums, wide_loads=bool(image.dense_channels))


def for_field_gradient(key: ProgramKey, scatters: bool = False) -> Program:
    """Plan the field's gradient, and with `scatters` the image's too."""
    sampling, _, image, field, grad, gradient = key
    assert gradient is not None
    sums, axes, mode = sum_dtype(image.dtype, grad.dtype, field.dtype), key.axes, sampling.mode
    filters = _filters(FilterVariant(mode, axes, image.dtype, sums, derivatives=True), key)
    rule = ChainRuleVariant(sampling.source, axes, sums, gradient.dtype, mode == "bilinear")
    stages = [*filters, load_span(_span_variant(grad, sums)), chain_rule(rule)]
    if scatters:
        stages.append(_scatter_add(key))
    if sampling.antialias:
        boxes = _boxes(image, FilterVariant(mode, axes, image.dtype, sums))
        stages.append(footprint_slopes(SlopeVariant(boxes, sampling.source)))
        return _with_footprints(key, stages, sums, len(filters) > 1, derivatives=True)
    return _program(key, [_locate(key, sums), *stages], sums, len(filters) > 1, derivatives=axes)


def for_find_rows(key: ProgramKey) -> Program:
    sums = key.image.dtype
    filtering = FilterVariant(key.sampling.mode, key.axes, sums, sums)
    return _program(key, [_locate(key, sums), find_rows(filtering)], sums)


def for_scatter(key: ProgramKey) -> Program:
    sums, channels = key.image.dtype, _group(key.channels)
    stages = [load_span(_span_variant(key.out, sums)), _scatter_add(key)]
    if key.sampling.antialias:
        filtering = FilterVariant(key.sampling.mode, key.axes, sums, sums)
        boxes = AntialiasVariant(filtering, channels, channels > 1 and key.image.strides[1] == 1)
        return _with_footprints(key, [*stages, scatter_footprints(boxes)], sums)
    return _program(key, [_locate(key, sums), *stages], sums)


def for_rank(key: ProgramKey) -> Program:
    """Plan a `Rank`. Its `image` is the first word of each record, as fp64."""
    wide = torch.float64
    ranking = rank_arrivals(FilterVariant(key.sampling.mode, key.axes, wide, wide))
    return _program(
        key, [_locate(key, wide), load_span(_span_variant(key.out, wide)), ranking], wide
    )


def for_antialias(key: ProgramKey) -> Program:
    sums = sum_dtype(key.image.dtype, key.out.dtype)
    filtering = FilterVariant(key.sampling.mode, 2, key.image.dtype, sums)
    filters, store = _filters(filtering, key), store_span(_span_variant(key.out, sums))
    stages = [*filters, filter_footprints(_boxes(key.image, filtering)), store]
    is_tent = key.sampling.source == "matrix" and key.sampling.mode == "bilinear"
    stretched = _filters(filtering._replace(is_stretched=True), key) if is_tent else []
    # Both lists must agree on whether wide loads can read the image.
    separable = [*stretched, store] if len(stretched) == len(filters) else []
    return _with_footprints(key, stages, sums, len(filters) > 1, separable=separable)


def _scatter_add(key: ProgramKey) -> Compiled:
    sums, width = key.image.dtype, _group(key.channels) if key.image.strides[1] == 1 else 1
    return scatter_add(
        ScatterVariant(FilterVariant(key.sampling.mode, key.axes, sums, sums), width)
    )


def _boxes(image: TensorLayout, filtering: FilterVariant) -> AntialiasVariant:
    is_interleaved = (image.dense_channels or 1) > 1 and image.shape[-1] > 1
    return AntialiasVariant(filtering, _group(image.shape[1]), is_interleaved)


def _with_footprints(
    key: ProgramKey,
    stages: Sequence[Compiled],
    sums: torch.dtype,
    wide_loads: bool = False,
    derivatives: bool = False,
    separable: Sequence[Compiled] = (),
) -> Program:
    """Plan `stages` to run after those that find each pixel's position and footprint.

    The `separable` stages take their place for the matrices that `choose_filter` finds fit.
    """
    sampling, source, taps = key.sampling, key.sampling.source, TAPS[key.sampling.mode]
    find = find_footprints(FootprintVariant(taps // 2, sums, source == "matrix", derivatives))
    in_fp64 = locate(LocateVariant(source, 2, key.field.dtype, torch.float64, torch.float64, False))
    stages, chosen = [find, *stages], []
    if separable:
        choose = choose_filter(ChoiceVariant(sums, (len(separable), len(stages))))
        stages, chosen = [choose], [each.address for each in (*separable, *stages)]
    stages = [_locate(key, sums), *stages]
    program = _program(key, stages, sums, wide_loads, 2, MAX_ANTIALIAS_SPAN, in_fp64)
    # How much shrinks is not known yet, but footprints tend to cover the image between them.
    cost = 2 * program.cost + math.prod(key.image.shape) * taps**2
    side = (SLIGHT_SHRINK + 1) * taps if sampling.is_slight else MAX_TAPS
    span_cost = program.span_cost // sampling.taps * side**2 // _FOOTPRINT_TAPS_PER_TAP
    scratch, args = program.scratch + Footprints.BYTES, program.args + pack_args(*chosen)
    return program._replace(args=args, scratch=scratch, cost=cost, span_cost=span_cost)


def _locate(key: ProgramKey, sums: torch.dtype) -> Compiled:
    sampling, field = key.sampling, key.field.dtype
    coordinates = sampling.coordinate_dtype(field, sums)
    fractions = None if sampling.mode == "nearest" else sums
    is_vectorised = key.axes == 2 and torch.backends.cpu.get_cpu_capability() != "DEFAULT"
    fuses = sampling.rounds_as_torch and is_vectorised
    return locate(
        LocateVariant(sampling.source, key.axes, field, coordinates, fractions, True, fuses)
    )


def _filters(filtering: FilterVariant, key: ProgramKey) -> list[Compiled]:
    """Compile `sample_interior`, if it can read the image, and `sample_general`."""
    image = key.image
    sizes, offsets = image.shape[:1:-1], _offsets(image)
    general = GeneralVariant(filtering, _run_of(image), False, offsets)
    if image.dense_channels:
        interior = InteriorVariant(filtering, image.dense_channels, offsets)
        if all(size >= reach for size, reach in zip(sizes, interior.reach, strict=True)):
            if filtering.taps == interior.reach[0] == 2 and key.sampling.padding[0] != "wrap":
                general = general._replace(channels=interior.channels, pairs=True)
            return [sample_interior(interior), sample_general(general)]
    return [sample_general(general)]


def _offsets(image: TensorLayout) -> torch.dtype:
    """Choose the dtype of offsets within one channel of one image."""
    extent = sum(size * step for size, step in zip(image.shape[2:], image.steps[2:], strict=True))
    return torch.uint32 if extent < 2**32 else torch.int64


def _run_of(image: TensorLayout) -> int:
    """Count the channels of a pixel that one load can fetch, without reading past them."""
    if image.dense_channels == 3 and image.shape[-1] > 1:
        return 3
    fitting = (n for n in (4, 2) if image.shape[1] % n == 0 and n * image.dtype.itemsize >= 4)
    return next(fitting, 1) if image.strides[1] == 1 else 1


def _span_variant(out: TensorLayout, values: torch.dtype) -> SpanVariant:
    return SpanVariant(values, out.dtype, out.dense_channels or 1)


def _group(channels: int) -> int:
    """Choose how many channels to keep in registers at a time."""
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
    if sampling.nodata is None:
        fill = unpack_fill(packed_fill, fill_dtype).expand(channels).contiguous()
    else:
        fill = fill_and_marks(sampling, channels, image.dtype, fill_dtype)
    args = WarpArgs(
        stages=len(stages),
        locate=locator.address if locator else 0,
        wide_loads=int(wide_loads),
        masked=int(extra is not None and extra.dtype == torch.bool),
        leaves_wide=int(sampling.may_be_wide),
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
    pixel_cost = _POSITION_COST + channels * max(2**key.axes, sampling.taps)
    return Program(
        code=run_stages(key.axes),
        args=pack_args(*args, *chain(*_axes(key)), *(stage.address for stage in stages)),
        scratch=Buffers.size(args.span, channels, derivatives),
        spans=math.prod(out.shape[2:-1]) * -(-out.shape[-1] // args.span),
        cost=math.prod(out.shape) // channels * pixel_cost,
        span_cost=max(LANES, min(args.span, out.shape[-1])) * pixel_cost,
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
        Axis._make((*column, *encode_padding(padding, column[0]), int(key.sampling.ties_up)))
        for column, padding in zip(columns, sampling.padding, strict=True)
    ]
