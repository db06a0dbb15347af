"""OpenEXR, decoded by its own library. That gives no channel's type without decoding it, so the
headers are read here.

The image is the display window. Its data window may leave margins, which are 0, or pass beyond it.
"""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.pictures import WRITERS, ExrTags, Picture, Resolution, colour, exr
from gridwarp.contract.pictures.exr import MAX_CHANNELS, Window
from gridwarp_service.formats._format import (
    WHOLE,
    BufferFile,
    Encoded,
    Entries,
    FileFormat,
    blaming_the_file,
    filled_by,
    picture_axes,
)

_START = struct.Struct("<4xI")
_IS_DEEP, _HAS_PARTS = 0x800, 0x1000
_ATTRIBUTE = re.compile(rb"([^\0]{1,255})\0[^\0]{1,255}\0(.{4})", re.DOTALL)
_CHANNEL = re.compile(rb"([^\0]{1,255})\0(.{16})", re.DOTALL)
_END = re.compile(b"\0")
_DTYPES: dict[int, np.dtype[Any]] = {
    0: np.dtype(np.uint32),
    1: np.dtype(np.float16),
    2: np.dtype(np.float32),
}
_MAX_ATTRIBUTES, _MAX_HEADER_BYTES = 2**14, 2**24
_COLOURS = ("RGB", "RGBA", "Y", "YA")


class _Channel(NamedTuple):
    part: int
    name: str
    dtype: np.dtype[Any]
    window: Window


def probe(data: memoryview, part: str) -> Entries:
    """List all channels as one image, and each layer as another, which a key may choose."""
    with blaming_the_file(part, "OpenEXR"):
        headers = list(_read_headers(data))
        channels = _name_channels(headers)
        frame, picture = _window(headers[0][b"displayWindow"]), _read_tags(headers[0])
        coded = sum(
            _coded_pixels(headers[each.part]) * each.dtype.itemsize for each in channels.values()
        )

    def describe(names: Sequence[str]) -> Encoded:
        chosen = [channels[name] for name in names]
        encoded = _describe(
            data, part, chosen, frame, _with_channels(picture, names, chosen, frame)
        )
        return replace(encoded, coded_bytes=coded)

    layers: dict[str, list[str]] = {WHOLE: exr.in_order(channels)}
    for name in layers[WHOLE]:
        layer, kind = exr.split_name(name)
        layers.setdefault(layer or ("rgba" if kind in ("R", "G", "B", "A") else name), []).append(
            name
        )
    return {layer: partial(describe, names) for layer, names in layers.items()}


def _describe(
    data: memoryview, part: str, channels: Sequence[_Channel], frame: Window, picture: Picture
) -> Encoded:
    dtypes = {channel.dtype for channel in channels}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float32)

    def within(window: Window, margin: float = 0) -> Encoded:
        def fill(out: NDArray[Any]) -> None:
            with blaming_the_file(part, "OpenEXR"), BufferFile(data) as file:
                parts = {each.part_index: each.channels for each in exr.read_parts(file)}
                planes = np.moveaxis(np.atleast_3d(out), -1, 0)
                for channel, plane in zip(channels, planes, strict=True):
                    if channel.name not in parts.get(channel.part, ()):
                        raise ValueError("its pixels are cut short or garbled")
                    if margin:
                        plane[...] = margin
                    exr.place(
                        parts[channel.part][channel.name].pixels, channel.window, plane, window
                    )

        return filled_by(fill, "exr", dtype, *picture_axes(*_size(window), len(channels)), picture)

    corners = np.array([frame, *(channel.window for channel in channels)])
    (left, top), (right, bottom) = corners[:, :2].min(0).tolist(), corners[:, 2:].max(0).tolist()
    whole = left, top, right, bottom
    overscan = (frame[0] - left, frame[1] - top, within(whole)) if whole != frame else None
    with_holes = within(frame, math.nan) if dtype.kind == "f" else None
    return replace(within(frame), overscan=overscan, with_holes=with_holes)


