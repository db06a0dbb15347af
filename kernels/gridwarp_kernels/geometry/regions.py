"""Which part of an image a resize takes, and where that lies in the result."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import GeometryError

Box = tuple[float, float, float, float]
Size = tuple[int, int]

CENTRED = "centred"
"""The service's `fit` for a scan's spacing. It takes both a size and a scale: the result's pixels
lie exactly 1 / scale apart, and its middle is the image's."""

# A box that was scaled in fp32 may pass the edge by this share of the side.
_ROUNDING = 1e-6
_FARTHEST = 2.0**31


class Region(NamedTuple):
    box: Box
    """Left, top, right and bottom, on pixel edges."""
    size: Size
    """What the box is resized to."""
    offset: Size = (0, 0)
    """Where that starts in the result."""

    @property
    def matrix(self) -> NDArray[np.float64]:
        return matrix_of(_extent(self.box), self.size, self.box[1::-1], self.offset)

    def within(self, image: Size) -> "Region | None":
        """Keep the result's pixels whose centres lie in the image. None if there are none."""
        (left, top, right, bottom), (height, width) = self.box, image
        if min(left, top) >= 0 and right <= width and bottom <= height:
            return self
        y, rows, top, bottom = _span_within(top, bottom, self.size[0], height)
        x, columns, left, right = _span_within(left, right, self.size[1], width)
        offset = self.offset[0] + y, self.offset[1] + x
        box = left, top, right, bottom
        return Region(box, (rows, columns), offset) if min(rows, columns) > 0 else None


def _span_within(start: float, end: float, count: int, side: int) -> tuple[int, int, float, float]:
    """Of `count` pixels between two edges, find those on an axis: first, count, start and end."""
    step = (end - start) / count
    first = max(math.ceil(-start / step - 0.5), 0)
    stop = min(math.ceil((side - start) / step - 0.5), count)
    # A pixel that is wider than the image needs no filter longer than that.
    spare = max(step / 2 - side, 0)
    return first, stop - first, start + first * step + spare, start + stop * step - spare


def plan_regions(
    image: Size,
    boxes: ArrayLike | None,
    sides: Sequence[int | None],
    scale: Sequence[float] | None,
    fit: str,
    upscale: bool = True,
) -> tuple[list[Region], Size]:
    """Plan a region for each box, and the results' size. `sides` and `scale` have y first."""
    if boxes is not None and not np.size(boxes):
        return [], plan_regions(image, None, sides, scale, fit, upscale)[1]
    if fit != "stretch" and not all(sides):
        raise GeometryError(f"`fit={fit}` needs both a `width` and a `height`.")
    regions = []
    for box in _read_boxes(boxes, image):
        extent = _extent(box)
        ratio = max((new or 0) / old for new, old in zip(sides, extent, strict=True))
        height, width = (
            new or max(1, math.floor(min(old * factor, 2.0**62) + 0.5))
            for new, old, factor in zip(sides, extent, scale or (ratio, ratio), strict=True)
        )
        region = _fitted(box, (height, width), fit)
        regions.append(region if upscale else _not_enlarged(region, box, (height, width), fit))
    sizes = {(sides[0] or 0, sides[1] or 0)} if fit == "pad" else {each.size for each in regions}
    if len(sizes) > 1:
        found = " and ".join(f"{width}×{height}" for height, width in sorted(sizes)[:2])
        raise GeometryError(
            f"`boxes` give results of different sizes, such as {found}. "
            "Give a `width` and a `height`, with `fit` stretch, cover or pad."
        )
    return regions, sizes.pop()


def matrix_of(
    old: Sequence[float],
    new: Sequence[int],
    start: Sequence[float] = (0, 0, 0),
    offset: Sequence[int] = (0, 0, 0),
    align_corners: bool = False,
) -> NDArray[np.float64]:
    """Make the matrix from the image's pixel centres to the result's, for a span from `start`.

    The arguments have x last, and the matrix has it first.
    """
    matrix = np.eye(len(old) + 1)
    for axis, before, after, first, place in zip(
        reversed(range(len(old))), old, new, start, offset, strict=False
    ):
        scale = max(after - 1, 1) / max(before - 1, 1) if align_corners else after / before
        shift = 0 if align_corners else (0.5 - first) * scale - 0.5
        matrix[axis, axis], matrix[axis, -1] = scale, shift + place
    return matrix


def _read_boxes(given: ArrayLike | None, image: Size) -> list[Box]:
    height, width = image
    boxes = np.asarray((0, 0, width, height) if given is None else given, np.float64)
    if boxes.ndim not in (1, 2) or boxes.shape[-1] != 4:
        raise GeometryError(
            f"`boxes` has shape {boxes.shape}. Give left, top, right and bottom, or N rows of them."
        )
    edges, rows = np.array([width, height] * 2), boxes.reshape(-1, 4)
    clipped = rows.clip(0, edges)
    rows = np.where(abs(rows - clipped) <= _ROUNDING * edges, clipped, rows)
    faults = {
        "is not in pixels. Give its edges as finite numbers": ~(abs(rows) < _FARTHEST),
        "is empty. Give left, top, right and bottom, and not a width and height": ~(
            rows[:, 2:] - rows[:, :2] > _ROUNDING
        ),
    }
    for fault, where in faults.items():
        if where.any():
            index = int(where.any(axis=1).argmax())
            label = f"boxes[{index}]" if boxes.ndim == 2 else "boxes"
            numbers = ", ".join(f"{edge:g}" for edge in rows[index])
            raise GeometryError(f"`{label}`, ({numbers}), {fault}.")
    return [(left, top, right, bottom) for left, top, right, bottom in rows.tolist()]


def _fitted(box: Box, size: Size, fit: str) -> Region:
    """Fit a box to a size, rounding sizes and offsets as Pillow's `ImageOps` does."""
    (tall, wide), (height, width) = _extent(box), size
    if fit == "stretch" or wide / tall == width / height:
        return Region(box, size)
    is_wider = wide / tall > width / height
    if fit == "cover":
        left, top, right, bottom = box
        x = (wide - tall * width / height) / 2 if is_wider else 0
        y = 0 if is_wider else (tall - wide * height / width) / 2
        middle = left + x, top + y, right - x, bottom - y
        if min(_extent(middle)) <= _ROUNDING:
            raise GeometryError(
                f"`fit=cover` at {width}×{height} leaves nothing of a box of {wide:g}×{tall:g}. "
                "Give a size that is nearer to its shape."
            )
        return Region(middle, size)
    if is_wider:
        inner = max(1, round(tall / wide * width)), width
    else:
        inner = height, max(1, round(wide / tall * height))
    return _centred(box, inner, size if fit == "pad" else inner)


def _not_enlarged(region: Region, box: Box, size: Size, fit: str) -> Region:
    """Shrink a region that enlarges its box, so that a pixel of the box stays one pixel."""
    tall, wide = (max(1, round(side)) for side in _extent(box))
    inner = min(region.size[0], tall), min(region.size[1], wide)
    if fit == "cover" and (size[0] > tall or size[1] > wide):
        left, top = box[0] + (wide - inner[1]) // 2, box[1] + (tall - inner[0]) // 2
        return Region((left, top, left + inner[1], top + inner[0]), inner)
    return _centred(region.box, inner, size if fit == "pad" else inner)


def _centred(box: Box, inner: Size, canvas: Size) -> Region:
    offset = round((canvas[0] - inner[0]) / 2), round((canvas[1] - inner[1]) / 2)
    return Region(box, inner, offset)


def _extent(box: Box) -> tuple[float, float]:
    left, top, right, bottom = box
    return bottom - top, right - left
