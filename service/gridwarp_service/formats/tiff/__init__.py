"""TIFF, read by tifffile: pictures, float arrays, and pages as a volume or a batch."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gridwarp.contract.calls import bytes_in
from gridwarp.contract.pictures import WRITERS, Picture, Place, Resolution
from gridwarp.contract.pictures.tiff import GDAL_NODATA, MICRONS_PER_INCH, XMP, read_nodata
from gridwarp_service.formats import _colours, _tags
from gridwarp_service.formats._format import (
    BufferFile,
    Encoded,
    FileFormat,
    blaming_the_file,
    damaged,
    filled_by,
    unsupported,
)
from gridwarp_service.formats._layouts import MAX_GUESSED_CHANNELS
from gridwarp_service.formats.tiff import _checks, _libtiff, _old_jpeg, _strips

_AXES = {"Y": "H", "X": "W", "S": "C", "C": "C", "T": "N"}
_UNNAMED_AXES = ("I", "Q")
_UNITS_PER_INCH = {
    **dict.fromkeys(["micron", "microns", "um", "µm", r"\u00B5m"], MICRONS_PER_INCH),
    **{"nm": 25.4e6, "mm": 25.4, "cm": 2.54, "inch": 1},
}
# Some microscopes' files name other files, which must not be looked for on this host. Some slide
# scanners' hold XML, which tifffile would expand without limit.
_AS_PLAIN_TIFF: dict[str, Any] = dict.fromkeys(
    ["_multifile", "is_mmstack", "is_ndtiff", "is_philips", "is_scn"], False
)

_CURE = "Send it as grey or RGB, in integers or floats"


def probe(data: memoryview, part: str) -> Encoded:
    """Describe the file's stack of pages. Its `layout` is None where the axes leave doubt."""
    with blaming_the_file(part, "TIFF"):
        _checks.check_directories(data)
    with _open(data, part) as file:
        ome = _checks.read_ome_xml(xml, len(file.pages)) if (xml := file.ome_metadata) else {}
        stacks = _stacks(file, part)
        _checks.check_pixels(stacks, data, part)
        page = stacks[0].keyframe
        if page.dtype is None or page.dtype.kind not in "biuf":
            what = "a TIFF whose samples are no real numbers of one size"
            raise unsupported(part, what, _CURE)
        shape, axes = tuple(map(int, stacks[0].shape)), stacks[0].axes
        if len(stacks) > 1:
            shape, axes = (len(stacks), *shape), f"I{axes}"
        if axes.startswith(_UNNAMED_AXES) and _is_of_a_document(page):
            axes = f"T{axes[1:]}"
        if _old_jpeg.is_grey(page) and "S" in axes:
            at = axes.index("S")
            shape, axes = shape[:at] + shape[at + 1 :], axes.replace("S", "")
        if _libtiff.is_ycbcr(page) and "SYX" in axes:  # libtiff interleaves planes.
            shape, axes = (*shape[:-3], *shape[-2:], shape[-3]), axes.replace("SYX", "YXS")
        picture = replace(
            _read_tags(page, ome),
            profile=profile if isinstance(profile := page.iccprofile, bytes) else None,
            has_plain_pages=axes.startswith(_UNNAMED_AXES),
        )

        def fill(out: NDArray[Any]) -> None:
            if not _decode(data, part, out, is_trimmed=False):
                _decode(_trimmed(data, part), part, out, is_trimmed=True)

        dtype = np.dtype(page.dtype.name)
        samples = filled_by(fill, "tiff", dtype, shape, _name_axes(axes, shape), picture)
        encoded = _interpret_colours(samples, page, part)
        nodata = read_nodata(page.tags.valueof(GDAL_NODATA), is_fp32=dtype == np.float32)
        if encoded.indices:
            return replace(encoded, indices=replace(encoded.indices, nodata=nodata))
        # Other samples are converted, and so would not match it.
        are_kept = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        return replace(encoded, nodata=nodata if are_kept else None)


def _decode(data: memoryview, part: str, out: NDArray[Any], *, is_trimmed: bool) -> bool:
    """Decode every page into `out`. Return False if that may have failed for spare bytes alone."""
    with _open(data, part) as file:
        stacks = _stacks(file, part)
        _checks.check_segments(stacks, data)
        has_plain_strips = all(_strips.can_be_trimmed(each.keyframe) for each in stacks)
        if is_trimmed and not has_plain_strips:
            raise ValueError("its pages or their tags overlap one another")
        try:
            if _libtiff.must_decode(stacks[0].keyframe):
                _libtiff.decode(data, stacks, out)
                return True
            for stack, place in zip(stacks, out if len(stacks) > 1 else [out], strict=True):
                # tifffile changes the shape of its `out`, so it gets a view of its own.
                place[...] = stack.asarray(out=place.view(), maxworkers=1)
        except (RuntimeError, ValueError):  # The first is the base of every codec's error.
            if is_trimmed or not has_plain_strips:
                raise
            return False
    return True


