"""WebP and BMP, and the pixels of GIF and AVIF, decoded by Pillow.

It keeps several buffers of four bytes a pixel.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.WebPImagePlugin import WebPImageFile

from gridwarp import TooLargeError, UnsupportedFormatError
from gridwarp.contract.pictures import WRITERS, Picture, Resolution, Timing, webp
from gridwarp_service.formats import _animation, _tags
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    blaming_the_file,
    damaged,
    filled_by,
    not_read,
    picture_axes,
)


def probe(
    name: str,
    plugin: type[ImageFile],
    data: memoryview,
    part: str,
    max_pixels_per_byte: int | None = None,
) -> Encoded:
    """Describe an 8-bit picture that Pillow's `plugin` reads. `name` is the format's title.

    `max_pixels_per_byte` is the format's best compression ratio. It is None where a flat picture of
    any size fits in a few bytes.
    """
    with opened(name, plugin, data, part) as image:
        (width, height), alpha = image.size, image.has_transparency_data
        mode = ("L" if image.mode in ("1", "L") else "RGB") + ("A" if alpha else "")
        tagged = _tags.describe(
            image.info.get("exif", b""), image.info.get("xmp", b""), *image.size
        )
        picture = replace(tagged, alpha=alpha, profile=image.info.get("icc_profile"))
    if max_pixels_per_byte and width * height > len(data) * max_pixels_per_byte:
        raise damaged(part, name, f"it is too short to hold {width}×{height} pixels")

    def fill(out: NDArray[Any]) -> None:
        with opened(name, plugin, data, part) as image:
            out[...] = image if image.mode == mode else image.convert(mode)

    return filled_by(fill, name.lower(), np.uint8, *picture_axes(height, width, len(mode)), picture)


@contextmanager
def opened(
    name: str, plugin: type[ImageFile], data: bytes | memoryview, part: str
) -> Iterator[ImageFile]:
    with blaming_the_file(part, name):
        try:
            with plugin(io.BytesIO(data)) as image:
                yield image
        except Image.DecompressionBombError:
            detail = (
                f"`{part}` has more pixels than a {name} may have here. Send it as PNG or TIFF."
            )
            raise TooLargeError(detail) from None
        except OSError as error:
            if str(error).startswith("Unsupported"):
                raise not_read(part, name, error) from None
            raise


def _probe_webp(data: memoryview, part: str) -> Encoded:
    """Describe a WebP. libwebp lays an animation's frames on one another itself.

    It makes room for the canvas as soon as it opens the file, so that is described from its chunks.
    """
    chunks, durations = dict[bytes, memoryview](), list[int]()
    for kind, content in islice(webp.read_chunks(data), 2 * _animation.MAX_FRAMES):
        chunks.setdefault(kind, content)
        durations += [int.from_bytes(content[12:15], "little")] * (kind == b"ANMF")
    head = bytes(chunks.get(b"VP8X", b""))[:10].ljust(10, b"\0")
    if not head[0] & webp.IS_ANIMATED:
        return probe("WebP", WebPImageFile, data, part)
    if not durations:
        raise damaged(part, "WebP", "it has no frames")
    _animation.check_count(len(durations), part)
    width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (4, 7))
    exif, xmp, profile, how = (
        bytes(chunks.get(k, b"")) for k in (b"EXIF", b"XMP ", b"ICCP", b"ANIM")
    )
    alpha, tagged = bool(head[0] & webp.HAS_ALPHA), _tags.describe(exif, xmp, width, height)

    def fill(out: NDArray[Any]) -> None:
        with opened("WebP", WebPImageFile, data, part) as image:
            frames = out.reshape(-1, *out.shape[-3:])
            for frame, page in zip(frames, ImageSequence.Iterator(image), strict=True):
                frame[...] = page.convert("RGBA" if alpha else "RGB")

    picture = replace(tagged, alpha=alpha, profile=profile or None)
    still = filled_by(fill, "webp", np.uint8, (height, width, 3 + alpha), "HWC", picture)
    timing = Timing(tuple(durations), plays=int.from_bytes(how[4:6], "little"))
    return _animation.as_batch(still, timing, fill) if len(durations) > 1 else still


WEBP = FileFormat("WebP", rb"RIFF.{4}WEBP", _probe_webp, WRITERS["webp"], heap_per_pixel=20)


# Pillow misreads a BMP whose channels lie at unusual bits, so those are decoded here.

_HEADER = struct.Struct("<10xIIii2xHI20x4I")
"""Where the pixels start, the header's length, width, height, bits, compression, and masks."""
_DESCRIPTION = struct.Struct("<14xI20xii24x4s52xII")
"""The header's length, dots per metre, the colour space, and a profile's start and length."""
_FILE_HEADER, _BIT_FIELDS, _EMBEDDED = 14, 3, b"DEBM"
_SHORTEST_USUAL, _SHORTEST_WITH_ALPHA, _SHORTEST_WITH_PROFILE = 40, 56, 124
_MAX_PIXELS_PER_BYTE = 128  # The best ratio of run-length coding.


def _probe_bmp(data: memoryview, part: str) -> Encoded:
    encoded = _probe_bmp_pixels(data, part)
    assert encoded.picture
    length, across, down, space, start, nbytes = _unpack(_DESCRIPTION, data)
    has_profile = length >= _SHORTEST_WITH_PROFILE and space == _EMBEDDED
    picture = replace(
        encoded.picture,
        resolution=Resolution.per_metre(across, down) if length >= _SHORTEST_USUAL else None,
        profile=bytes(data[_FILE_HEADER + start :][:nbytes]) if has_profile else None,
    )
    return replace(encoded, picture=picture)


def _unpack(header: struct.Struct, data: memoryview) -> tuple[Any, ...]:
    return header.unpack(bytes(data[: header.size]).ljust(header.size, b"\0"))


def _probe_bmp_pixels(data: memoryview, part: str) -> Encoded:
    start, length, width, height, bits, compression, *masks = _unpack(_HEADER, data)
    has_masks = length >= _SHORTEST_USUAL and compression == _BIT_FIELDS and bits in (16, 32)
    has_alpha = length >= _SHORTEST_WITH_ALPHA and masks[3] != 0
    try:
        if not (has_masks and has_alpha and bits == 16):
            return probe("BMP", BmpImageFile, data, part, _MAX_PIXELS_PER_BYTE)
    except UnsupportedFormatError:
        if not has_masks:
            raise
    row_bytes = -(-width * bits // 32) * 4
    if width < 0 or start + abs(height) * row_bytes > len(data):
        raise damaged(part, "BMP", f"it is too short to hold {width}×{abs(height)} pixels")

    def fill(out: NDArray[Any]) -> None:
        rows = np.ndarray(out.shape[:2], f"<u{bits // 8}", data, start, (row_bytes, bits // 8))
        rows = rows if height < 0 else rows[::-1]
        for channel, mask in enumerate(masks[: out.shape[2]]):
            mask %= 2**bits
            out[..., channel] = np.rint((rows & mask) * np.float32(255 / (mask or 1)))

    shape = abs(height), width, 3 + has_alpha
    return filled_by(fill, "bmp", np.uint8, shape, "HWC", Picture(has_alpha))


BMP = FileFormat("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", _probe_bmp, heap_per_pixel=12)
