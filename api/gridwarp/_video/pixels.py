"""Convert between a codec's frames and the RGB arrays that a player would show."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from gridwarp._video.appearance import Appearance
from gridwarp.contract.errors import UnsupportedFormatError

# FFmpeg's default rounds down and repeats chroma, which shifts colours at every conversion.
_SCALE = "scale=flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp"
# Otherwise `scale` would convert these too, or refuse the rarer ones.
_PLAIN = "setparams=field_mode=prog:color_primaries=unknown:color_trc=unknown"
_DEEP_WHITE = 65_283 / 65_535
"""Where FFmpeg puts the white of limited range in RGB of 16 bits."""
# By whether it has over 8 bits, and alpha.
_RGB_FORMATS = {
    (False, False): "rgb24",
    (False, True): "rgba",
    (True, False): "rgb48le",
    (True, True): "rgba64le",
}


def filter_graph(like: av.VideoFrame, filters: Iterable[str], threads: int = 1) -> av.filter.Graph:
    """Chain filters, each written as on FFmpeg's command line, for frames like this one."""
    graph = av.filter.Graph()
    graph.threads = threads
    source = graph.add(
        "buffer",
        video_size=f"{like.width}x{like.height}",
        pix_fmt=like.format.name,
        colorspace=str(like.colorspace),
        range=str(like.color_range),
        time_base="1",
    )
    nodes = (graph.add(*each.split("=", 1)) for each in filters)
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


def to_rgb(frame: av.VideoFrame, how: Appearance) -> NDArray[Any]:
    """Give H×W×C RGB or RGBA, upright and in square pixels, with 16 bits if there are over 8."""
    how.colours.tag(frame)
    filters = [_PLAIN, f"{_SCALE}:w={how.square_width}:h=ih:in_chroma_loc={how.siting}"]
    if how.bits <= 8:  # To go by way of planes takes less than half the time.
        filters += ["format=gbrap" if how.has_alpha else "format=gbrp", "scale"]
    filters.append(f"format={_RGB_FORMATS[how.bits > 8, how.has_alpha]}")
    if how.bits > 8 and how.colours.color_range == ColorRange.MPEG:
        filters.append(_gain(1 / _DEEP_WHITE))
    rgb = filtered(frame, *filters)
    return np.ascontiguousarray(how.turn.upright(rgb.to_ndarray()))


def from_rgb(pixels: NDArray[Any], how: Appearance) -> av.VideoFrame:
    """Convert upright H×W×C RGB or RGBA, of 8 or 16 bits, into a frame as it is stored."""
    stored = np.ascontiguousarray(how.turn.stored(pixels))
    rgb = av.VideoFrame.from_numpy_buffer(stored, rgb_format_of(pixels))
    matrix, levels = how.colours[:2]
    coding = f"out_color_matrix={matrix}:out_range={levels}:out_chroma_loc={how.siting}"
    filters = [f"{_SCALE}:{coding}", f"format={how.format}"]
    if pixels.itemsize > 1 and levels == ColorRange.MPEG:
        filters.insert(0, _gain(_DEEP_WHITE))
    frame = filtered(rgb, *filters)
    how.colours.tag(frame)
    return frame


def _gain(factor: float) -> str:
    return "lutrgb=" + ":".join(f"{colour}=val*{factor}+0.5" for colour in "rgb")


def size_of(pixels: NDArray[Any]) -> tuple[int, int]:
    """Give the width and the height of H×W×C pixels."""
    return pixels.shape[1], pixels.shape[0]


def rgb_format_of(pixels: NDArray[Any]) -> str:
    return _RGB_FORMATS[pixels.itemsize > 1, pixels.shape[2] == 4]


def planes_of(frame: av.VideoFrame) -> list[NDArray[Any]]:
    """View the planes of a frame whose format has one for each component."""
    dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return [rows_of(plane).view(dtype)[:, : plane.width] for plane in frame.planes]


def rows_of(plane: av.video.plane.VideoPlane) -> NDArray[np.uint8]:
    """View a plane's bytes, with the padding that ends each row."""
    return np.asarray(plane, np.uint8).reshape(plane.height, -1)


def filtered(frame: av.VideoFrame, *filters: str) -> av.VideoFrame:
    """Filter one frame, by a graph that no other thread is using.

    Graphs are kept, since a dropped one holds its frames until the garbage collector finds it.
    """
    coding = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
    idle = _idle_graphs(*coding, *filters)
    try:
        graph = idle.pop()
    except IndexError:
        graph = None
    try:
        graph = graph or filter_graph(frame, filters)
        graph.vpush(frame)
        result = graph.vpull()
    except av.FFmpegError as error:
        kind = f"{frame.width}×{frame.height} {frame.format.name}"
        raise UnsupportedFormatError(f"Cannot convert a {kind} frame: {error.strerror}.") from None
    idle.append(graph)
    return result


@lru_cache(maxsize=8)
def _idle_graphs(*kind: object) -> list[av.filter.Graph]:
    return []
