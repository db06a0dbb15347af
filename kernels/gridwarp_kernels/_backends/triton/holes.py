"""A gather that filters only the taps that hold data, and divides by their weight."""

from collections.abc import Sequence

import triton
import triton.language as tl

from gridwarp_kernels._tasks import sampling as _sampling
from gridwarp_kernels._tasks.sampling import Sampling, fill_and_marks, sums_around_holes
from . import tiles
from .coordinates import is_valid, locate
from .launch import PLAIN_SHAPE, group_by_variant, kernel, launch, position_arguments, uploaded
from .numerics import minus_zero
from .taps import fill_weight, find_taps, slab_offsets, slab_weights, slabs
from .tiles import Operands

LEAST_DATA = tl.constexpr(_sampling.LEAST_DATA)


@kernel
def _holes_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    image_ptr: tl.tensor,
    field_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    fill_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    """Sample one tile. `fill_ptr` holds `fill_and_marks`, in the sums' dtype."""
    SUMS: tl.constexpr = fill_ptr.dtype.element_ty
    tl.static_assert(not MULTIGROUP)
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    image = tiles.open_view(tile, 1, image_ptr, INDEX)
    field = tiles.open_view(tile, 2, field_ptr, INDEX)
    mask = tiles.open_view(tile, 3, mask_ptr, INDEX)

    position = locate(field, tile, image.sizes, scale_ptr, SOURCE)
    taps = find_taps(position, image, paddings, TAPS, SUMS)
    planes, fills = tiles.channel_planes(image, 0, GROUP), ()
    marker = tl.broadcast_to(tl.load(fill_ptr + GROUP), (BLOCK,))
    for c in tl.static_range(GROUP):
        fills += (tl.broadcast_to(tl.load(fill_ptr + c), (BLOCK,)),)
    # The last total is the weight of the data.
    totals = (tl.zeros((BLOCK,), SUMS) * minus_zero(SUMS),) * (GROUP + 1)
    totals = _add_data(totals, fills, marker, fill_weight(taps, position.known))
    for slab in range(slabs(TAPS, AXES)):
        offsets, weights = slab_offsets(taps.offsets, slab), slab_weights(taps.weights, slab)
        for k in tl.static_range(len(offsets)):
            values = [tl.load(plane + offsets[k]).to(SUMS) for plane in planes]
            totals = _add_data(totals, values, marker, weights[k])

    share, nodata = totals[GROUP], tl.load(fill_ptr + GROUP + 1)
    is_enough = share >= LEAST_DATA
    values = [tl.where(is_enough, total / share, nodata) for total in totals[:GROUP]]
    tiles.store_channels(out, tile, 0, values)
    if mask.sizes[0] > 0:
        valid = is_valid(position, image.sizes, paddings, SOURCE) & is_enough
        tl.store(mask.ptr + tiles.offset(mask, tile.pixel), valid.to(tl.uint8), tile.active)


@triton.jit
def _add_data(totals: tl.tuple, values: tl.tuple, marker: tl.tensor, weight: tl.tensor) -> tl.tuple:
    """Add a pixel's weighted values and then its weight to the totals, unless it is a hole."""
    is_hole, sums = tl.full(weight.shape, 1, tl.int1), ()
    for c in tl.static_range(len(values)):
        is_hole &= (values[c] == marker) | ((values[c] != values[c]) & (marker != marker))
    counts = ~is_hole & (weight != 0)
    for c in tl.static_range(len(values)):
        sums += (tl.where(counts, totals[c] + weight * values[c], totals[c]),)
    return sums + (totals[len(values)] + tl.where(counts, weight, 0.0),)


def gather_around_holes(sampling: Sampling, tasks: Sequence[Operands]) -> None:
    for group in group_by_variant(tasks):
        out, image, field, _ = group[0].tensors
        sums = sums_around_holes(image.dtype, out.dtype)
        marks = fill_and_marks, sampling, group[0].channels, image.dtype, sums
        launch(
            _holes_kernel,
            group,
            PLAIN_SHAPE,
            sampling.taps,
            fill_ptr=uploaded(image.device, *marks),
            **position_arguments(sampling, field, sums),
        )
