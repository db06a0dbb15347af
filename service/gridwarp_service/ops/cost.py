"""Estimates a request's work, and the memory it needs outside the arena, from its headers.

The unit of work is a tap: one value read, weighted and added. One core does about two billion a
second, and any other step counts as the number of taps that would take as long. The figures are
from timings of worst-case inputs, so an ordinary request takes several times less.

The memory figures are upper bounds on what the codecs and kernels were measured to take, and
tests/service/test_footprint.py holds them to that.
"""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gridwarp import TooLargeError
from gridwarp_kernels import geometry, rules
from gridwarp_service.formats import Input, Output
from gridwarp_service.ops.plan import Cost, Item, Source, are_stacked
from gridwarp_service.settings import Settings

# The bytes of a resize's weight tables for each pixel of an axis, and the taps to compute them.
_TABLE_BYTES_PER_PIXEL, _TABLE_TAPS_PER_PIXEL = 300, 500
# Under a field, every pixel's footprint may be wide. That multiplies the taps, and takes arrays for
# the pixels' positions and order, and bytes for the chunk that is being sampled.
_WIDE_TAPS, _WIDE_ARRAYS, _WIDE_BYTES = 3, 6, 2**25

# Taps for each pixel of the result: its position, and a cache miss if the field is noisy.
_POSITION = 12
# For each row of the result. This matters when rows are only a few pixels long.
_ROW = 200
# For each value of the image and the result. Splats and gradients pass over theirs many times.
_VALUE, _SUMMED_VALUE = 1, 30
_SUMMED_TAP = 4
# For each value that a plain torch op reads or writes.
_PASS = 3
# A footprint's taps each need a weight of their own. Their gradients cost several times more.
_FOOTPRINT_WEIGHT, _FOOTPRINT_GRADIENT = 4, 6

# The reference backend holds indices, weights and values for whole images at once.
_REFERENCE_COPIES, _REFERENCE_GRADIENT_COPIES = 16, 40
_SCATTER_COPIES = 5
_ENCODER_COPIES = 4
# The gradient of an antialiased pixel passes through five 2-D vectors, perhaps in fp64.
_FOOTPRINT_GRADIENT_BYTES = 80

# One exact point of a view. A view with lens distortion takes Newton's method, which needs all of
# its steps near the radius where the distortion folds back.
_THROUGH_A_VIEW, _THROUGH_A_LENS = 600, 6500
# One pixel of a panorama's map by the worker's kernel, and the bytes of one row's or column's ray.
_ONTO_A_PANORAMA, _RAY_BYTES = 12, 200
# What a chain's step takes for each pixel of the result: matrices, padding and a field or a map.
_THROUGH_MATRICES, _THROUGH_PADDING, _THROUGH_A_TABLE = 15, 60, 80
# A point may need Newton's method from each of its guesses, after a pass over the field's nodes.
_INVERTING, _SEARCHING = 16_000, 300
# The Python around one step, around one search, and around one image that is laid on another.
_PER_STEP, _PER_SEARCH, _PER_LAYER = 10**6, 10**8, 2 * 10**6
# For each pixel that an image covers, to blend it and to feather it.
_BLENDING, _FEATHERING = 25, 25
# The bytes of one axis of a place, temporaries too; of a row's edges; and of a chunk of points.
_PLACE_BYTES, _ROW_BYTES, _CHUNK_BYTES = 64, 600, 2**27


def filter_taps(mode: str, size: tuple[int, ...]) -> int:
    return math.prod(rules.TAPS[mode] * side for side in size)


def resize_cost(mode: str, old: tuple[int, ...], new: tuple[int, ...]) -> Cost:
    """Estimate a separable resize from the size `old` to `new`."""
    size, pixels = list(old), [math.prod(old)]
    for axis in rules.resize_order(old, new):
        size[axis] = new[axis]
        pixels.append(math.prod(size))
    # When shrinking, the filter widens: each source pixel is read once for each tap of the mode.
    taps = rules.TAPS.get(mode, 2) * sum(map(max, pairwise(pixels)))
    sides = sum(old) + sum(new)
    return Cost(
        taps + _TABLE_TAPS_PER_PIXEL * sides,
        sum_arrays=1,
        extra_pixels=max(pixels[1:-1]),
        table_bytes=_TABLE_BYTES_PER_PIXEL * sides,
    )


