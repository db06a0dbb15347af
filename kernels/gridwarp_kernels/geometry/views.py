"""The view that is taken from a camera's image, and its map."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import GeometryError
from .lenses import Camera, Floats, Numbers, to_pixels, to_rays

_PANORAMA_FOV = 90
_STRIP_PIXELS = 2**14
# Beyond this side, fp32 would be off by a thousandth of a pixel.
_FP32_SIDE = 2**14
# Files give a rotation to six digits, and people to two or three.
_ROTATION_ERROR = 0.02


class View(NamedTuple):
    """All that a map depends on. Both cameras have a size."""

    source: Camera
    target: Camera
    turn: Numbers
    """Takes the target's rays to the source's."""

    @property
    def map_shape(self) -> tuple[int, int, int]:
        assert self.target.size
        return *self.target.size, 2

    @property
    def map_dtype(self) -> np.dtype[Any]:
        assert self.source.size
        return np.dtype(np.float32 if max(self.source.size) <= _FP32_SIDE else np.float64)

    @property
    def padding(self) -> tuple[Literal["wrap"], Literal["border"]] | None:
        """A panorama has no edge, so it leaves no choice."""
        return ("wrap", "border") if self.source.model == "equirect" else None


def plan_view(
    image: tuple[int, int],
    camera: Camera,
    to_camera: Camera | None = None,
    *,
    fov: float | None = None,
    width: int | None = None,
    height: int | None = None,
    yaw: float = 0,
    pitch: float = 0,
    roll: float = 0,
    rotation: ArrayLike | None = None,
) -> View:
    if camera.size not in (None, image):
        raise GeometryError(
            f"`camera` is calibrated for {_spell(camera.size)}, but the image is {_spell(image)}. "
            "Use the calibration for this size, or resize the image first."
        )
    source = camera._replace(size=image)
    if to_camera is None:
        target = _own_target(source, fov, width, height)
    elif fov is not None or (to_camera.size and (width or height)):
        raise GeometryError("`to_camera` says what the view is. Leave out `fov` and the size.")
    else:
        own = (image[0], 2 * image[0]) if to_camera.model == "equirect" else image
        target = to_camera._replace(size=to_camera.size or _size(own, width, height))
    to_source = np.linalg.inv(_square(source.rectification))
    turn = to_source @ _turn(yaw, pitch, roll, rotation) @ _square(target.rectification)
    return View(source, target, tuple(turn.ravel().tolist()))


def fill_map(view: View, map: NDArray[Any]) -> Iterator[None]:
    """Write each of the target's pixels' (x, y) in the source. It yields after each strip."""
    pixels, turn = map.reshape(-1, 2), _square(view.turn)
    for start in range(0, len(pixels), _STRIP_PIXELS):
        strip = pixels[start : start + _STRIP_PIXELS]
        y, x = np.divmod(np.arange(start, start + len(strip)), map.shape[1])
        with np.errstate(all="ignore"):
            rays = to_rays(view.target, x.astype(np.float64), y.astype(np.float64))
            turned = np.einsum("ij,jp->ip", turn, rays)  # BLAS would start threads for this.
            strip[:, 0], strip[:, 1] = to_pixels(view.source, turned)
        yield


def _own_target(source: Camera, fov: float | None, width: int | None, height: int | None) -> Camera:
    """The source without its distortion, or a pinhole that `fov` and the size describe."""
    assert source.size
    own = source.size
    if source.model == "equirect":
        if fov is None and not (width or height):
            return Camera("equirect", own)
        fov = _PANORAMA_FOV if fov is None else fov
        own = (max(1, round(own[1] * fov / 360)),) * 2
    size = _size(own, width, height)
    x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
    if fov is None:
        # The same view across, with what was in the middle still there.
        scale = size[1] / own[1]
        shift = x - scale * (own[1] - 1) / 2, y - scale * (own[0] - 1) / 2
        resizing = np.array([[scale, 0, shift[0]], [0, scale, shift[1]], [0, 0, 1]])
        matrix = resizing @ _square(source.projection or source.matrix)
        return Camera("pinhole", size, tuple(matrix.ravel().tolist()))
    if not 0 < fov < 180:
        raise GeometryError(f"`fov` is {fov:g}. A pinhole sees between 0 and 180 degrees.")
    focal = size[1] / 2 / max(math.tan(math.radians(fov) / 2), 1e-100)
    return Camera("pinhole", size, (focal, 0, x, 0, focal, y, 0, 0, 1))


def _size(own: tuple[int, int], width: int | None, height: int | None) -> tuple[int, int]:
    """One side alone keeps the aspect."""
    ratio = width / own[1] if width else (height or own[0]) / own[0]
    return height or max(1, round(own[0] * ratio)), width or max(1, round(own[1] * ratio))


def _turn(yaw: float, pitch: float, roll: float, rotation: ArrayLike | None) -> Floats:
    """From the turned view's rays to those of the view before."""
    if rotation is None:
        if not np.isfinite(angles := np.radians([yaw, pitch, roll])).all():
            raise GeometryError("`yaw`, `pitch` and `roll` must be finite.")
        (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
        right = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
        up = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
        clockwise = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
        return np.asarray(right @ up @ clockwise)
    if yaw or pitch or roll:
        raise GeometryError("Give `rotation`, or else `yaw`, `pitch` and `roll`.")
    numbers = np.asarray(rotation, np.float64)
    if numbers.shape not in ((9,), (3, 3)) or not is_rotation(_square(numbers)):
        raise GeometryError("`rotation` must be 3×3, with rows of length 1 at right angles.")
    return np.asarray(np.linalg.inv(_square(numbers)), np.float64)


def is_rotation(matrix: Floats) -> bool:
    is_small = (np.abs(matrix) < 2).all()
    return bool(is_small and np.abs(matrix @ matrix.T - np.eye(3)).max() < _ROTATION_ERROR)


def _square(numbers: ArrayLike) -> Floats:
    return np.asarray(numbers, np.float64).reshape(3, 3)


def _spell(size: tuple[int, ...] | None) -> str:
    return "×".join(map(str, reversed(size or ())))
