"""TIFF, through tifffile: pictures, float arrays, and pages as a volume."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from gridwarp.contract.calls import bytes_in
from gridwarp.contract.options import Options
from gridwarp_service.formats import _cmyk, _exif, _raw, _tiff_checks
from gridwarp_service.formats._buffer_file import BufferFile
from gridwarp_service.formats._encoded import (
    Encoded,
    Picture,
    blaming_the_file,
    damaged,
    filled_by,
    unsupported,
)
from gridwarp_service.formats._record import FileFormat, PictureWriter

_AXES = {"Y": "H", "X": "W", "S": "C", "C": "C", "T": "N"}
_MAX_GUESSED_CHANNELS = 4
_CURE = "Send it as grey or RGB, in integers or floats"


def probe(data: memoryview, part: str) -> Encoded:
    """Describe the file's stack of pages. Its `layout` is None where the axes leave doubt."""
    with _open(data, part) as file:
        _tiff_checks.check_directories(file, data, part)
        stacks = _stacks(file, part)
        _tiff_checks.check_pixels(stacks, data, part)
        page = stacks[0].keyframe
        shape, axes = tuple(map(int, stacks[0].shape)), stacks[0].axes
        if len(stacks) > 1:
            shape, axes = (len(stacks), *shape), f"I{axes}"
        picture = Picture(
            orientation=_exif.valid(page.tags.valueof("Orientation")),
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
        encoded = filled_by(fill, "tiff", dtype, shape, _name_axes(axes, shape), picture)
        return _interpret(encoded, page, part)


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    """Write [D×]H×W×C values uncompressed, a page for each slice."""
    pixels = _raw.without_bfloat16(pixels)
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
    with stream, blaming_the_file(part, "TIFF"), tifffile.TiffFile(stream, **alone) as file:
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


def _name_axes(axes: str, shape: tuple[int, ...]) -> str | None:
    layout = "".join(_AXES.get(axis, "D") for axis in axes)
    # tifffile writes H×W×2 as H pages of W×2, and calls the axis that it knows nothing about Q.
    may_be_channels = axes == "QYX" and shape[-1] <= _MAX_GUESSED_CHANNELS
    is_clear = len(set(layout)) == len(layout) and {"H", "W"} <= set(layout)
    return layout if is_clear and not may_be_channels else None


def _interpret(encoded: Encoded, page: tifffile.TiffPage, part: str) -> Encoded:
    """Turn samples into grey or RGB, or refuse their colour model."""
    kind, layout = page.photometric, encoded.layout or ""
    if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return _from_light(encoded, page, colours=1)
    # libjpeg has converted YCbCr already.
    if kind == PHOTOMETRIC.RGB or (kind, page.compression) == (PHOTOMETRIC.YCBCR, COMPRESSION.JPEG):
        return _from_light(encoded, page, colours=3)
    is_indexed = encoded.dtype.kind in "bu" and layout.endswith("HW") and "C" not in layout
    if kind == PHOTOMETRIC.PALETTE and is_indexed and page.colormap is not None:
        return _from_palette(encoded, page.colormap)
    is_cmyk = encoded.dtype == np.uint8 and layout == "HWC" and encoded.shape[2] == 4
    if kind == PHOTOMETRIC.SEPARATED and is_cmyk:
        return _from_inks(encoded)
    raise unsupported(part, f"a TIFF in the colour model {getattr(kind, 'name', kind)}", _CURE)


def _from_light(encoded: Encoded, page: tifffile.TiffPage, colours: int) -> Encoded:
    """The samples with black at zero and straight alpha. Floats are data, and stay as they are."""
    assert encoded.picture
    layout, is_unsigned = encoded.layout or "", encoded.dtype in (np.uint8, np.uint16)
    extra = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = is_unsigned and page.samplesperpixel == colours + 1 and "C" in layout
    has_alpha &= extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    is_negative = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
    # tifffile marks the bool arrays that it writes as white-is-zero, but means them as they are.
    is_negative &= is_unsigned or (encoded.dtype == np.bool_ and not page.is_shaped)
    white = 2**page.bitspersample - 1

    def fill(out: NDArray[Any]) -> None:
        encoded.decode(bytes_in(out))
        samples = np.moveaxis(out, layout.index("C"), 0) if has_alpha else out
        light = samples[:-1] if has_alpha else samples
        if has_alpha and extra == EXTRASAMPLE.ASSOCALPHA:
            light[...] = np.rint(light * (white / samples[-1].clip(1))).clip(0, white)
        if is_negative:
            light[...] = white - light
        if encoded.dtype == np.uint8 and white in (3, 15):
            out *= 255 // white

    picture = replace(encoded.picture, alpha=has_alpha)
    return filled_by(fill, "tiff", encoded.dtype, encoded.shape, encoded.layout, picture)


def _from_palette(encoded: Encoded, colormap: NDArray[Any]) -> Encoded:
    # Entries have 16 bits, though some writers fill only the low 8.
    colours = (colormap.reshape(3, -1).T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)

    def fill(out: NDArray[Any]) -> None:
        colours.take(encoded.load(), axis=0, out=out, mode="clip")

    shape, layout = (*encoded.shape, 3), f"{encoded.layout}C"
    return filled_by(fill, "tiff", np.uint8, shape, layout, encoded.picture)


def _from_inks(encoded: Encoded) -> Encoded:
    assert encoded.picture
    profile, picture = encoded.picture.profile, replace(encoded.picture, profile=None)

    def fill(out: NDArray[Any]) -> None:
        out[...] = _cmyk.to_rgb(encoded.load(), profile)

    return filled_by(fill, "tiff", np.uint8, (*encoded.shape[:2], 3), "HWC", picture)


FORMAT = FileFormat(
    "TIFF",
    rb"II[*+]\0|MM\0[*+]",
    probe,
    PictureWriter(encode, range(1, 65_535), 2**32 - 1, None, holds_volume=True, holds_palette=True),
    holds_fields=True,
    suggests_layout=True,
)
