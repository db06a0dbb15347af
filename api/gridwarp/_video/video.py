"""`Video`: a clip's frames as arrays."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from importlib.util import find_spec
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import GridwarpError, InvalidInputError


def require_video_extra() -> None:
    if not find_spec("av"):
        detail = "Video needs the `video` extra: pip install 'gridwarp[video]'"
        raise GridwarpError(detail, code="missing_extra")


class Video:
    """A video file's frames, as a player shows them: upright, deinterlaced and in square pixels.

    Each is an H×W×C array of RGB, or of RGBA if the video has alpha. It is uint8, or uint16 with
    white at 65,535 if the video has more than 8 bits. Frames are decoded as they are taken, so a
    clip of any length fits in memory. It may be iterated again, and pickled.

    Example::

        for result in client.map("resize", gridwarp.Video("clip.mp4"), width=224, height=224):
            print(result.numpy().shape)

    Args:
        path: A file that FFmpeg can read. A damaged one raises `InvalidInputError`.
        as_stored: Leaves the frames as they are stored: not turned, stretched or deinterlaced.

    Attributes:
        width: The frames' width in pixels; and `height`.
        fps: The average number of frames a second.
        duration: The seconds from the start of the clip to the end of its last frame.
    """

    def __init__(self, path: str | os.PathLike[str], *, as_stored: bool = False) -> None:
        require_video_extra()
        from gridwarp._video.clip import Clip

        self._clip = clip = Clip(Path(path))
        self._as_stored = as_stored
        self.width, self.height = clip.appearance.size if as_stored else clip.appearance.shown_size
        self.fps, self.duration = float(clip.rate), float(clip.duration)

    def __repr__(self) -> str:
        size = f"{self.width}×{self.height}"
        return f"<gridwarp.Video: {self._clip.path}, {size}, {self.duration:.2f} s>"

    def __len__(self) -> int:
        return self._clip.count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        from gridwarp._video.pixels import to_rgb

        for picture, how, *_ in self._clip.frames(deinterlace=not self._as_stored):
            yield to_rgb(picture, how.as_stored() if self._as_stored else how)

    async def __aiter__(self) -> AsyncIterator[NDArray[Any]]:
        frames = iter(self)
        while (frame := await asyncio.to_thread(next, frames, None)) is not None:
            yield frame

    def batches(self, size: int) -> Iterator[NDArray[Any]]:
        """Yield N×H×W×C stacks of `size` frames. One is shorter at the end, or a change of size."""
        if size < 1:
            raise InvalidInputError("`size` must be 1 or more.", code="invalid_option")
        for _, alike in groupby(self, lambda frame: (frame.shape, frame.dtype)):
            while batch := list(islice(alike, size)):
                yield np.stack(batch)
