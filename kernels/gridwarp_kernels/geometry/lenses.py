"""How each model of camera takes a ray to a pixel, and back.

A ray is (x right, y down, z forward). The pinhole and fisheye models are OpenCV's. What a camera
does not see is NaN.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Numbers = tuple[float, ...]

IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)

_ANGLES = np.linspace(0, np.pi / 2, 2**15, endpoint=False)
_NEWTON_STEPS, _NUDGE, _CLOSE_ENOUGH = 12, 1e-7, 1e-8


class Camera(NamedTuple):
    """Matrices are their nine numbers, row by row."""

    model: str
    size: tuple[int, int] | None = None
    """Height and width, if its calibration says."""
    matrix: Numbers = IDENTITY
    distortion: Numbers = ()
    rectification: Numbers = IDENTITY
    """Turns its rays into those of the rectified view."""
    projection: Numbers | None = None
    """The rectified view's matrix."""

    @property
    def distorts(self) -> bool:
        """Whether it has a lens that bends rays, so that finding a pixel's ray takes iteration."""
        return self.model == "fisheye" or any(self.distortion)


def to_pixels(camera: Camera, rays: Floats) -> tuple[Floats, Floats]:
    """Where 3×… rays fall."""
    x, y, z = rays
    if camera.model == "equirect":
        assert camera.size
        height, width = camera.size
        longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
        rows = (latitude / np.pi + 0.5) * height - 0.5
        # The poles lie half a pixel beyond the outermost rows, which see them all the same.
        return (longitude / (2 * np.pi) + 0.5) * width - 0.5, rows.clip(0, height - 1)
    x, y = _distort(camera, *rays[:2] / np.where(z > 0, z, np.nan))
    fx, _, cx, _, fy, cy, *_ = camera.matrix  # OpenCV's maps ignore a source's skew too.
    return fx * x + cx, fy * y + cy


def to_rays(camera: Camera, x: Floats, y: Floats) -> Floats:
    """What pixels see, as 3×… rays."""
    if camera.model == "equirect":
        assert camera.size
        height, width = camera.size
        longitude = ((x + 0.5) / width - 0.5) * 2 * np.pi
        latitude = ((y + 0.5) / height - 0.5) * np.pi
        level = np.cos(latitude)
        return np.stack([level * np.sin(longitude), np.sin(latitude), level * np.cos(longitude)])
    fx, skew, cx, _, fy, cy, *_ = camera.matrix
    y = (y - cy) / fy
    x = (x - cx - skew * y) / fx
    if camera.distorts:
        x, y = _undistort(camera, x, y)
    return np.stack([x, y, np.ones_like(x)])


def _distort(camera: Camera, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """From the plane z = 1 to the sensor, in focal lengths."""
    fold = _profile(camera.model, camera.distortion)[0][-1]
    r2 = x * x + y * y
    gain = np.where(r2 <= fold**2, _gain(camera.model, camera.distortion, r2), np.nan)
    if camera.model == "fisheye":
        return x * gain, y * gain
    _, _, p1, p2, _, _, _, _, s1, s2, s3, s4, tau_x, tau_y = _all_fourteen(camera.distortion)
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y + r2 * (s3 + s4 * r2)
    if not (tau_x or tau_y):
        return u, v
    u, v, w = np.tensordot(_tilt(tau_x, tau_y), [u, v, np.ones_like(u)], 1)
    w = np.where(w > 0, w, np.nan)
    return u / w, v / w


def _undistort(camera: Camera, u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """The radial part from a table, and then Newton's method on the whole model."""
    radii, distorted = _profile(camera.model, camera.distortion)
    radius = np.hypot(u, v).clip(min=_NUDGE)
    gain = np.interp(radius, distorted, radii) / radius
    x, y = u * gain, v * gain
    for _ in range(_NEWTON_STEPS):
        at = np.array(_distort(camera, x, y))
        du, dv = u - at[0], v - at[1]
        if not ((miss := np.hypot(du, dv)) > _CLOSE_ENOUGH).any():
            break
        (a, c), (b, d) = (
            (_distort(camera, *nudged) - at) / _NUDGE
            for nudged in ((x + _NUDGE, y), (x, y + _NUDGE))
        )
        determinant = a * d - b * c
        x, y = x + (d * du - b * dv) / determinant, y + (a * dv - c * du) / determinant
    return np.where(miss <= _CLOSE_ENOUGH, x, np.nan), y


def _gain(model: str, distortion: Numbers, r2: Floats) -> Floats:
    """By how much the lens lengthens a radius on the plane z = 1, given its square."""
    if model == "fisheye":
        radius = np.sqrt(r2).clip(min=1e-30)
        angle = np.arctan(radius)
        return np.asarray(angle * np.polyval([*distortion[::-1], 1], angle * angle) / radius)
    k1, k2, _, _, k3, k4, k5, k6, *_ = _all_fourteen(distortion)
    return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))


@lru_cache(maxsize=8)
def _profile(model: str, distortion: Numbers) -> tuple[Floats, Floats]:
    """Radii before and after the lens, up to its fold: where wider rays would come back in."""
    radii = np.tan(_ANGLES)
    distorted = radii * _gain(model, distortion, radii * radii)
    end = 1 + np.append(np.diff(distorted) > 0, False).argmin()
    return radii[:end], distorted[:end]


def _all_fourteen(distortion: Numbers) -> Numbers:
    return distortion + (0.0,) * (14 - len(distortion))


def _tilt(about_x: float, about_y: float) -> Floats:
    """The homography of a sensor that is not square to the lens."""
    (cx, cy), (sx, sy) = np.cos([about_x, about_y]), np.sin([about_x, about_y])
    turn = np.array([[cy, sy * sx, -sy * cx], [0, cx, sx], [sy, -cy * sx, cy * cx]])
    x, y, z = turn[:, 2]
    return np.asarray(np.array([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ turn)
