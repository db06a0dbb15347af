"""Converts between a picture's levels and the light that they stand for, in which white is 1.

Little CMS says what a profile means. Nearly every profile is one transfer curve and a matrix, and
those are then applied from tables, which takes floats and deep pictures as quickly as 8 bits.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.pictures import colour
from gridwarp.contract.pictures.record import Picture

Floats = NDArray[np.float32]

_LEVELS = np.linspace(0, 1, 2**16)
_RAMP = np.linspace(0, 1, 2**12, dtype=np.float32)
_LATTICE = np.array(list(product(np.linspace(0, 1, 6), repeat=3)), np.float32)
# The way back is indexed by the fourth root of light, which gives the dark levels enough entries.
_ROOT_STEPS = 2**18
# Profiles hold their numbers in 16 bits, so two that mean the same differ by this much light.
_SAME_LIGHT = 5e-4


class Colours:
    """What the levels of a picture mean. Arrays have their one or three colours last.

    Attributes:
        curve: The light of evenly spaced levels of grey. It rises at every step.
        matrix: Takes a row of this picture's light to sRGB's. None if it is HDR, or is described by
            the tables of `profile`.
    """

    def __init__(
        self, curve: NDArray[Any], matrix: NDArray[Any] | None, profile: bytes | None = None
    ) -> None:
        self.curve = (np.maximum.accumulate(curve.clip(0, 1)) + 1e-7 * _LEVELS) / (1 + 1e-7)
        self.matrix = None if matrix is None else matrix.astype(np.float32)
        self.profile = profile
        self._tables: dict[int, Floats] = {}

    @property
    def is_hdr(self) -> bool:
        return self.matrix is None and self.profile is None

    @cached_property
    def is_linear(self) -> bool:
        return bool(abs(self.curve - _LEVELS).max() < _SAME_LIGHT)

    def to_light(self, levels: NDArray[Any], white: int) -> Floats:
        """Undo the transfer curve. Levels outside 0 to `white` saturate, unless it is linear."""
        if self.is_linear:
            return np.asarray(np.divide(levels, white, dtype=np.float32))
        if levels.dtype.kind != "u":
            levels, white = _steps(_saturated(levels / np.float32(white)), 2**16 - 1), 2**16 - 1
        if white not in self._tables:
            light = np.interp(np.linspace(0, 1, white + 1), _LEVELS, self.curve)
            self._tables[white] = light.astype(np.float32)
        return self._tables[white].take(levels, mode="clip")

    def to_levels(self, light: NDArray[Any], white: int) -> Floats:
        """Apply the transfer curve. The levels are not rounded, and saturate at 0 and `white`."""
        root = _saturated(light)
        np.sqrt(np.sqrt(root, out=root), out=root)
        levels = self._inverse.take(_steps(root, _ROOT_STEPS), mode="clip")
        levels *= white
        return levels

    def to_srgb_light(self, levels: NDArray[Any], white: int) -> Floats:
        """Give the light in sRGB's primaries. It is negative for colours that those cannot mix."""
        if self.profile is None or levels.shape[-1] == 1:
            light = self.to_light(levels, white)
            return light if self.matrix is None or light.shape[-1] == 1 else light @ self.matrix
        return _ask_profile(self.profile, _saturated(levels / np.float32(white)))

    @cached_property
    def _inverse(self) -> Floats:
        light = np.linspace(0, 1, _ROOT_STEPS + 1) ** 4
        return np.interp(light, self.curve, _LEVELS).astype(np.float32)


@lru_cache(maxsize=4)
def _of_curve(curve: Callable[[NDArray[Any]], NDArray[Any]]) -> Colours:
    return Colours(curve(_LEVELS), np.eye(3) if curve is colour.SRGB_CURVE else None)


def srgb() -> Colours:
    return _of_curve(colour.SRGB_CURVE)


def colours_of(picture: Picture, channels: int) -> Colours | None:
    """Read a picture's profile or colour tags. Without any, or with broken ones, it is sRGB.

    Return None for tags of a narrow range or of a logarithmic curve.
    """
    if not colour.fits_a_profile(picture):
        curve = colour.hdr_curve(picture)
        return _of_curve(curve) if curve else None
    profile = colour.rgb_profile(picture, channels)
    return _of_profile(profile) if profile else srgb()


@lru_cache(maxsize=8)
def _of_profile(profile: bytes) -> Colours:
    import imagecodecs

    probes = np.vstack([np.eye(3, dtype=np.float32), _LATTICE, _RAMP[:, None].repeat(3, 1)])
    try:
        seen = np.nan_to_num(_ask_profile(profile, probes), posinf=1, neginf=0)
    except imagecodecs.CmsError:
        return srgb()
    matrix, greys = seen[:3], seen[-len(_RAMP) :]
    curve = np.interp(_LEVELS, _RAMP, greys[:, 1])
    for each in srgb(), Colours(curve, matrix):
        if abs(each.to_srgb_light(probes, 1) - seen).max() < _SAME_LIGHT:
            return each
    return Colours(curve, None, profile)


def bytes_in_srgb(profile: bytes, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Convert K×3 or K×4 pixels by a profile. Little CMS has quick ways for 8 bits."""
    import imagecodecs

    space, target = "rgba"[: pixels.shape[1]], imagecodecs.cms_profile("srgb")
    how: dict[str, Any] = {"colorspace": space, "outcolorspace": space}
    converted = imagecodecs.cms_transform(pixels[np.newaxis], profile, target, **how)[0]
    converted[:, 3:] = pixels[:, 3:]
    return np.asarray(converted)


def _ask_profile(profile: bytes, levels: Floats) -> Floats:
    """Have Little CMS convert levels from 0 to 1 into the light of sRGB's primaries."""
    import imagecodecs

    how: dict[str, Any] = {"colorspace": "rgb", "outcolorspace": "rgb"}
    light = imagecodecs.cms_transform(levels.reshape(1, -1, 3), profile, _linear_srgb(), **how)
    return light.reshape(levels.shape)


@lru_cache(maxsize=1)
def _linear_srgb() -> bytes:
    return colour.linear_profile(colour.SRGB_PRIMARIES) or b""


def _saturated(values: NDArray[Any]) -> Floats:
    """Copy values into the range from 0 to 1."""
    return np.asarray(values.clip(0, 1), np.float32)


def _steps(shares: Floats, count: int) -> NDArray[np.intp]:
    """Round shares of a range, which are overwritten, to the nearest of `count` steps."""
    shares *= count
    shares += 0.5
    with np.errstate(invalid="ignore"):  # NaN becomes some index, which `take` clips.
        return shares.astype(np.intp)
