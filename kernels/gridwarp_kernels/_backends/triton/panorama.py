"""The kernel that makes the map of a panorama's view. `geometry.lenses` has the formula."""

import math

import triton
import triton.language as tl

from gridwarp_kernels._tasks import panoramas as _panoramas
from gridwarp_kernels._tasks.panoramas import PanoramaMap
from gridwarp_kernels.geometry import lenses as _lenses
from . import tiles
from .launch import PLAIN_SHAPE, kernel, launch
from .tiles import Operands

PI, EIGHTH_TURN = tl.constexpr(math.pi), tl.constexpr(_panoramas.EIGHTH_TURN)
CLOSE_ENOUGH, TERMS = tl.constexpr(_lenses.CLOSE_ENOUGH), tl.constexpr(len(_panoramas.ARCTANGENT))


@kernel
def _panorama_kernel(
    table_ptr: tl.tensor,
    tasks: tl.tensor,
    out_ptr: tl.tensor,
    columns_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    frame_ptr: tl.tensor,
    GROUP: tl.constexpr,
    MULTIGROUP: tl.constexpr,
    AXES: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
    ROUNDS: tl.constexpr,
) -> None:
    tl.static_assert(ROUNDS == 1)
    tile = tiles.find_tile(table_ptr, tasks, AXES, BLOCK, ROUNDS)
    out = tiles.open_view(tile, 0, out_ptr, INDEX)
    columns = tiles.open_view(tile, 1, columns_ptr, INDEX)
    rows = tiles.open_view(tile, 2, rows_ptr, INDEX)
    frame = tiles.open_view(tile, 3, frame_ptr, INDEX)

    gain, shift_x, shift_y, shift_z = tiles.load_channels(rows, tile, 0, 4, tl.float64)
    x, y, z = tiles.load_channels(columns, tile, 0, 3, tl.float64)
    x, y, z = gain * x + shift_x, gain * y + shift_y, gain * z + shift_z
    numbers = [tl.load(each) for each in tiles.channel_planes(frame, 0, 6)]
    left, top, part_width, part_height, width, height = numbers
    across = _arctan2(x, z) * _exact(0.5 / PI) + (0.5 - left)
    down = _arctan2(y, tl.sqrt(x * x + z * z)) * _exact(1 / PI) + (0.5 - top)
    across -= tl.floor(across)
    is_level = tl.abs(down - part_height * 0.5) <= part_height * _exact(0.5 + CLOSE_ENOUGH)
    u, v = across * (width / part_width) - 0.5, down * (height / part_height) - 0.5
    u = tl.where(part_width < 1, tl.minimum(tl.maximum(u, 0.0), width - 1), u)
    u = tl.where((across <= part_width) & is_level, u, float("nan"))
    tiles.store_channels(out, tile, 0, (u, tl.minimum(tl.maximum(v, 0.0), height - 1)))


@triton.jit
def _arctan2(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    low, high = tl.minimum(tl.abs(x), tl.abs(y)), tl.maximum(tl.abs(x), tl.abs(y))
    is_turned = low > high * EIGHTH_TURN
    divisor = tl.maximum(tl.where(is_turned, low + high, high), _exact(1e-300))
    t = tl.where(is_turned, low - high, low) / divisor
    angle = tl.zeros_like(t)
    for n in tl.static_range(TERMS - 1, -1, -1):
        angle = angle * (t * t) + _exact(_arctangent_term(n))
    angle = angle * t + tl.where(is_turned, _exact(PI / 4), 0.0)
    angle = tl.where(tl.abs(y) > tl.abs(x), _exact(PI / 2) - angle, angle)
    angle = tl.where(x < 0, _exact(PI) - angle, angle)
    return tl.where(y < 0, -angle, angle)


@triton.constexpr_function
def _arctangent_term(n: int) -> float:
    return _panoramas.ARCTANGENT[n]


@triton.jit
def _exact(NUMBER: tl.constexpr) -> tl.tensor:
    """Make a constant in fp64. A bare literal may be rounded to fp32 first."""
    return tl.full((), NUMBER, tl.float64)


def panorama_map(task: PanoramaMap) -> None:
    operands = Operands(tuple(each.movedim(-1, 1) for each in task), 2)
    launch(_panorama_kernel, [operands], PLAIN_SHAPE, len(_panoramas.ARCTANGENT))