def _trimmed(data: memoryview, part: str) -> memoryview:
    """Copy the file without what its last strips hold beyond their rows, and check the copy."""
    copy = io.BytesIO(data)
    with blaming_the_file(part, "TIFF"), tifffile.TiffFile(copy, **_AS_PLAIN_TIFF) as file:
        stacks = _stacks(file, part)
        pages = [(page.aspage(), each.keyframe) for each in stacks for page in each if page]
        if any(page.hash != key.hash for page, key in pages):
            raise ValueError("its pages are not stored alike")
        _strips.trim(copy, data, (page for page, _ in pages), sum(each.nbytes for each in stacks))
    probe(trimmed := copy.getbuffer(), part)  # New tags may have overwritten others.
    return trimmed


@contextmanager
def _open(data: memoryview, part: str) -> Iterator[tifffile.TiffFile]:
    stream: Any = BufferFile(data)
    with (
        stream,
        blaming_the_file(part, "TIFF"),
        tifffile.TiffFile(stream, **_AS_PLAIN_TIFF) as file,
    ):
        yield file


def _stacks(file: tifffile.TiffFile, part: str) -> list[tifffile.TiffPageSeries]:
    """List the runs of equal pages, without previews. Appended pages each make their own run."""
    stacks = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if not stacks:
        raise damaged(part, "TIFF", "it has no pages")
    kinds = {
        (s.shape, s.dtype, s.keyframe.photometric, _old_jpeg.is_used(s.keyframe)) for s in stacks
    }
    if len(kinds) > 1:
        what = "a TIFF whose pages differ in size or type, so no volume"
        raise unsupported(part, what, "Send each page as an image of its own")
    return stacks


def _is_of_a_document(page: tifffile.TiffPage) -> bool:
    is_tagged = page.is_multipage or "PageNumber" in page.tags
    return is_tagged or _is_bilevel(page)


def _read_tags(page: tifffile.TiffPage, ome: Mapping[str, str]) -> Picture:
    tag = page.tags.valueof
    xmp = xmp.encode() if isinstance(xmp := tag(XMP), str) else xmp
    xmp = xmp if isinstance(xmp, bytes) else b""
    picture = _tags.describe_tags(tag, xmp, page.imagewidth, page.imagelength)
    resolution = _read_calibration(page, ome) or picture.resolution
    return replace(picture, resolution=resolution, place=Place.read(tag))


def _read_calibration(page: tifffile.TiffPage, ome: Mapping[str, str]) -> Resolution | None:
    """Read the size of a microscope's voxels, which OME and ImageJ keep in a description."""
    with suppress(KeyError, ValueError, TypeError, ZeroDivisionError):
        if ome:
            sizes = {"PhysicalSizeZ": "nan"} | dict(ome)
            x, y, z = (
                _UNITS_PER_INCH[ome.get(f"{name}Unit", "µm")] / float(sizes[name])
                for name in ("PhysicalSizeX", "PhysicalSizeY", "PhysicalSizeZ")
            )
            return Resolution.of(x, y, 1, None if math.isnan(z) else z)
        imagej = page.parent.imagej_metadata or {}
        unit = imagej["unit"]
        if imagej.get("yunit", unit) == unit:
            depth = float(imagej.get("spacing", 1)) / _UNITS_PER_INCH[imagej.get("zunit", unit)]
            z = 1 / abs(depth) / _UNITS_PER_INCH[unit]
            return Resolution.of(*_tags.dots_per_unit(page.tags.valueof), _UNITS_PER_INCH[unit], z)
    return None


def _name_axes(axes: str, shape: tuple[int, ...]) -> str | None:
    layout = "".join(_AXES.get(axis, "D") for axis in axes)
    # tifffile writes H×W×2 as H pages of W×2, and calls the axis that it knows nothing about Q.
    may_be_channels = axes == "QYX" and shape[-1] <= MAX_GUESSED_CHANNELS
    is_clear = len(set(layout)) == len(layout) and {"H", "W"} <= set(layout)
    return layout if is_clear and not may_be_channels else None


def _interpret_colours(encoded: Encoded, page: tifffile.TiffPage, part: str) -> Encoded:
    """Describe the samples converted to grey or RGB, or refuse their colour model."""
    kind, layout = page.photometric, encoded.layout or ""
    if kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return _from_grey_or_rgb(encoded, page, colours=1)
    is_bytes = encoded.dtype == np.uint8 and page.bitspersample == 8 and "C" in layout
    # YCbCr is converted as it is decoded.
    is_ycbcr = kind == PHOTOMETRIC.YCBCR and is_bytes and page.samplesperpixel == 3
    if kind == PHOTOMETRIC.RGB or is_ycbcr:
        return _from_grey_or_rgb(encoded, page, colours=3)
    is_indexed = encoded.dtype.kind in "bu" and layout.endswith("HW") and "C" not in layout
    if kind == PHOTOMETRIC.PALETTE and is_indexed and page.colormap is not None:
        return _from_palette(encoded, page.colormap)
    if kind == PHOTOMETRIC.SEPARATED and is_bytes and page.samplesperpixel == 4:
        return _from_cmyk(encoded, layout)
    model = f"the colour model {getattr(kind, 'name', kind)}"
    samples = f"{page.samplesperpixel} samples of {page.bitspersample} bits"
    raise unsupported(part, f"a TIFF in {model}, with {samples}", _CURE)