def antialiased(
    cost: Cost,
    mode: str,
    old: tuple[int, ...],
    new: tuple[int, ...],
    shrink: float | None,
    share: float,
) -> Cost:
    """Add antialiasing to the cost of sampling. `shrink` and `share` are `plan_sampling`'s."""
    greatest, taps = math.inf if shrink is None else shrink, rules.TAPS[mode]
    if not (need := rules.antialias_for(greatest, mode)):
        return cost
    if len(new) == 2:
        most = math.prod(new) * min(math.sqrt(2) * taps * greatest + 1, rules.MAX_TAPS) ** 2
        expected = min(filter_taps(mode, old), most)  # Footprints tend to cover the image once.
        cost = cost._replace(footprint_taps=(expected, most if shrink else _WIDE_TAPS * most))
        if need == rules.NARROW_FOOTPRINTS:
            return cost

    # The reduced copy is a resize. A volume's has three passes, with filters `length` times longer.
    passes, length = (3, min(greatest, 2 * rules.VOLUME_SHRINK)) if len(new) == 3 else (1, 1)
    copying = passes * taps * (length + 1) * share * math.prod(old)
    tables = math.ceil(length) * sum(old)
    return cost._replace(
        taps=2 * cost.taps + copying + _TABLE_TAPS_PER_PIXEL * tables,
        sum_arrays=passes * share,
        result_arrays=passes if shrink else _WIDE_ARRAYS,
        table_bytes=_TABLE_BYTES_PER_PIXEL * tables + (0 if shrink else _WIDE_BYTES),
    )


def view_work(view: geometry.View) -> int:
    """Give the taps that finding one exact point of a view in its image takes."""
    return _THROUGH_A_LENS if view.target.distorts else _THROUGH_A_VIEW


def with_panorama_map(cost: Cost, which: geometry.ViewMap) -> Cost:
    """Add a worker's making of a panorama's map, and the rays of its rows and columns."""
    size, count = which.views[0].size, len(which.views)
    work = _ONTO_A_PANORAMA * math.prod(size) + _THROUGH_A_VIEW * sum(size)
    nbytes = which.nbytes + _RAY_BYTES * count * sum(size)
    return cost._replace(other_work=cost.other_work + work, table_bytes=cost.table_bytes + nbytes)


class StepWork(NamedTuple):
    """What decides the cost of one step of a chain."""

    fields: Sequence[Input]
    frame: tuple[int, ...]
    """The size of its result."""
    view: geometry.View | None
    is_inverted: bool
    """Whether its fields must be solved for a place, and not just read."""
    pads: bool


