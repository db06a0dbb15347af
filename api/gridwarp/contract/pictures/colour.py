"""Converts between the two ways to tag a picture's colours: PNG's chunks and ICC profiles."""

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.pictures import png
from gridwarp.contract.pictures.record import Picture, Writer

PNG_CHUNKS = {b"cICP": 4, b"sRGB": 1, b"gAMA": 4, b"cHRM": 32, b"mDCV": 24, b"cLLI": 8}
"""The chunks of `Picture.png_colour`, with their lengths."""
PNG_UNIT = 100_000
"""What 1 is in `gAMA` and `cHRM`."""

ADOBE_RGB = b"".join(
    png.chunk(b"gAMA", struct.pack(">I", 45_471))
    + png.chunk(
        b"cHRM", struct.pack(">8I", 31_270, 32_900, 64_000, 33_000, 21_000, 71_000, 15_000, 6_000)
    )
)

SRGB = b"".join(png.chunk(b"sRGB", b"\0"))
LINEAR = b"".join(png.chunk(b"gAMA", struct.pack(">I", PNG_UNIT)))

_Curve = Callable[[NDArray[Any]], NDArray[Any]]
_SPACE, _DATE, _GREY, _RGB = slice(16, 20), slice(24, 36), b"GRAY", b"RGB "
_LEVELS = np.linspace(0, 1, 1024)


def _light(levels: NDArray[Any], power: float, offset: float = 0, slope: float = 1) -> NDArray[Any]:
    """Undo a transfer curve: a power, which with an `offset` starts as a straight line."""
    curved = ((levels + offset) / (1 + offset)) ** power
    # The line touches the curve at this level.
    return np.asarray(np.where(levels * (power - 1) < offset, levels / slope, curved))


# By their numbers in ITU-T H.273: the x and y of white, red, green and blue, and then the curves.
_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_PRIMARIES: dict[int, tuple[float, ...]] = {
    1: (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06),
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    7: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    22: (*_D65, 0.63, 0.34, 0.295, 0.605, 0.155, 0.077),
}
_CURVES: dict[int, _Curve] = {
    **dict.fromkeys((1, 6, 11, 14, 15), partial(_light, power=1 / 0.45, offset=0.099, slope=4.5)),
    4: partial(_light, power=2.2),
    5: partial(_light, power=2.8),
    7: partial(_light, power=1 / 0.45, offset=0.1115, slope=4),
    8: partial(_light, power=1),
    13: partial(_light, power=2.4, offset=0.055, slope=12.92),
}
SRGB_CODES = _SRGB_PRIMARIES, _SRGB_CURVE = 1, 13
UNSPECIFIED = 2
SRGB_PRIMARIES, SRGB_CURVE = _PRIMARIES[_SRGB_PRIMARIES], _CURVES[_SRGB_CURVE]


def _perceptual_quantiser(levels: NDArray[Any]) -> NDArray[Any]:
    """Undo PQ, as ITU-R BT.2100 defines it. 1 is 10,000 cd/m²."""
    root = levels ** (32 / 2523)
    return np.asarray((np.maximum(128 * root - 107, 0) / (2413 - 2392 * root)) ** (8192 / 1305))


