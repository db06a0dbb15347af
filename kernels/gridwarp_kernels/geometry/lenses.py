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

# A lens's curve is tabulated at these angles from its axis, and a fisheye's at twice them.
_ANGLES = np.linspace(0, np.pi / 2, 2**15, endpoint=False)
_NEWTON_STEPS, _NUDGE, CLOSE_ENOUGH = 12, 1e-7, 1e-8
# A ring reaches at most this share of its angle to either side. It ends where the curve's slope
# differs from the slope straight across it by less than this share.
_RING_REACH, _RING_KINK = 0.25, 0.4
# Each of three poles may make the curve fall twice.
_MOST_RINGS = 6


class SpherePart(NamedTuple):
    """What a panorama shows, in fractions of a full one. It may run over that one's right edge."""

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0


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
    part: SpherePart | None = None
    """What a panorama shows, if that is stated."""
    rectified_size: tuple[int, int] | None = None
    """The rectified view's height and width, if it has its own."""

    @property
    def shown(self) -> SpherePart:
        """A panorama's part, which is the whole sphere unless stated."""
        return self.part or SpherePart()

    @property
    def distorts(self) -> bool:
        """Whether it is a pinhole with distortion, whose pixels' rays take iteration to find."""
        return self.model == "pinhole" and any(self.distortion)


def rescale(camera: Camera, x: float, y: float, origin: tuple[float, float] = (0, 0)) -> Camera:
    """Give a camera's matrices for its image cropped at `origin`, and then scaled by x and y."""
    # The images' outer edges meet, and those lie half a pixel before the first pixels' centres.
    left, top = (x - 1) / 2 - x * origin[0], (y - 1) / 2 - y * origin[1]
    scaling = np.array([[x, 0, left], [0, y, top], [0, 0, 1]])

    def scaled(matrix: Numbers) -> Numbers:
        return tuple((scaling @ np.reshape(matrix, (3, 3))).ravel().tolist())

    projection = camera.projection and scaled(camera.projection)
    return camera._replace(matrix=scaled(camera.matrix), projection=projection)


def to_pixels(camera: Camera, rays: Floats) -> tuple[Floats, Floats]:
    """Project 3×… rays to the camera's pixels."""
    if camera.model == "equirect":
        return _onto_panorama(camera, rays)
    if camera.model == "fisheye":
        x, y = _through_fisheye(camera, rays)
    else:
        x, y = _distort(camera, *rays[:2] / np.where(rays[2] > 0, rays[2], np.nan))
    fx, skew, cx, _, fy, cy, *_ = camera.matrix
    return fx * x + skew * y + cx, fy * y + cy


def to_rays(camera: Camera, x: Floats, y: Floats) -> Floats:
    """Find the 3×… rays that pixels see."""
    if camera.model == "equirect":
        return _out_of_panorama(camera, x, y)
    fx, skew, cx, _, fy, cy, *_ = camera.matrix
    y = (y - cy) / fy
    x = (x - cx - skew * y) / fx
    if camera.model == "fisheye":
        return _out_of_fisheye(camera, x, y)
    if camera.distorts:
        x, y = _undistort(camera, x, y)
    return np.stack([x, y, np.ones_like(x)])


def _onto_panorama(camera: Camera, rays: Floats) -> tuple[Floats, Floats]:
    assert camera.size
    (height, width), part, (x, y, z) = camera.size, camera.shown, rays
    longitude, latitude = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
    across = longitude / (2 * np.pi) + 0.5 - part.left
    across = (across - np.floor(across)) / part.width
    down = (latitude / np.pi + 0.5 - part.top) / part.height
    is_shown = (across <= 1) & (abs(down - 0.5) <= 0.5 + CLOSE_ENOUGH)
    columns = np.where(is_shown, across * width - 0.5, np.nan)
    # The edges and poles lie half a pixel beyond the outermost pixels, which see them all the same.
    if part.width < 1:
        columns = columns.clip(0, width - 1)
    return columns, (down * height - 0.5).clip(0, height - 1)


def _out_of_panorama(camera: Camera, x: Floats, y: Floats) -> Floats:
    assert camera.size
    (height, width), part = camera.size, camera.shown
    longitude = (part.left + (x + 0.5) / width * part.width - 0.5) * 2 * np.pi
    latitude = (part.top + (y + 0.5) / height * part.height - 0.5) * np.pi
    level = np.cos(latitude)
    return np.stack([level * np.sin(longitude), np.sin(latitude), level * np.cos(longitude)])


def _through_fisheye(camera: Camera, rays: Floats) -> tuple[Floats, Floats]:
    """Take rays to the sensor, in focal lengths. A wide lens sees some from behind itself."""
    x, y, z = rays
    sideways = np.sqrt(x * x + y * y).clip(min=1e-30)
    angle, fold = np.arctan2(sideways, z), _fisheye_curve(camera.distortion)[0][-1]
    gain = np.where(angle <= fold, _fisheye_radius(camera.distortion, angle) / sideways, np.nan)
    return x * gain, y * gain


def _out_of_fisheye(camera: Camera, u: Floats, v: Floats) -> Floats:
    """Take places on the sensor, in focal lengths, to their rays."""
    angles, radii = _fisheye_curve(camera.distortion)
    radius = np.hypot(u, v).clip(min=1e-30)
    angle = np.interp(radius, radii, angles, right=np.nan)
    gain = np.sin(angle) / radius
    return np.stack([u * gain, v * gain, np.cos(angle)])


def _fisheye_radius(distortion: Numbers, angle: Floats) -> Floats:
    return np.asarray(angle * np.polyval([*distortion[::-1], 1], angle * angle))


