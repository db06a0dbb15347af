"""A picture's resolution, its place on a map, and the part of a sphere that it shows.

Each record's `moved` takes a 3×3 matrix from the picture's pixel centres to a result's, and returns
the record for that result, or None if no file could express it.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

METRES_PER_INCH = 0.0254
PIXEL_SCALE, TIEPOINTS, TRANSFORMATION = 33550, 33922, 34264
GEO_KEYS, GEO_DOUBLES, GEO_TEXT = 34735, 34736, 34737

_LEAST_DOTS, _MOST_DOTS = 1e-6, 2**31
_MOST_GEO_VALUES = 2**16
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2


class Resolution(NamedTuple):
    """Dots per inch."""

    x: float
    y: float
    is_absolute: bool = True
    """False where the file names no unit, and so gives only the shape of its pixels."""
    z: float | None = None
    """Slices per inch, in a microscope's file."""

    @classmethod
    def of(cls, x: float, y: float, per_inch: float | None, z: float | None = None) -> Self | None:
        """Build one from dots per unit and the units in an inch, which is None for no unit.

        Return None for values that are out of range or say nothing.
        """
        dots = [each * (per_inch or 1) for each in (x, y, z) if each is not None]
        if not all(_LEAST_DOTS < each < _MOST_DOTS for each in dots):
            return None
        if per_inch:
            return cls(dots[0], dots[1], True, None if z is None else dots[2])
        # Square pixels are what writers put when they know nothing.
        return None if math.isclose(x, y) else cls(x, y, False)

    @classmethod
    def per_metre(cls, x: int, y: int) -> Self | None:
        """Make one from whole dots per metre, of which 11,811 stand for exactly 300 per inch."""

        def per_inch(dots: int) -> float:
            whole = round(dots * METRES_PER_INCH)
            return whole if round(whole / METRES_PER_INCH) == dots else dots * METRES_PER_INCH

        return cls.of(per_inch(x), per_inch(y), 1)

    def moved(self, matrix: Matrix) -> Self | None:
        """Return the resolution after a 3×3 matrix, or after a volume's 4×4."""
        x, y = (abs(matrix[:2, :2]) @ (self.x, self.y)).tolist()
        z = self.z and self.z * (float(matrix[2, 2]) if len(matrix) == 4 else 1)
        return self.of(x, y, 1 if self.is_absolute else None, z)

    def rounded(self, per_inch: float, most: int) -> tuple[int, int] | None:
        """Round to whole dots per unit, or to a whole ratio if there is no unit.

        Return None unless both numbers are from 1 to `most`.
        """
        if self.is_absolute:
            x, y = round(self.x / per_inch), round(self.y / per_inch)
        else:
            x, y = Fraction(self.x / self.y).limit_denominator(1000).as_integer_ratio()
        return (x, y) if 0 < min(x, y) <= max(x, y) <= most else None


class Panorama(NamedTuple):
    """The part of the sphere that the upright picture shows, in fractions of the full panorama."""

    left: float
    top: float
    width: float
    height: float

    def moved(self, matrix: Matrix, old: tuple[int, ...], new: tuple[int, ...]) -> Self | None:
        """Return the part that a result shows. `old` and `new` are each (height, width)."""
        corners = np.array([[-0.5, -0.5, 1], [new[1] - 0.5, new[0] - 0.5, 1]])
        start, end = (np.linalg.solve(matrix, corners.T).T[:, :2] + 0.5) / old[::-1] * self[2:]
        (left, top), (width, height) = (start + self[:2]).tolist(), (end - start).tolist()
        slack = 0.5 * width / new[1], 0.5 * height / new[0]
        # Padding may reach beyond a pole, or more than once around.
        fits = width <= 1 + slack[0] and top >= -slack[1] and top + height <= 1 + slack[1]
        return type(self)(left, max(top, 0), width, height) if fits else None