def _is_bilevel(page: tifffile.TiffPage) -> bool:
    """Tell whether a page is a black-and-white picture, not a bool array that tifffile wrote."""
    return page.bitspersample == 1 and not page.parent.is_shaped


def _from_grey_or_rgb(encoded: Encoded, page: tifffile.TiffPage, colours: int) -> Encoded:
    """Describe the samples with black at zero and straight alpha. Floats stay as they are."""
    assert encoded.picture
    layout, is_unsigned = encoded.layout or "", encoded.dtype in (np.uint8, np.uint16)
    extra = page.extrasamples[-1] if page.extrasamples else None
    has_alpha = page.samplesperpixel == colours + 1 and "C" in layout
    has_alpha &= extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    is_negative = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
    # tifffile marks the bool arrays that it writes as white-is-zero, but means them as they are.
    is_negative &= is_unsigned or _is_bilevel(page)
    # tifffile stretches samples of several sizes, such as 5, 6 and 5 bits, over their dtype.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8 * encoded.dtype.itemsize
    white = 2 ** min(bits, 64) - 1
    is_stretched = encoded.dtype == np.uint8 and white in (3, 15)  # As in a PNG.

    def fill(out: NDArray[Any]) -> None:
        encoded.decode(bytes_in(out))
        samples = np.moveaxis(out, layout.index("C"), 0) if has_alpha else out
        light = samples[:-1] if has_alpha else samples
        if has_alpha and is_unsigned and extra == EXTRASAMPLE.ASSOCALPHA:
            light[...] = np.rint(light * (white / samples[-1].clip(1))).clip(0, white)
        if is_negative:
            light[...] = ~light if white == 1 else white - light
        if is_stretched:
            out *= 255 // white

    is_short = (is_unsigned and bits % 8 and not is_stretched) or _is_bilevel(page)
    picture = replace(encoded.picture, alpha=has_alpha, white=white if is_short else None)
    if has_alpha and encoded.dtype.kind == "f" and extra == EXTRASAMPLE.ASSOCALPHA:
        picture = replace(picture, is_premultiplied=True)
    return filled_by(fill, "tiff", encoded.dtype, encoded.shape, encoded.layout, picture)


def _from_palette(encoded: Encoded, colormap: NDArray[Any]) -> Encoded:
    assert encoded.picture
    # Entries have 16 bits, though some writers fill only the low 8.
    colours = (colormap.reshape(3, -1).T >> (8 if colormap.max() > 255 else 0)).astype(np.uint8)

    def fill(out: NDArray[Any]) -> None:
        colours.take(encoded.load(), axis=0, out=out, mode="clip")

    def fill_indices(out: NDArray[Any]) -> None:
        out[...] = encoded.load()

    shape, layout = (*encoded.shape, 3), f"{encoded.layout}C"
    coloured = filled_by(fill, "tiff", np.uint8, shape, layout, encoded.picture)
    if encoded.dtype.itemsize > 1:
        return coloured
    palette = np.pad(colours[:256], [(0, 0), (0, 1)], constant_values=255).tobytes()
    labels = replace(encoded.picture, palette=palette)
    indices = filled_by(fill_indices, "tiff", np.uint8, encoded.shape, encoded.layout, labels)
    return replace(coloured, indices=indices)


def _from_cmyk(encoded: Encoded, layout: str) -> Encoded:
    assert encoded.picture
    profile, picture = encoded.picture.profile, replace(encoded.picture, profile=None)
    sides = [side for axis, side in zip(layout, encoded.shape, strict=True) if axis != "C"]

    def fill(out: NDArray[Any]) -> None:
        inks = np.moveaxis(encoded.load(), layout.index("C"), -1).reshape(-1, sides[-1], 4)
        out[...] = _colours.cmyk_to_rgb(inks, profile).reshape(out.shape)

    return filled_by(fill, "tiff", np.uint8, (*sides, 3), f"{layout.replace('C', '')}C", picture)


FORMAT = FileFormat(
    "TIFF",
    rb"II[*+]\0|MM\0[*+]",
    probe,
    WRITERS["tiff"],
    holds_fields=True,
    suggests_layout=True,
    holds_series=True,
    heap_per_pixel=2,
)
