"""The kernel that makes the map of a panorama's view. `geometry.lenses` has the formula."""

import math

import torch

from gridwarp_kernels._tasks.panoramas import ARCTANGENT, EIGHTH_TURN, PanoramaMap
from gridwarp_kernels.geometry.lenses import CLOSE_ENOUGH
from .rows import Format, each_vector, run_rows
from .simd.jit import kernel
from .simd.memory import Array
from .simd.numerics import polynomial
from .simd.values import Value, clamp, fma, maximum, minimum, where

_PIXEL_COST = 32


def panorama_map(task: PanoramaMap) -> None:
    run_rows(_map_rows(tuple(map(Format.of, task))), task, _PIXEL_COST)


@kernel
def _map_rows(formats: tuple[Format, ...], address: Value, scratch: Value) -> None:
    for cursor, (out, columns, rows, frame) in each_vector(address, 2, formats):
        gain, *shifts = map(Array(rows.at(cursor.origin), torch.float64).scalar, range(4))
        x, y, z = map(fma, [gain] * 3, columns.read(cursor), shifts)
        numbers = Array(frame.address, torch.float64)
        left, top, part_width, part_height, width, height = map(numbers.scalar, range(6))
        across = fma(_arctan2(x, z), 1 / (2 * math.pi), 0.5 - left)
        down = fma(_arctan2(y, fma(x, x, z * z).sqrt()), 1 / math.pi, 0.5 - top)
        across -= across.floor()
        is_shown = (across <= part_width) & (
            abs(down - part_height * 0.5) <= part_height * (0.5 + CLOSE_ENOUGH)
        )
        u, v = fma(across, width / part_width, -0.5), fma(down, height / part_height, -0.5)
        u = where(is_shown, where(part_width < 1, clamp(u, 0, width - 1), u), math.nan)
        out.write(cursor, [each.to(out.format.dtype) for each in (u, clamp(v, 0, height - 1))])


def _arctan2(y: Value, x: Value) -> Value:
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    is_turned = low > high * EIGHTH_TURN
    t = where(is_turned, low - high, low) / maximum(where(is_turned, low + high, high), 1e-300)
    angle = t * polynomial(ARCTANGENT, t * t)
    angle = where(is_turned, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, 0 - angle, angle)
