"""Write a video stream's side data: HDR's metadata, a 360° projection, stereo and a profile.

PyAV cannot set these on a stream, but it can copy them from one that it has read. So they are
written into the header of an MP4 with no frames, which is read back as a template.
"""

import io
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import IO

import av

from gridwarp._cli.video.flags import Drop

KINDS: Mapping[str, Drop] = {
    "MASTERING_DISPLAY_METADATA": Drop.HDR_METADATA,
    "CONTENT_LIGHT_LEVEL": Drop.HDR_METADATA,
    "AMBIENT_VIEWING_ENVIRONMENT": Drop.HDR_METADATA,
    "ICC_PROFILE": Drop.COLOUR_TAGS,
    "SPHERICAL": Drop.SPHERICAL,
    "STEREO3D": Drop.STEREO,
    "A53_CC": Drop.CAPTIONS,
    "DOVI_METADATA": Drop.DYNAMIC_HDR,
    "DOVI_RPU_BUFFER": Drop.DYNAMIC_HDR,
    "DYNAMIC_HDR_PLUS": Drop.DYNAMIC_HDR,
    "DYNAMIC_HDR_VIVID": Drop.DYNAMIC_HDR,
}
"""The side data that changes how a video is shown, by FFmpeg's names."""

_FOURCCS = {
    "h264": b"avc1",
    "hevc": b"hvc1",
    "vp8": b"vp08",
    "vp9": b"vp09",
    "av1": b"av01",
    "ffv1": b"FFV1",
    "prores": b"apcn",
}
# The units in which H.265 and MP4 count a chromaticity and a luminance.
_CHROMATICITY, _LUMINANCE = 50_000, 10_000
_EQUIRECT, _CUBEMAP, _PART_OF_EQUIRECT = 0, 1, 2
_STEREO_MODES = {(1, 0): 2, (2, 0): 1}
"""From FFmpeg's type and flags to MP4's number: side by side, and one above the other."""
_EXACT_BYTES = {"SPHERICAL": 16, "STEREO3D": 8}
"""How much of a structure must read back as it was. Other numbers are rounded on the way."""
_VERSION_0 = bytes(4)


def attach(side_data: Mapping[str, bytes], stream: av.VideoStream) -> None:
    """Give a new stream what it can take of the side data. That resets its other parameters."""
    boxes = [write(side_data[name]) for name, write in _BOXES.items() if name in side_data]
    if not (boxes and (fourcc := _FOURCCS.get(stream.codec_context.codec.canonical_name))):
        return
    # Of a sample entry's 78 bytes, the index of its data, its width, its height and its depth.
    entry = _box(fourcc, struct.pack(">6xH16xHH46xHh", 1, 16, 16, 24, -1), *boxes)
    table = _box(b"stbl", _box(b"stsd", _VERSION_0, struct.pack(">I", 1), entry))
    handler = _box(b"hdlr", bytes(8), b"vide", bytes(13))
    header = _box(b"moov", _box(b"trak", _box(b"mdia", handler, _box(b"minf", table))))
    with av.open(io.BytesIO(header), "r", format="mp4") as template:
        av.BitStreamFilterContext("null", template.streams[0], stream)
    stream.codec_context.codec_tag = "\0\0\0\0"


def hdr_parameters(side_data: Mapping[str, bytes], encoder: str) -> list[str]:
    """Spell HDR10's metadata for an encoder's own bitstream, which is where TVs look for it."""
    names = {
        "libx264": ("mastering-display", "cll"),
        "libx265": ("master-display", "max-cll"),
        "libsvtav1": ("mastering-display", "content-light"),
    }.get(encoder)
    parameters = []
    if names and (mastering := side_data.get("MASTERING_DISPLAY_METADATA")):
        units = [_CHROMATICITY] * 8 + [_LUMINANCE] * 2 if encoder == "libsvtav1" else [1] * 10
        numbers = (f"{n / unit:.10g}" for n, unit in zip(_mastering(mastering), units, strict=True))
        spelt = "G({},{})B({},{})R({},{})WP({},{})L({},{})".format(*numbers)
        parameters.append(f"{names[0]}={spelt}")
    if names and (levels := side_data.get("CONTENT_LIGHT_LEVEL")):
        parameters.append("{}={},{}".format(names[1], *struct.unpack_from("=2I", levels)))
    return parameters