def _read_headers(data: memoryview) -> Iterator[dict[bytes, memoryview]]:
    """Yield each part's attributes."""
    (flags,), at, header = _START.unpack_from(data), _START.size, dict[bytes, memoryview]()
    if flags & _IS_DEEP:
        raise NotImplementedError("it is deep, with many samples in each pixel")
    for _ in range(_MAX_ATTRIBUTES):
        if found := _ATTRIBUTE.match(data, at):
            at = found.end() + int.from_bytes(found[2], "little")
            if found[1] in header or at > min(len(data), _MAX_HEADER_BYTES):
                raise ValueError("an attribute in its header is repeated, or is too long")
            header[found[1]] = data[found.end() : at]
            continue
        if not _END.match(data, at) or not header.keys() >= {
            b"channels",
            b"dataWindow",
            b"displayWindow",
        }:
            raise ValueError("its header is incomplete")
        yield header
        at, header = at + 1, {}
        if not flags & _HAS_PARTS or _END.match(data, at):
            return
    raise ValueError(f"its headers have over {_MAX_ATTRIBUTES:,} attributes")


def _name_channels(headers: Sequence[dict[bytes, memoryview]]) -> dict[str, _Channel]:
    """List every part's channels. A later part's name stands for the layer where they have none."""
    channels: dict[str, _Channel] = {}
    for index, header in enumerate(headers):
        window, own = _window(header[b"dataWindow"]), str(header.get(b"name", b""), "utf-8")
        if bytes(header.get(b"type", b"")).startswith(b"deep"):
            raise NotImplementedError("it is deep, with many samples in each pixel")
        for found in _CHANNEL.finditer(header[b"channels"]):
            name, (kind, *steps) = found[1].decode(), struct.unpack("<i4xii", found[2])
            if steps != [1, 1]:
                raise NotImplementedError("it has subsampled channels, as luminance and chroma do")
            label = f"{own}.{name}" if index and ("." not in name or name in channels) else name
            # The library quotes names when it reports damage on stderr.
            if kind not in _DTYPES or label in channels or not (own + name).isprintable():
                raise ValueError("its list of channels is garbled")
            channels[label] = _Channel(index, name, _DTYPES[kind], window)
            if len(channels) > MAX_CHANNELS:
                raise NotImplementedError(f"it has over {MAX_CHANNELS:,} channels")
    if not channels:
        raise ValueError("it has no channels")
    return channels


def _read_tags(header: dict[bytes, memoryview]) -> Picture:
    (aspect,) = struct.unpack("<f", header.get(b"pixelAspectRatio", bytes(4)))
    given = header.get(b"chromaticities")
    tags = ExrTags(chromaticities=struct.unpack("<8f", given) if given else None)
    return Picture(resolution=Resolution.of(1, aspect, None), exr=tags)


def _with_channels(
    picture: Picture, names: Sequence[str], channels: Sequence[_Channel], frame: Window
) -> Picture:
    """Name the channels, and if they are colours say that those are linear light."""
    assert picture.exr
    leaves_margins = any(
        min(*np.subtract(frame[:2], each.window[:2]), *np.subtract(each.window[2:], frame[2:])) < 0
        for each in channels
    )
    tags = picture.exr._replace(channels=tuple(names), is_cropped=leaves_margins)
    layers, kinds = zip(*map(exr.split_name, names), strict=True)
    if len(set(layers)) > 1 or "".join(kinds) not in _COLOURS or channels[0].dtype.kind != "f":
        return replace(picture, exr=tags)
    alpha, given = kinds[-1] == "A", tags.chromaticities
    primaries = (*given[6:], *given[:6]) if given else colour.SRGB_PRIMARIES
    is_usual = not abs(np.subtract(primaries, colour.SRGB_PRIMARIES)).max() > 1e-3
    profile = None if is_usual else colour.linear_profile(primaries)
    picture = replace(picture, profile=profile, png_colour=b"" if profile else colour.LINEAR)
    return replace(picture, alpha=alpha, is_premultiplied=alpha, exr=tags)


def _window(attribute: memoryview) -> Window:
    left, top, right, bottom = struct.unpack("<4i", attribute)
    if right < left or bottom < top:
        raise ValueError("one of its windows is empty")
    return left, top, right, bottom


def _size(window: Window) -> tuple[int, int]:
    left, top, right, bottom = window
    return bottom - top + 1, right - left + 1


def _coded_pixels(header: dict[bytes, memoryview]) -> int:
    """Count the pixels that the library makes room for, which a tile may have more of."""
    tile = struct.unpack_from("<II", header.get(b"tiles", bytes(8)))
    return math.prod(map(max, _size(_window(header[b"dataWindow"])), tile[::-1]))


FORMAT = FileFormat("OpenEXR", rb"v/1\x01", probe, WRITERS["exr"], holds_fields=True)
