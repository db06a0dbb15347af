"""Animated GIF and PNG: lists their frames from the headers, and lays each on the ones before.

A library decodes each frame, as a still picture of its own. Pillow's own playback is not used: it
cuts 16 bits to 8, blends a PNG's partial alpha wrongly, and cannot clear a GIF that starts opaque.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp import TooLargeError
from gridwarp.contract.pictures import Timing
from gridwarp_service.formats._format import Encoded, filled_by

MAX_FRAMES = 2**13

Disposal = Literal["keep", "clear", "undo"]


class Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    milliseconds: float
    disposal: Disposal
    """What becomes of its area before the next frame is drawn."""
    is_blended: bool
    """Whether its last channel is an alpha, through which the earlier frames show."""
    decode: Callable[[], NDArray[Any]]
    """Gives H×W×C pixels, with at least the animation's channels."""


def check_count(frames: int, part: str) -> None:
    if frames > MAX_FRAMES:
        detail = f"`{part}` has over {MAX_FRAMES:,} frames. Cut it up, or make it a video."
        raise TooLargeError(detail)


def as_batch(still: Encoded, timing: Timing, fill: Callable[[NDArray[Any]], None]) -> Encoded:
    """Describe an animation whose frames are each like `still`, and which `fill` writes."""
    assert still.picture
    shape, picture = (len(timing.milliseconds), *still.shape), replace(still.picture, timing=timing)
    return filled_by(fill, still.format, still.dtype, shape, f"N{still.layout}", picture)


def played(still: Encoded, frames: Sequence[Frame], plays: int) -> Encoded:
    """Describe an animation as a viewer shows it, on a canvas that starts transparent."""

    def fill(out: NDArray[Any]) -> None:
        out = out.reshape(*out.shape[:3], -1)
        canvas = np.zeros_like(out[0])
        for frame, shown in zip(frames, out, strict=True):
            area = np.s_[
                frame.top : frame.top + frame.height, frame.left : frame.left + frame.width
            ]
            shown[...], pixels = canvas, frame.decode()
            if frame.is_blended:
                _lay(pixels, shown[area])
            else:
                shown[area] = pixels[..., : out.shape[3]]
            if frame.disposal != "undo":
                canvas[area] = shown[area] if frame.disposal == "keep" else 0

    return as_batch(still, Timing(tuple(frame.milliseconds for frame in frames), plays), fill)


def _lay(top: NDArray[Any], canvas: NDArray[Any]) -> None:
    """Lay pixels with straight alpha over the canvas, which has alpha too if any is partial."""
    opaque, opacity = np.iinfo(top.dtype).max, top[..., -1]
    np.copyto(canvas, top[..., : canvas.shape[2]], where=(opacity == opaque)[..., None])
    if (is_partial := (opacity > 0) & (opacity < opaque)).any():
        over, under = top[is_partial] / opaque, canvas[is_partial] / opaque
        through = under[:, -1:] * (1 - over[:, -1:])
        alpha = over[:, -1:] + through
        colours = (over[:, :-1] * over[:, -1:] + under[:, :-1] * through) / alpha
        canvas[is_partial] = np.rint(np.hstack([colours, alpha]) * opaque)
