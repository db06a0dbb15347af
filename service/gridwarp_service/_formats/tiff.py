"""TIFF, through tifffile: pictures, float arrays, and pages as a volume."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from gridwarp_service._formats import cmyk, exif, raw
from gridwarp_service._formats.buffer_file import BufferFile
from gridwarp_service._formats.stored import (
    DEFLATE_MAX_RATIO,
    Picture,
    Stored,
    blaming_the_file,
    damaged,
    filled_by,
    unsupported,
)

MAX_CHANNELS = 65_535

_AXES = {"Y": "H", "X": "W", "S": "C", "C": "C", "T": "N"}
_MAX_GUESSED_CHANNELS = 4
# The compressions that are read, each with the most that it can shrink its data by.
_MAX_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_MAX_RATIO,
    COMPRESSION.JPEG: 2048,
    COMPRESSION.LZW: 4096,
    COMPRESSION.LZMA: 8192,
    COMPRESSION.ZSTD: 32_768,
    COMPRESSION.CCITTRLE: 32_768,
    COMPRESSION.CCITTFAX3: 32_768,
    COMPRESSION.CCITTFAX4: 32_768,
}
_CURE = "Send it as grey or RGB, uncompressed or with Deflate or LZW"


def probe(data: memoryview, part: str) -> Stored:
    """Describe the file's stack of pages. Its `layout` is None where the axes leave doubt."""
    with _open(data, part) as file:
        stacks = _stacks(file, part)
        page = stacks[0].keyframe
        shape, axes = tuple(map(int, stacks[0].shape)), stacks[0].axes
        if len(stacks) > 1:
            shape, axes = (len(stacks), *shape), f"I{axes}"
        _check_whole(file, stacks, data, part)
        picture = Picture(
            orientation=exif.valid(page.tags.valueof("Orientation")),
            profile=profile if isinstance(profile := page.iccprofile, bytes) else None,
        )

        def fill(out: NDArray[Any]) -> None:
            with _open(data, part) as file:
                stacks = _stacks(file, part)
                for stack, place in zip(stacks, out if len(stacks) > 1 else [out], strict=True):
                    place[...] = stack.asarray(maxworkers=1)

        if page.dtype is None or page.dtype.kind not in "biuf":
            raise unsupported(part, "a TIFF whose samples are no real numbers", _CURE)
        dtype = np.dtype(page.dtype.name)
        stored = filled_by(fill, "tiff", dtype, shape, _name_axes(axes, shape), picture)
        return _interpret(stored, page, part)


def encode(pixels: NDArray[Any], picture: Picture) -> bytes:
    """Write [D×]H×W×C values uncompressed, a page for each slice."""
    pixels = raw.without_bfloat16(pixels)
    channels = pixels.shape[-1]
    colours = 3 if channels - picture.alpha == 3 else 1
    extras = ["unspecified"] * (channels - colours - picture.alpha) + ["unassalpha"] * picture.alpha
    settings: dict[str, Any] = {"photometric": "rgb" if colours == 3 else "minisblack"}
    if picture.palette is not None:
        entries = np.frombuffer(picture.palette.ljust(4 * 256, b"\0"), np.uint8).reshape(256, 4)
        settings = {"photometric": "palette", "colormap": entries[:, :3].T * np.uint16(257)}
    axes = "ZYXS"[-pixels.ndim :]
    if channels == 1:
        pixels, axes = pixels[..., 0], axes[:-1]
    else:
        settings |= {"planarconfig": "contig", "extrasamples": extras}
        # TIFF packs bits only for a single channel.
        pixels = pixels * np.uint8(255) if pixels.dtype == np.bool_ else pixels
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, iccprofile=picture.profile, metadata={"axes": axes}, **settings)
    return file.getvalue()


@contextmanager
def _open(data: memoryview, part: str) -> Iterator[tifffile.TiffFile]:
    # Some microscopes' files name other files, which must not be looked for on this host.
    alone: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    stream: Any = BufferFile(data)
    with blaming_the_file(part, "TIFF"), tifffile.TiffFile(stream, **alone) as file:
        yield file


def _stacks(file: tifffile.TiffFile, part: str) -> list[tifffile.TiffPageSeries]:
    """The runs of equal pages, without previews. A writer that appends makes one for each page."""
    stacks = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if not stacks:
        raise damaged(part, "TIFF", "it has no pages")
    if len({(s.shape, s.dtype, s.keyframe.photometric) for s in stacks}) > 1:
        what = "a TIFF whose pages differ in size or type, so no volume"
        raise unsupported(part, what, "Send each page as an image of its own")
    return stacks