class Place(NamedTuple):
    """A GeoTIFF's tags, which tie its pixels to a map."""

    scale: tuple[float, ...] = ()
    """The x, y and z of a pixel, with y running up the map."""
    tiepoints: tuple[float, ...] = ()
    """Six numbers each: a place in the picture, and its place on the map."""
    transformation: tuple[float, ...] = ()
    """4×4, row by row, in place of those two."""
    keys: tuple[int, ...] = ()
    doubles: tuple[float, ...] = ()
    text: bytes = b""
    """With `keys` and `doubles`, which map it is."""

    @classmethod
    def read(cls, tag: Callable[[int], Any]) -> Self | None:
        """Read the tags by their codes. None if they are absent, malformed or overlong."""
        if tag(TIEPOINTS) is None and tag(TRANSFORMATION) is None and tag(PIXEL_SCALE) is None:
            return None
        try:
            scale, tiepoints, transformation, keys, doubles = (
                _numbers(tag(code))
                for code in (PIXEL_SCALE, TIEPOINTS, TRANSFORMATION, GEO_KEYS, GEO_DOUBLES)
            )
        except (TypeError, ValueError):
            return None
        text = text.encode() if isinstance(text := tag(GEO_TEXT) or b"", str) else text
        fits = len(scale) in (0, 2, 3) and len(tiepoints) % 6 == 0
        fits &= len(transformation) in (0, 16) and all(0 <= key < 2**16 for key in keys)
        if not (fits and isinstance(text, bytes) and len(text) <= _MOST_GEO_VALUES):
            return None
        scale = scale and (*scale, 0.0)[:3]
        return cls(scale, tiepoints, transformation, tuple(map(int, keys)), doubles, text)

    def tags(self) -> list[tuple[int, str, int, Any, bool]]:
        """Return the tags as tifffile's `extratags`."""
        codes = PIXEL_SCALE, TIEPOINTS, TRANSFORMATION, GEO_KEYS, GEO_DOUBLES, GEO_TEXT
        tags = zip(codes, "dddHds", self, strict=True)
        return [(code, kind, len(values), values, False) for code, kind, values in tags if values]

    @np.errstate(all="ignore")
    def moved(self, matrix: Matrix) -> Self | None:
        # The picture's own coordinates start at the first pixel's corner, or else at its centre.
        origin = np.full(2, 0 if self._pixel_is_point() else 0.5)
        raster = np.eye(4)
        raster[:2, :2] = matrix[:2, :2]
        raster[:2, 3] = matrix[:2, 2] + origin - matrix[:2, :2] @ origin
        if not (self.scale or self.transformation):  # Each point stands by itself.
            points = np.reshape(self.tiepoints, (-1, 6))
            points[:, :2] = np.einsum("ij,pj->pi", raster[:2, :2], points[:, :2]) + raster[:2, 3]
            return self._with(tiepoints=points)
        to_map = self._to_map() @ np.linalg.inv(raster)
        is_unturned = matrix[0, 0] > 0 and matrix[1, 1] > 0
        if not (self._has_scale() and is_unturned):
            return self._with(transformation=to_map)
        corner = np.r_[0, 0, 0, to_map[:3, 3]] if self.tiepoints else np.empty(0)
        return self._with(scale=np.diag(to_map)[:3] * (1, -1, 1), tiepoints=corner)

    def _pixel_is_point(self) -> bool:
        entries = (self.keys[at : at + 4] for at in range(4, len(self.keys), 4))
        return (_RASTER_TYPE, 0, 1, _PIXEL_IS_POINT) in entries

    def _has_scale(self) -> bool:
        """Tell whether `scale` applies. As in GDAL, it overrules a matrix if it has a tiepoint."""
        return bool(self.scale and (self.tiepoints or not self.transformation))

    def _to_map(self) -> Matrix:
        if not self._has_scale():
            return np.reshape(self.transformation, (4, 4))
        steps, point = np.multiply(self.scale, (1, -1, 1)), np.array(self.tiepoints or (0.0,) * 6)
        to_map = np.diag([*steps, 1])
        to_map[:3, 3] = point[3:6] - steps * point[:3]
        return to_map

    def _with(self, **geometry: NDArray[Any]) -> Self | None:
        if not all(np.isfinite(values).all() for values in geometry.values()):
            return None
        fields: dict[str, Any] = {k: tuple(v.ravel().tolist()) for k, v in geometry.items()}
        return type(self)(**fields, keys=self.keys, doubles=self.doubles, text=self.text)


def _numbers(values: Any) -> tuple[float, ...]:
    numbers = np.ravel(() if values is None else values)
    if len(numbers) > _MOST_GEO_VALUES or not np.isfinite(numbers).all():
        raise ValueError("too many numbers, or some that are not finite")
    return tuple(numbers.astype(np.float64).tolist())