def lost_of(wanted: Mapping[str, bytes], found: Mapping[str, bytes]) -> set[Drop]:
    """Tell what is missing from side data that was read back, or has another layout or pose."""
    return {
        KINDS[name]
        for name, data in wanted.items()
        if name not in found or not found[name].startswith(data[: _EXACT_BYTES.get(name, 0)])
    }


def void_apples_box(mp4: IO[bytes]) -> None:
    """Rename `vexu`, which FFmpeg writes after Google's boxes for projection and stereo.

    It has neither the pose nor how the views are packed, and yet FFmpeg's reader lets it overrule.
    """
    mp4.seek(0)
    while len(header := mp4.read(16)) == 16:
        length, kind, long_length = struct.unpack(">I4sQ", header)
        if kind == b"moov":
            start, boxes = mp4.tell(), mp4.read(length)
            if found := re.search(rb"(?s)(sv3d|st3d).{0,200}?(vexu)", boxes):
                mp4.seek(start + found.start(2))
                mp4.write(b"free")
            return
        mp4.seek((long_length if length == 1 else length) - 16, io.SEEK_CUR)


def is_whole_equirect(spherical: bytes) -> bool:
    return bool(struct.unpack_from("=i", spherical)[0] == _EQUIRECT)


def _in_units(fractions: bytes, units: Iterable[int]) -> list[int]:
    """Read a structure that starts with FFmpeg's rationals, each as a count of its unit."""
    pairs = (struct.unpack_from("=2i", fractions, 8 * n) for n in range(len(fractions) // 8))
    return [round(unit * above / (below or 1)) for unit, (above, below) in zip(units, pairs)]  # noqa: B905


def _mastering(data: bytes) -> list[int]:
    """Give the x and y of green, blue, red and white, and the greatest and least luminance."""
    numbers = _in_units(data, [_CHROMATICITY] * 8 + [_LUMINANCE] * 2)
    return [numbers[index] for index in (2, 3, 4, 5, 0, 1, 6, 7, 9, 8)]


def _box(kind: bytes, *contents: bytes) -> bytes:
    content = b"".join(contents)
    return struct.pack(">I4s", 8 + len(content), kind) + content


def _spherical_box(data: bytes) -> bytes:
    """Write the box that Google's Spherical Video V2 defines."""
    kind, *pose, left, top, right, bottom, padding = struct.unpack_from("=4i5I", data)
    if kind in (_EQUIRECT, _PART_OF_EQUIRECT):
        projection = _box(b"equi", _VERSION_0, struct.pack(">4I", top, bottom, left, right))
    elif kind == _CUBEMAP and not padding:  # Padding counts pixels, which a resize changes.
        projection = _box(b"cbmp", _VERSION_0, bytes(8))
    else:
        return b""
    posed = _box(b"proj", _box(b"prhd", _VERSION_0, struct.pack(">3i", *pose)), projection)
    return _box(b"sv3d", _box(b"svhd", _VERSION_0, b"\0"), posed)


def _stereo_box(data: bytes) -> bytes:
    mode = _STEREO_MODES.get(struct.unpack_from("=2i", data))
    return _box(b"st3d", _VERSION_0, bytes([mode])) if mode else b""


def _ambient_box(data: bytes) -> bytes:
    numbers = _in_units(data, (_LUMINANCE, _CHROMATICITY, _CHROMATICITY))
    return _box(b"amve", struct.pack(">I2H", *numbers))


_BOXES: Mapping[str, Callable[[bytes], bytes]] = {
    "MASTERING_DISPLAY_METADATA": lambda data: _box(
        b"mdcv", struct.pack(">8H2I", *_mastering(data))
    ),
    "CONTENT_LIGHT_LEVEL": lambda data: _box(
        b"clli", struct.pack(">2H", *struct.unpack_from("=2I", data))
    ),
    "AMBIENT_VIEWING_ENVIRONMENT": _ambient_box,
    "ICC_PROFILE": lambda data: _box(b"colr", b"prof", data),
    "SPHERICAL": _spherical_box,
    "STEREO3D": _stereo_box,
}