def _check_whole(
    file: tifffile.TiffFile, stacks: list[tifffile.TiffPageSeries], data: memoryview, part: str
) -> None:
    """tifffile drops pages and leaves strips blank where their data is missing."""
    link = file.pages.next_page_offset
    if link is None or bytes(data[link:][: file.tiff.offsetsize]) != bytes(file.tiff.offsetsize):
        raise damaged(part, "TIFF", "its chain of pages breaks off")
    promised = 0
    for stack in stacks:
        key = stack.keyframe
        if key.compression not in _MAX_RATIOS:
            name = getattr(key.compression, "name", key.compression)
            raise unsupported(part, f"a TIFF with the compression {name}", _CURE)
        samples = max(math.prod(map(int, stack.shape)), math.prod(map(int, key.chunks)))
        promised += samples * max(1, int(key.bitspersample)) // (8 * _MAX_RATIOS[key.compression])
        if promised > len(data):
            raise damaged(part, "TIFF", f"it is too short to hold shape {stack.shape}")
        for page in stack:
            spans = list(zip(page.dataoffsets, page.databytecounts, strict=True)) if page else []
            is_inside = all(at and 0 < length <= len(data) - at for at, length in spans)
            if len(spans) < math.prod(key.chunked) or not is_inside:
                raise damaged(part, "TIFF", "some of its pixels are missing")


def _name_axes(axes: str, shape: tuple[int, ...]) -> str | None:
    layout = "".join(_AXES.get(axis, "D") for axis in axes)
    # tifffile writes H×W×2 as H pages of W×2, and calls the axis that it knows nothing about Q.
    may_be_channels = axes == "QYX" and shape[-1] <= _MAX_GUESSED_CHANNELS
    is_clear = len(set(layout)) == len(layout) and {"H", "W"} <= set(layout)
    return layout if is_clear and not may_be_channels else None


def _interpret(stored: Stored, page: tifffile.TiffPage, part: str) -> Stored:
    """Turn samples into grey or RGB with black at zero, and straight alpha."""
    assert stored.picture
    kind, picture, layout = page.photometric, stored.picture, stored.layout or ""
    is_unsigned = stored.dtype in (np.uint8, np.uint16)
    is_contiguous = stored.shape[-1] == page.samplesperpixel

    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None and layout.endswith("HW"):
        # Entries have 16 bits, though some writers fill only the low 8.
        colours = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)

        def fill_colours(out: NDArray[Any]) -> None:
            colours.take(stored.load(), axis=0, out=out, mode="clip")

        if stored.dtype.kind in "bu" and colours.shape[1:] == (3,) and "C" not in layout:
            shape = (*stored.shape, 3)
            return filled_by(fill_colours, "tiff", np.uint8, shape, f"{layout}C", picture)

    if kind == PHOTOMETRIC.SEPARATED and (stored.dtype, layout) == (np.uint8, "HWC"):

        def fill_from_inks(out: NDArray[Any]) -> None:
            out[...] = cmyk.to_rgb(stored.load(), picture.profile)

        if is_contiguous and page.samplesperpixel == 4:
            shape, in_rgb = (*stored.shape[:2], 3), replace(picture, profile=None)
            return filled_by(fill_from_inks, "tiff", np.uint8, shape, layout, in_rgb)

    is_jpeg_colour = (kind, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG)
    is_grey = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    if not (is_grey or is_jpeg_colour or kind == PHOTOMETRIC.RGB):
        raise unsupported(part, f"a TIFF in the colour model {getattr(kind, 'name', kind)}", _CURE)

    extra = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = is_unsigned and page.samplesperpixel == (2 if is_grey else 4) and "C" in layout
    has_alpha &= extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    # tifffile marks the bool arrays that it writes as white-is-zero, but means them as they are.
    is_negative = kind == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags
    is_negative &= is_unsigned or (stored.dtype == np.bool_ and not page.is_shaped)
    white = 2**page.bitspersample - 1

    def fill(out: NDArray[Any]) -> None:
        stored.decode(raw.bytes_of(out))
        samples = np.moveaxis(out, layout.index("C"), 0) if has_alpha else out
        colours = samples[:-1] if has_alpha else samples
        if has_alpha and extra == EXTRASAMPLE.ASSOCALPHA:
            colours[...] = np.rint(colours * (white / samples[-1].clip(1))).clip(0, white)
        if is_negative:
            colours[...] = white - colours
        if stored.dtype == np.uint8 and white in (3, 15):
            out *= 255 // white

    picture = replace(picture, alpha=has_alpha)
    return filled_by(fill, "tiff", stored.dtype, stored.shape, stored.layout, picture)
