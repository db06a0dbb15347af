"""ST maps, as compositors save them: a picture whose red and green run from 0 to 1 over the image.

Such a picture could also hold positions in pixels, so `map_units` must say which.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.options import FieldOptions
from gridwarp.contract.pictures import white_of
from gridwarp_service.formats import _tags
from gridwarp_service.formats._format import Encoded, filled_by, unsupported

# In pixels, at most one of the two components lies between 0 and 1, even for an image of one row.
_SUSPECT_SHARE, _SAMPLES = 0.55, 2**14


def units_of(field: Encoded, part: str, options: FieldOptions) -> str | None:
    """Give a field's `map_units`, from the call or from when it was stored. Only a map has them."""
    units = options.map_units or field.map_units
    if units == "st" and not part.startswith(("map", "field")):
        detail = f"`map_units=st` is for the `map` of remap, and `{part}` is none."
        raise InvalidInputError(f"{detail} Send an ST map there.", code="invalid_option")
    if field.format == "kitti" and part.startswith("map") and units != "pixels":
        raise InvalidInputError(
            f"`{part}` was read as a KITTI flow. For an ST map, store it with `map_units=st`.",
            code="invalid_field",
        )
    return units


def as_map(encoded: Encoded, part: str, options: FieldOptions, is_flat: bool) -> Encoded | None:
    """Describe the vectors of a picture that is, or may be, an ST map. None for any other file."""
    picture = encoded.picture
    may_be_map = options.map_units or part.startswith(("map", "field"))
    if not (picture and may_be_map and is_flat and encoded.layout in ("HWC", "CHW")):
        return None
    if picture.scan or encoded.dtype.kind not in "uf" or encoded.dtype == np.uint8:
        return None
    if (channels := encoded.shape[encoded.layout.index("C")]) > 4 and not picture.exr:
        return None  # An array whose vectors are first.
    if encoded.dtype.kind == "u":
        if options.map_units == "st":
            return _red_and_green(encoded, picture.white or white_of(encoded.dtype) or 0, part)
        if options.map_units or (encoded.format == "png" and part.startswith("field")):
            return None  # It may be in KITTI's encoding.
        raise _in_doubt(part, "a picture of integers")
    if not options.map_units and channels > 2:
        raise _in_doubt(part, f"a picture of {channels} channels")
    return _red_and_green(encoded, 1, part)


def _red_and_green(encoded: Encoded, white: int, part: str) -> Encoded:
    if not white:
        raise unsupported(part, f"a picture of {encoded.dtype}", "Send floats, or 16 bits")
    assert encoded.picture
    upright = _tags.upright(encoded.with_holes or encoded, encoded.picture.orientation)

    def fill(out: NDArray[Any]) -> None:
        np.divide(upright.load()[..., :2], white, out=out, dtype=out.dtype)

    dtype = np.promote_types(encoded.dtype, np.float32)
    vectors = filled_by(fill, encoded.format, dtype, (*upright.shape[:2], 2), "HWC")
    return replace(vectors, nodata=encoded.nodata)


def may_be_st(field: Encoded, part: str) -> bool:
    """Tell whether a map came in a picture format, with nothing said of its units."""
    return field.format in ("exr", "tiff") and not field.map_units and part.startswith("map")


def check_is_in_pixels(values: NDArray[Any], part: str) -> None:
    """Refuse a map's values if they are those of an ST map."""
    sample = values.ravel(order="K")[:: values.size // _SAMPLES | 1]
    if np.count_nonzero((sample > 0) & (sample < 1)) > _SUSPECT_SHARE * np.isfinite(sample).sum():
        raise _in_doubt(part, "a picture whose values run from 0 to 1")


def checked_as_decoded(field: Encoded, part: str) -> Encoded:
    def decode(out: memoryview) -> None:
        field.decode(out)
        check_is_in_pixels(np.frombuffer(out, field.dtype), part)

    return replace(field, decode=decode)


def _in_doubt(part: str, what: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{part}` is {what}, as an ST map is. Set `map_units=st` if it is one, or "
        "`map_units=pixels` if it holds positions in pixels.",
        code="invalid_field",
    )