def _hybrid_log_gamma(levels: NDArray[Any]) -> NDArray[Any]:
    """Undo HLG, as ITU-R BT.2100 defines it. That gives the light of the scene."""
    logarithmic = (np.exp((levels - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.asarray(np.where(levels <= 0.5, levels**2 / 3, logarithmic))


_HDR_CURVES = {16: _perceptual_quantiser, 18: _hybrid_log_gamma}


def code_points(picture: Picture) -> tuple[int, int] | None:
    """Give the numbers of the primaries and the curve that a full-range picture is tagged with."""
    cicp = _chunks(picture.png_colour).get(b"cICP")
    return (cicp[0], cicp[1]) if cicp and cicp[3] else None


def hdr_curve(picture: Picture) -> _Curve | None:
    codes = code_points(picture)
    return _HDR_CURVES.get(codes[1]) if codes else None


def fits_a_profile(picture: Picture) -> bool:
    """Tell whether an ICC profile can express the picture's colour chunks. HDR cannot be."""
    cicp = _chunks(picture.png_colour).get(b"cICP")
    return not cicp or _named_by(cicp) is not None


def check_colours(picture: Picture, what: str, cure: str) -> None:
    """Refuse colour tags that would be lost in `what`, which holds only a profile."""
    if not fits_a_profile(picture):
        codes = "/".join(map(str, _chunks(picture.png_colour)[b"cICP"]))
        raise InvalidInputError(
            f"The image is tagged as HDR or as video (cICP {codes}), which {what} cannot say, so "
            f"its colours would look wrong. {cure}.",
            code="unwritable_result",
        )


def profile_for(writer: Writer, picture: Picture, channels: int) -> bytes | None:
    """Return the ICC profile to write with this many channels of the picture, if any fits."""
    is_colour = picture.palette is not None or not writer.holds_grey
    space = {1: _GREY, 3: _RGB}.get(3 if is_colour else channels - picture.alpha)
    return _profile_in(space, picture, channels, writer.holds_png_colour) if space else None


def rgb_profile(picture: Picture, channels: int) -> bytes | None:
    """Return an RGB profile that says what the picture's own profile or its colour chunks do."""
    return _profile_in(_RGB, picture, channels, keeps_chunks=False)


def linear_profile(primaries: tuple[float, ...]) -> bytes | None:
    """Write the profile of linear light, from the x and y of white, red, green and blue."""
    return _write(_RGB, primaries, None)


def _profile_in(space: bytes, picture: Picture, channels: int, keeps_chunks: bool) -> bytes | None:
    profile = picture.profile
    # In a PNG, `cICP` overrules a profile, and a profile overrules the other colour chunks.
    if not keeps_chunks and (not profile or b"cICP" in _chunks(picture.png_colour)):
        return _from_chunks(picture.png_colour, space) if picture.png_colour else None
    if profile and (profile[_SPACE], space) == (_GREY, _RGB) and channels - picture.alpha == 1:
        return _in_colour(profile)
    return profile if profile and profile[_SPACE] == space else None


def _chunks(png_colour: bytes) -> dict[bytes, bytes]:
    found = png.read_chunks(memoryview(png.SIGNATURE + png_colour))
    return {each.kind: bytes(each.content) for each in found}


def _named_by(cicp: bytes) -> tuple[tuple[float, ...], _Curve] | None:
    primaries, curve, _, is_full_range = cicp
    primaries = _SRGB_PRIMARIES if primaries == UNSPECIFIED else primaries
    curve = _SRGB_CURVE if curve == UNSPECIFIED else curve
    is_known = is_full_range and primaries in _PRIMARIES and curve in _CURVES
    return (_PRIMARIES[primaries], _CURVES[curve]) if is_known else None


@lru_cache(maxsize=16)
def _from_chunks(png_colour: bytes, space: bytes) -> bytes | None:
    """Build an ICC profile from a PNG's colour chunks. Return None for sRGB or invalid ones."""
    chunks = _chunks(png_colour)
    srgb = primaries, curve = SRGB_PRIMARIES, SRGB_CURVE
    if b"cICP" in chunks:
        primaries, curve = _named_by(chunks[b"cICP"]) or srgb
    elif b"sRGB" not in chunks:
        given = np.frombuffer(chunks.get(b"cHRM", bytes(32)), ">u4") / PNG_UNIT
        if given[1::2].min() > 0 and given.max() <= 1 and abs(given - primaries).max() > 1e-3:
            primaries = tuple(given.tolist())
        gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / PNG_UNIT
        # Writers put 1/2.2 for sRGB, beside its primaries or none.
        if 0.1 <= gamma <= 10 and (primaries != srgb[0] or abs(gamma - 1 / 2.2) > 0.01):
            curve = partial(_light, power=1 / gamma)
    return None if (primaries, curve) == srgb else _write(space, primaries, curve(_LEVELS))


def _in_colour(grey: bytes) -> bytes | None:
    """Write an RGB profile in which each grey looks as it does in a grey profile."""
    import imagecodecs

    ramp = np.arange(256, dtype=np.uint8)[np.newaxis]
    how: dict[str, Any] = {"colorspace": "gray", "outcolorspace": "rgb", "outdtype": np.float32}
    try:
        shown = imagecodecs.cms_transform(ramp, grey, imagecodecs.cms_profile("srgb"), **how)
    except imagecodecs.CmsError:  # As in viewers, a broken profile is passed over.
        return None
    levels = np.nan_to_num(shown[0, :, 1]).clip(0, 1)
    return _write(_RGB, SRGB_PRIMARIES, SRGB_CURVE(levels))


def _write(space: bytes, primaries: tuple[float, ...], light: NDArray[Any] | None) -> bytes | None:
    """Write a profile whose curve gives this `light` to evenly spaced levels, or is linear."""
    import imagecodecs

    white, *others = ([x, y, 1.0] for x, y in zip(primaries[::2], primaries[1::2], strict=True))
    how: dict[str, Any] = {"whitepoint": white, "primaries": np.ravel(others).tolist()}
    if light is None:
        how["gamma"] = 1.0
    else:
        how["transferfunction"] = np.rint(light * 65_535).astype(np.uint16)
    try:
        kind = "gray" if space == _GREY else "rgb"
        profile = bytearray(imagecodecs.cms_profile(kind, **how))
    except imagecodecs.CmsError:  # Its primaries lie on a line.
        return None
    # A fixed date, so that equal calls give equal files.
    profile[_DATE] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)
    return bytes(profile)
