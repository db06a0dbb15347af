"""Resize a frame's Y, U and V planes as they are.

Beside going by way of RGB, that is half the samples and no conversion, and it clips no colour.
"""

import math
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gridwarp._cli.video.calls import FrameCalls
from gridwarp._cli.video.encoding import subsampling_of
from gridwarp._video.appearance import SITINGS, Appearance
from gridwarp._video.pixels import planes_of

_NEEDING_RGB = "linear_light", "colorspace", "channels", "nodata", "align_corners"
_PLAIN = {"scale": None, "fit": None, "upscale": None, "fill": None, "layout": "NHW"}
# A call costs more than resizing one plane does, so several frames share one.
_PIXELS_PER_CALL, _MOST_FRAMES_PER_CALL = 4 * 1920 * 1080, 8


def can_resize(calls: FrameCalls, source: Appearance, result: Appearance) -> bool:
    """Tell whether the op is a plain resize, between frames with the same three planes."""
    if calls.op.name != "resize" or any(calls.options.get(name) for name in _NEEDING_RGB):
        return False
    format = source.format.replace("yuvj", "yuv")
    is_planar = format.startswith("yuv4") and not format.endswith("be")
    is_alike = (format, source.colours, source.turn) == (result.format, result.colours, result.turn)
    return is_planar and is_alike and calls.geometry.is_one_whole_resize


def frames_per_call(source: Appearance, result: Appearance) -> int:
    pixels = max(math.prod(source.size), math.prod(result.size))
    return min(max(_PIXELS_PER_CALL // pixels, 1), _MOST_FRAMES_PER_CALL)


def resize(
    calls: FrameCalls, frames: Sequence[av.VideoFrame], source: Appearance, result: Appearance
) -> list[av.VideoFrame]:
    """Resize frames in two calls: one for their luma, and one for their chroma."""

    white = 2**result.bits - 1

    def fill(new: Sequence[NDArray[Any]], old: NDArray[Any], **options: Any) -> None:
        height, width = new[0].shape
        planes = calls.array(0, image=old, width=width, height=height, **_PLAIN, **options)
        for plane, into in zip(planes, new, strict=True):
            np.minimum(plane, white, out=into)  # A sharp filter overshoots 10 bits within 16.

    resized = [av.VideoFrame(*result.size, result.format) for _ in frames]
    old_y, old_u, old_v = zip(*map(planes_of, frames), strict=True)
    new_y, new_u, new_v = zip(*map(planes_of, resized), strict=True)
    fill(new_y, np.stack(old_y))
    # A margin, since a chroma sample at the edge may lie just outside those of the source.
    padded = np.pad(old_u + old_v, ((0, 0), (1, 1), (1, 1)), mode="edge")
    box = _chroma_box(source, result, new_u[0].shape[::-1]) + 1
    fill(new_u + new_v, padded, boxes=box.tolist())
    for frame in resized:
        result.colours.tag(frame)
    return resized


def _chroma_box(source: Appearance, result: Appearance, size: tuple[int, int]) -> NDArray[Any]:
    """Find the box in the source's chroma whose resize to `size` lines up with the new luma."""
    shared, shrink = np.array(subsampling_of(result.format)), np.divide(source.size, result.size)
    # Where the first chroma sample lies, in its own picture's pixels from the edge.
    old, new = (0.5 + (shared - 1) * np.array(SITINGS[each.siting]) for each in (source, result))
    start = (new * shrink - old) / shared + 0.5 - shrink / 2
    return np.concatenate([start, start + shrink * size])
