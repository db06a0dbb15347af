"""Resize a frame's Y, U and V planes as they are.

Beside going by way of RGB, that is half the samples and no conversion, and it clips no colour.
"""

from collections.abc import Callable
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gridwarp._cli.video.encoding import subsampling_of
from gridwarp._video.appearance import SITINGS, Appearance
from gridwarp._video.pixels import planes_of


def have_like_planes(source: Appearance, result: Appearance) -> bool:
    """Tell whether both are stored as the same three planes, the same way up."""
    format = source.format.replace("yuvj", "yuv")
    is_planar = format.startswith("yuv4") and not format.endswith("be")
    is_alike = (format, source.colours, source.turn) == (result.format, result.colours, result.turn)
    return is_planar and is_alike


def resize_planes(
    frame: av.VideoFrame,
    source: Appearance,
    result: Appearance,
    resize: Callable[..., NDArray[Any]],
) -> av.VideoFrame:
    """Make the result's frame. `resize` takes a C×H×W array and the op's options."""
    resized = av.VideoFrame(*result.size, result.format)
    result.colours.tag(resized)
    (luma, *chroma), (new_luma, *new_chroma) = planes_of(frame), planes_of(resized)
    height, width = new_chroma[0].shape
    # A margin, since a chroma sample at the edge may lie just outside those of the source.
    padded = np.pad(chroma, ((0, 0), (1, 1), (1, 1)), mode="edge")
    box = _chroma_box(source, result, (width, height)) + 1
    planes = (
        *resize(luma[np.newaxis], width=result.size[0], height=result.size[1]),
        *resize(padded, width=width, height=height, boxes=box.tolist()),
    )
    white = 2 ** resized.format.components[0].bits - 1
    for plane, into in zip(planes, (new_luma, *new_chroma), strict=True):
        np.minimum(plane, white, out=into)  # A sharp filter overshoots 10 bits within 16.
    return resized


def _chroma_box(source: Appearance, result: Appearance, size: tuple[int, int]) -> NDArray[Any]:
    """Find the box in the source's chroma whose resize to `size` lines up with the new luma."""
    shared, shrink = np.array(subsampling_of(result.format)), np.divide(source.size, result.size)
    # Where the first chroma sample lies, in its own picture's pixels from the edge.
    old, new = (0.5 + (shared - 1) * SITINGS[each.siting] for each in (source, result))
    start = (new * shrink - old) / shared + 0.5 - shrink / 2
    return np.concatenate([start, start + shrink * size])