@lru_cache(maxsize=8)
def _fisheye_curve(distortion: Numbers) -> tuple[Floats, Floats]:
    """Tabulate rays' angles and their radii on the sensor, up to the fold."""
    angles = 2 * _ANGLES
    radii = _fisheye_radius(distortion, angles)
    end = 1 + _first_fall(radii)
    return angles[:end], radii[:end]


def _distort(camera: Camera, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Take points from the plane z = 1 to the sensor, in focal lengths."""
    curve, r2 = _pinhole_curve(camera.distortion), x * x + y * y
    if any(camera.distortion[5:8]):
        # The formula has poles, which the table bridges or steps over.
        gain = np.interp(r2, curve.squares, curve.gains, right=np.nan)
    else:
        gain = np.where(r2 <= curve.squares[-1], _gain(camera.distortion, r2), np.nan)
    _, _, p1, p2, _, _, _, _, s1, s2, s3, s4, tau_x, tau_y = _all_fourteen(camera.distortion)
    u = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) + r2 * (s1 + s2 * r2)
    v = y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y + r2 * (s3 + s4 * r2)
    if not (tau_x or tau_y):
        return u, v
    u, v, w = np.tensordot(_tilt(tau_x, tau_y), [u, v, np.ones_like(u)], 1)
    w = np.where(w > 0, w, np.nan)
    return u / w, v / w


def _undistort(camera: Camera, u: Floats, v: Floats) -> tuple[Floats, Floats]:
    """Invert `_distort`: the radial part by a table, then the whole model by Newton's method."""
    curve = _pinhole_curve(camera.distortion)
    gain = np.interp(np.hypot(u, v), curve.radii, curve.gains)
    x, y = u / gain, v / gain
    step, least = np.zeros((2, *u.shape)), np.full(u.shape, np.inf)
    for _ in range(_NEWTON_STEPS):
        at = np.array(_distort(camera, x, y))
        du, dv = u - at[0], v - at[1]
        if not ((miss := np.hypot(du, dv)) > CLOSE_ENOUGH).any():
            break
        (a, c), (b, d) = (
            (_distort(camera, *nudged) - at) / _NUDGE
            for nudged in ((x + _NUDGE, y), (x, y + _NUDGE))
        )
        # Where the curve is nearly flat a step goes too far, and most of it is taken back.
        overshot, least = miss > least.clip(min=CLOSE_ENOUGH), np.minimum(miss, least)
        newtons = np.array([d * du - b * dv, a * dv - c * du]) / (a * d - b * c)
        step = np.where(overshot, step / 4, newtons)
        x, y = np.array([x, y]) + np.where(overshot, -3 * step, step)
    return np.where(miss <= CLOSE_ENOUGH, x, np.nan), y


def _gain(distortion: Numbers, r2: Floats) -> Floats:
    """Compute by how much the lens lengthens a radius on the plane z = 1, given its square."""
    k1, k2, _, _, k3, k4, k5, k6, *_ = _all_fourteen(distortion)
    return (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))


class _Curve(NamedTuple):
    squares: Floats
    """Of radii on the plane z = 1."""
    gains: Floats
    radii: Floats
    """On the sensor."""


@lru_cache(maxsize=8)
def _pinhole_curve(distortion: Numbers) -> _Curve:
    """Tabulate the radial distortion up to its fold: where wider rays come back in for good.

    A fit of the rational model often has a pole and a zero that nearly cancel. The curve goes
    wild in a thin ring around them and then recovers, so that ring is bridged.
    """
    ideal = np.tan(_ANGLES)
    squares = ideal * ideal
    gains = _gain(distortion, squares)
    for _ in range(_MOST_RINGS):
        if (edges := _find_ring(ideal * gains)) is None:
            break
        inside = slice(*edges)
        gains[inside] = np.interp(squares[inside], squares[edges], gains[edges])
    radii = ideal * gains
    end = 1 + _first_fall(radii)
    return _Curve(squares[:end], gains[:end], radii[:end])


def _find_ring(radii: Floats) -> list[int] | None:
    """Give the indices on either side of the curve's first fall, if it soon recovers from that."""
    slopes = np.diff(radii)
    # A pole between two entries may only dent the table, so a sudden drop in slope counts too.
    fall = 1 + int(np.append(slopes[1:] > slopes[:-1] / 2, False).argmin())
    # A fall gets steeper all the way to its pole.
    middle = fall + _first_fall(-slopes[fall:])
    reach = np.arange(middle - fall + 1, min(int(middle * _RING_REACH), len(slopes) - middle))
    inner, outer = middle - reach, middle + reach
    across = (radii[outer] - radii[inner]) / (2 * reach)
    kink = np.maximum(abs(slopes[inner] - across), abs(slopes[outer] - across))
    recovered = np.flatnonzero(kink < _RING_KINK * across)
    return [inner[recovered[0]], outer[recovered[0]]] if len(recovered) else None


def _first_fall(values: Floats) -> int:
    """Give the index of the first value that the next does not exceed, or else of the last."""
    return int(np.append(np.diff(values) > 0, False).argmin())


def _all_fourteen(distortion: Numbers) -> Numbers:
    return distortion + (0.0,) * (14 - len(distortion))


def _tilt(about_x: float, about_y: float) -> Floats:
    """Make the homography of a sensor that is not square to the lens."""
    (cx, cy), (sx, sy) = np.cos([about_x, about_y]), np.sin([about_x, about_y])
    turn = np.array([[cy, sy * sx, -sy * cx], [0, cx, sx], [sy, -cy * sx, cy * cx]])
    x, y, z = turn[:, 2]
    return np.asarray(np.array([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ turn)