def with_step(cost: Cost, step: StepWork, size: tuple[int, ...], batch: int, axes: int) -> Cost:
    """Add one step of a chain, for `batch` results of this size. A 1-D size is a list of points."""
    places, are_points = math.prod(size), len(size) == 1
    nodes = sum(math.prod(field.size) * field.batch for field in step.fields)
    if len(step.fields) > 1:  # A flow is checked against a backward one at the frame's size.
        nodes = max(nodes, 2 * math.prod(step.frame) * max(field.batch for field in step.fields))
    each = _THROUGH_MATRICES + step.pads * _THROUGH_PADDING + bool(nodes) * _THROUGH_A_TABLE
    work = _PER_STEP + _ROW * places / size[-1] if places else 0
    nbytes = batch * (
        places * axes * _PLACE_BYTES + (0 if are_points else places // size[-1] * _ROW_BYTES)
    )
    if step.view:  # Few pixels are near a seam or a pole, where they too take the exact way.
        view = step.view.reversed() if are_points else step.view
        each += view_work(view) if are_points else _THROUGH_A_TABLE + view_work(view) // 20
    if nodes and step.is_inverted:
        each, nbytes = each + _INVERTING, nbytes + _CHUNK_BYTES + 20 * nodes
        work += _PER_SEARCH + _SEARCHING * nodes / max(batch, 1)
    # A field may be converted, cleared of unknown vectors, and checked against a backward flow.
    passes, frames = (30, 2) if len(step.fields) > 1 else (4, 0)
    work += _PASS * passes * axes * nodes / max(batch, 1)
    kept = axes * 8 * ((2 + 4 * frames) * nodes + step.pads * batch * places)
    return cost._replace(
        other_work=cost.other_work + work + each * places,
        table_bytes=cost.table_bytes + kept + max(nbytes - cost.step_bytes, 0),
        step_bytes=max(cost.step_bytes, nbytes),
    )


def with_layer(
    cost: Cost,
    layer: Cost,
    image: Input,
    count: float,
    mean: tuple[int, ...],
    largest: tuple[int, ...],
    feather: float,
) -> Cost:
    """Add laying `count` images on a canvas. `layer` is for one that covers the `mean` size."""
    pixels, channels = math.prod(mean), image.channels + 1
    feathered = math.prod(side + 2 * round(feather) for side in largest) if feather else 0
    work = _PER_LAYER + layer.other_work + layer.taps * channels + _BLENDING * pixels
    work += _FEATHERING * pixels * feathered / math.prod(largest)
    own = 16 * channels * image.batch * math.prod(image.size)
    nbytes = layer.table_bytes * math.prod(largest) // pixels + own + 24 * feathered
    nbytes += 8 * channels * (6 + layer.result_arrays) * math.prod(largest)
    nbytes += 8 * channels * min(math.ceil(count * pixels), rules.PASTED_AT_ONCE)
    footprints = zip(cost.footprint_taps, layer.footprint_taps, strict=True)
    expected, most = (before + count * added for before, added in footprints)
    return cost._replace(
        footprint_taps=(expected, most),
        other_work=cost.other_work + count * work + _PASS * own / 8,
        table_bytes=max(cost.table_bytes, nbytes),
    )


def most_work(items: Sequence[Item]) -> float:
    """Give the taps that the kernels take at worst, whatever the fields hold."""
    return sum(_work(item, item.plan.cost.footprint_taps[1]) for item in items)


def recipe_work(items: Sequence[Item]) -> float:
    """Give the taps that a front takes to make the maps that are not cached, each counted once."""
    recipes = (source.recipe for item in items for source in item.sources if source.recipe)
    return sum({recipe.id: recipe.work for recipe in recipes}.values())


def check_work(items: Sequence[Item], limits: Settings) -> None:
    """Refuse a request whose expected work is over `max_work`."""
    expected = sum(_work(item, item.plan.cost.footprint_taps[0]) for item in items)
    expected += recipe_work(items)
    if expected > limits.max_work:
        raise TooLargeError(
            f"The request is about {expected:.2g} taps of work, and `max_work` is "
            f"{limits.max_work:.2g}. Work on something smaller, or with a smaller filter."
        )


def _work(item: Item, footprint_taps: float) -> float:
    cost, channels, pixels = item.plan.cost, item.image.channels, math.prod(item.plan.size)
    sums, batch = item.grad or cost.scatters, item.result.output.shape[0]
    # An image that serves N results is passed over once, unless each of them adds to it.
    share = 1 if sums or cost.pixel_bytes else item.image.batch / max(batch, 1)
    values = (share * math.prod(item.image.size) + pixels) * channels
    rows = pixels // item.plan.size[-1]
    work: float = _POSITION * pixels + _ROW * rows + (_SUMMED_VALUE if sums else _VALUE) * values
    work += _PASS * (cost.passes * values + cost.result_arrays * pixels * channels)
    work += cost.taps * channels * (_SUMMED_TAP if sums else 1)
    if item.grad and footprint_taps:
        footprint_taps = _FOOTPRINT_GRADIENT * (footprint_taps + cost.taps)
    work += footprint_taps * (channels + _FOOTPRINT_WEIGHT) + cost.other_work
    return float(batch * work * item.sum_itemsize / 4)


def with_recolouring(cost: Cost, image: Input, output: Output) -> Cost:
    """Add a worker's conversion of the image's colours, and that of each result's light."""
    assert image.recolouring
    share = image.batch / max(output.shape[0], 1)  # One image may serve N results.
    taps = cost.taps + 2 * share * math.prod(image.size) + math.prod(output.shape[2:])
    nbytes = cost.table_bytes + image.nbytes * np.dtype(image.recolouring.dtype).itemsize
    return cost._replace(taps=taps, table_bytes=nbytes, result_arrays=cost.result_arrays + 1)


def scratch_bytes(
    items: Sequence[Item],
    to_decode: Collection[Source],
    host_backend: str | None,
    reply_copies: int,
) -> int:
    """Give the most heap that a request takes at any one of its stages.

    `host_backend` is the backend of a worker that computes in the host's memory, if there is one.
    """
    decode = max((each.input.decoding_bytes(len(each.data)) for each in to_decode), default=0)
    together, in_turn = 0, 0
    for item in items:
        nbytes = _computing_bytes(item, host_backend) if host_backend else 0
        if item.plan.kernel == "chain":  # Its images and labels are sampled one after another.
            in_turn = max(in_turn, nbytes)
        else:
            together += nbytes
    is_stacked = are_stacked(items)
    encode = sum(_encoding_bytes(item, is_stacked) for item in items)
    encode += reply_copies * sum(item.result_bytes for item in items)
    return max(decode, together + in_turn, encode)


def _computing_bytes(item: Item, backend: str) -> int:
    image, output, cost = item.image, item.result.output, item.plan.cost
    batch, is_summed = output.shape[0], bool(item.grad or cost.scatters)
    # An image that serves N results is read where it lies, unless each of them adds to it.
    images = batch if is_summed or backend != "cpu" else image.batch
    results = batch * math.prod(item.plan.size)
    pixels = images * (math.prod(image.size) + cost.extra_pixels) + results
    each = (max(image.channels, output.shape[1]) + 1) * item.sum_itemsize
    around_kernel = cost.sum_arrays if cost.passes else 0
    copies: float
    if backend != "cpu":
        copies = (_REFERENCE_GRADIENT_COPIES if item.grad else _REFERENCE_COPIES) + around_kernel
    else:
        copies = _SCATTER_COPIES + around_kernel if is_summed else cost.sum_arrays
    around = cost.result_arrays * results * each + cost.pixel_bytes * batch * math.prod(image.size)
    if item.grad and any(cost.footprint_taps):
        around += _FOOTPRINT_GRADIENT_BYTES * results
    around += cost.table_bytes
    if copies:
        return around + math.ceil(copies * pixels * each)
    # A plain warp copies only an input whose layout or dtype its loops cannot read.
    return around + sum(source.input.nbytes for source in item.sources) + output.nbytes


def _encoding_bytes(item: Item, is_stacked: bool) -> int:
    output = item.result.output
    if item.is_written_in_place:
        return item.result_bytes if is_stacked else 0
    copies = _ENCODER_COPIES * (2 if output.is_widened else 1) + is_stacked
    return copies * item.result_bytes + output.encoding_bytes
