"""Rank: find which pixel wins each one that it lands on, by an atomic maximum for each word.

A launch settles one word of the records, from the last to the first. A tap stays in the race only
while it holds the greatest value of every word that is settled, so timing changes nothing.
"""

import torch
import triton.language as tl

from gridwarp_kernels._tasks.sampling import NO_ARRIVAL, Rank, Sampling
from . import tiles
from .coordinates import locate
from .launch import PLAIN_SHAPE, field_view, kernel, launch, position_arguments
from .taps import find_taps, slab_offsets, slab_weights
from .tiles import Operands


@kernel
def _rank_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    weight_ptr: tl.tensor,
    field_ptr: tl.tensor,
    records_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    paddings: tl.tensor,
    word: tl.tensor,
    SOURCE: tl.constexpr,
    TAPS: tl.constexpr,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    weights = tiles.open_view(tile, 0, weight_ptr, INDEX)
    field = tiles.open_view(tile, 1, field_ptr, INDEX)
    records = tiles.open_view(tile, 2, records_ptr, INDEX)

    position = locate(field, tile, records.sizes, scale_ptr, SOURCE)
    taps = find_taps(position, records, paddings, TAPS, tl.float64)
    offsets, shares = slab_offsets(taps.offsets, 0), slab_weights(taps.weights, 0)
    # As integers, floats of one sign are in order. Of the two zeros, only one is kept.
    weight = tiles.load_channels(weights, tile, 0, 1, tl.float64)[0]
    bits = tl.where(weight == 0, 0, weight.to(tl.int64, bitcast=True))
    ordered = tl.where(bits < 0, bits ^ (2**63 - 1), bits)
    place = (tile.pixel[0].to(tl.int64) | tile.pixel[1].to(tl.int64) << 32,)
    if AXES == 3:
        place += (tile.pixel[2].to(tl.int64),)

    for k in tl.static_range(len(offsets)):
        own = place
        if TAPS > 1:
            own += (shares[k].to(tl.int64, bitcast=True),)
        own += (ordered,)
        record, is_in = records.ptr + offsets[k], (shares[k] != 0) & (weight > float("-inf"))
        for n in tl.static_range(len(own) - 1, -1, -1):
            if n > word:
                is_in &= tl.load(record + n) == own[n]
            elif n == word:
                tl.atomic_max(record + n, own[n], is_in, sem="relaxed")


def rank(sampling: Sampling, task: Rank) -> None:
    weight, field, records = task
    views = weight, field_view(sampling, field), records.fill_(NO_ARRIVAL).movedim(-1, 1)
    for word in reversed(range(records.shape[-1])):
        launch(
            _rank_kernel,
            [Operands(views, 1)],
            PLAIN_SHAPE,
            sampling.taps,
            **position_arguments(sampling, field, torch.float64),
            word=word,
        )
