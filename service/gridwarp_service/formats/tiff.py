"""TIFF, through tifffile: pictures, float arrays, and pages as a volume or a batch."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from gridwarp.contract.pictures import WRITERS, Picture, Place, Resolution
from gridwarp.contract.pictures.tiff import GDAL_NODATA, MICRONS_PER_INCH, XMP, read_nodata
from gridwarp_service.formats import (
    _exif,
    _libtiff,
    _ome,
    _tiff_checks,
    _tiff_colours,
    _tiff_directories,
    _tiff_segments,
)
from gridwarp_service.formats._buffer_file import BufferFile
from gridwarp_service.formats._encoded import (
    Encoded,
    blaming_the_file,
    damaged,
    filled_by,
    unsupported,
)
from gridwarp_service.formats._record import FileFormat

_AXES = {"Y": "H", "X": "W", "S": "C", "C": "C", "T": "N"}
_UNNAMED_AXES = ("I", "Q")
_MAX_GUESSED_CHANNELS = 4
_UNITS_PER_INCH = {
    **dict.fromkeys(["micron", "microns", "um", "µm", r"\u00B5m"], MICRONS_PER_INCH),
    **{"nm": 25.4e6, "mm": 25.4, "cm": 2.54, "inch": 1},
}
# Some microscopes' files name other files, which must not be looked for on this host. Some slide
# scanners' hold XML, which tifffile would expand without limit.
_AS_PLAIN_TIFF: dict[str, Any] = dict.fromkeys(
    ["_multifile", "is_mmstack", "is_ndtiff", "is_philips", "is_scn"], False
)


def probe(data: memoryview, part: str) -> Encoded:
    """Describe the file's stack of pages. Its `layout` is None where the axes leave doubt."""
    with blaming_the_file(part, "TIFF"):
        _tiff_directories.check(data)
    with _open(data, part) as file:
        ome = _ome.read_description(xml, len(file.pages)) if (xml := file.ome_metadata) else {}
        stacks = _stacks(file, part)
        _tiff_checks.check_pixels(stacks, data, part)
        page = stacks[0].keyframe
        if page.dtype is None or page.dtype.kind not in "biuf":
            what = "a TIFF whose samples are no real numbers of one size"
            raise unsupported(part, what, _tiff_colours.CURE)
        shape, axes = tuple(map(int, stacks[0].shape)), stacks[0].axes
        if len(stacks) > 1:
            shape, axes = (len(stacks), *shape), f"I{axes}"
        if axes.startswith(_UNNAMED_AXES) and _is_of_a_document(page):
            axes = f"T{axes[1:]}"
        if _libtiff.is_ycbcr(page) and "SYX" in axes:  # libtiff interleaves planes.
            shape, axes = (*shape[:-3], *shape[-2:], shape[-3]), axes.replace("SYX", "YXS")
        picture = replace(
            _read_tags(page, ome),
            profile=profile if isinstance(profile := page.iccprofile, bytes) else None,
            has_plain_pages=axes.startswith(_UNNAMED_AXES),
        )

        def fill(out: NDArray[Any]) -> None:
            with _open(data, part) as file:
                stacks = _stacks(file, part)
                _tiff_segments.check(stacks, data)
                if _libtiff.must_decode(stacks[0].keyframe):
                    _libtiff.decode(data, stacks, out)
                    return
                for stack, place in zip(stacks, out if len(stacks) > 1 else [out], strict=True):
                    # tifffile changes the shape of its `out`, so it gets a view of its own.
                    place[...] = stack.asarray(out=place.view(), maxworkers=1)

        dtype = np.dtype(page.dtype.name)
        samples = filled_by(fill, "tiff", dtype, shape, _name_axes(axes, shape), picture)
        encoded = _tiff_colours.interpret(samples, page, part)
        nodata = read_nodata(page.tags.valueof(GDAL_NODATA), is_fp32=dtype == np.float32)
        if encoded.indices:
            return replace(encoded, indices=replace(encoded.indices, nodata=nodata))
        # Other samples are converted, and so would not match it.
        are_kept = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        return replace(encoded, nodata=nodata if are_kept else None)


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
    """The runs of equal pages, without previews. A writer that appends makes one for each page."""
    stacks = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if not stacks:
        raise damaged(part, "TIFF", "it has no pages")
    if len({(s.shape, s.dtype, s.keyframe.photometric) for s in stacks}) > 1:
        what = "a TIFF whose pages differ in size or type, so no volume"
        raise unsupported(part, what, "Send each page as an image of its own")
    return stacks


def _is_of_a_document(page: tifffile.TiffPage) -> bool:
    is_tagged = page.is_multipage or "PageNumber" in page.tags
    return is_tagged or _tiff_colours.is_bilevel(page)


def _read_tags(page: tifffile.TiffPage, ome: Mapping[str, str]) -> Picture:
    tag = page.tags.valueof
    xmp = xmp.encode() if isinstance(xmp := tag(XMP), str) else xmp
    xmp = xmp if isinstance(xmp, bytes) else b""
    picture = _exif.describe_tags(tag, xmp, page.imagewidth, page.imagelength)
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
            return Resolution.of(*_exif.dots_per_unit(page.tags.valueof), _UNITS_PER_INCH[unit], z)
    return None


def _name_axes(axes: str, shape: tuple[int, ...]) -> str | None:
    layout = "".join(_AXES.get(axis, "D") for axis in axes)
    # tifffile writes H×W×2 as H pages of W×2, and calls the axis that it knows nothing about Q.
    may_be_channels = axes == "QYX" and shape[-1] <= _MAX_GUESSED_CHANNELS
    is_clear = len(set(layout)) == len(layout) and {"H", "W"} <= set(layout)
    return layout if is_clear and not may_be_channels else None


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
