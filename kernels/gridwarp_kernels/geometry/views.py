"""The view that is taken from a camera's image, and where its pixels lie in that image."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .errors import GeometryError
from .lenses import Camera, Floats, Numbers, SpherePart, rescale, to_pixels, to_rays

MAX_VIEWS = 256
"""The most views of one image. Each is measured and has a map made, whatever its size."""
_PANORAMA_FOV = 90
# Files give a rotation to six digits, and people to two or three.
_ROTATION_ERROR = 0.02
# A camera's centre is near the middle of its image. One that is this many times further along the
# diagonal, or nearer, is the middle of an image of another resolution.
_OTHER_RESOLUTION, _ON_THE_DIAGONAL = 1.2, 1.1


class SizeError(GeometryError):
    """A calibration was not made for the size of its image."""


class View(NamedTuple):
    """All that a map depends on. Both cameras have a size."""

    source: Camera
    target: Camera
    turn: Numbers
    """Takes the target's rays to the source's."""

    @property
    def size(self) -> tuple[int, int]:
        assert self.target.size
        return self.target.size

    @property
    def source_size(self) -> tuple[int, int]:
        assert self.source.size
        return self.source.size

    def reversed(self) -> "View":
        """Give the view that leads from the target's picture back to the source's."""
        return View(self.target, self.source, _flat(np.linalg.inv(_square(self.turn))))

    @property
    def padding(self) -> tuple[Literal["wrap", "border"], Literal["border"]] | None:
        """The padding that a panorama needs: it wraps if it is a whole circle.

        None for other cameras.
        """
        if self.source.model != "equirect":
            return None
        return "wrap" if self.source.shown.width == 1 else "border", "border"


def plan_views(
    image: tuple[int, int],
    camera: Camera,
    to_camera: Camera | None = None,
    *,
    part: Sequence[float] | None = None,
    canvas: Sequence[int] | None = None,
    camera_resize: str | None = None,
    fov: float | None = None,
    width: int | None = None,
    height: int | None = None,
    yaw: float = 0,
    pitch: float = 0,
    roll: float = 0,
    rotation: ArrayLike | None = None,
) -> tuple[View, ...]:
    """Plan the view of an image of this size, or one for each of N rotations.

    The image's file may say which `part` of a sphere it is. A view that will be laid on a `canvas`
    has that one's size, unless the options or `to_camera` give another.
    """
    turns = _turns(yaw, pitch, roll, rotation)
    if canvas and not (width or height or (to_camera and to_camera.size)):
        height, width = canvas
    if fov is not None and not 0 < fov < 180:
        raise GeometryError(f"`fov` is {fov:g}. A pinhole sees between 0 and 180 degrees.")
    source = _fit_to_image(camera, image, may_scale=camera_resize == "scale")
    if part and source.model == "equirect" and not source.part:
        source = source._replace(part=SpherePart(*part))
    if to_camera is None:
        target = _own_target(source, fov, width, height)
    elif fov is not None or (to_camera.size and (width or height)):
        raise GeometryError("`to_camera` says what the view is. Leave out `fov` and the size.")
    else:
        target = to_camera if to_camera.size else _sized_target(source, to_camera, width, height)
    turns = np.linalg.inv(_square(source.rectification)) @ turns @ _square(target.rectification)
    return tuple(View(source, target, _flat(turn)) for turn in turns)


def source_positions(view: View, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Find where a flat list of the target's pixels lie in the source. Either is NaN if unknown."""
    with np.errstate(all="ignore"):
        rays = to_rays(view.target, x, y)
        turned = np.einsum("ij,jp->ip", _square(view.turn), rays)  # BLAS would start threads.
        return to_pixels(view.source, turned)


def _fit_to_image(camera: Camera, image: tuple[int, int], *, may_scale: bool) -> Camera:
    """Give the camera at the image's size, or refuse one that was calibrated for another."""
    if camera.size is None:
        cure = "Add the `width` and `height` that it was calibrated for"
        if may_scale and camera.model != "equirect":
            raise SizeError(f"`camera` states no size, so it cannot be scaled. {cure}.")
        cure += ", and set `camera_resize=scale` if the image is that view at another resolution"
        _check_centre(camera, "camera", image, "image", cure)
    if camera.size is None or camera.size == image:
        return camera._replace(size=image)
    fault = f"`camera` is calibrated for {_spell(camera.size)}, but the image is {_spell(image)}"
    (own_height, own_width), (height, width) = camera.size, image
    # Each side of the smaller size may have been rounded by up to a pixel.
    if abs(width * own_height - height * own_width) >= max(sum(image), sum(camera.size)):
        raise SizeError(
            f"{fault}. Use the calibration for this size: `camera_resize` is only for another "
            "resolution of the same aspect."
        )
    if not may_scale:
        raise SizeError(
            f"{fault}. Set `camera_resize=scale` if that is the same view at another resolution, "
            "or use the calibration for this size."
        )
    x, y = width / own_width, height / own_height
    if rectified := camera.rectified_size:
        rectified = max(1, round(rectified[0] * y)), max(1, round(rectified[1] * x))
    return rescale(camera, x, y)._replace(size=image, rectified_size=rectified)


def _check_centre(camera: Camera, name: str, size: tuple[int, int], of: str, cure: str) -> None:
    """Refuse a size for a camera that states none, if its centre shows that it had another."""
    if camera.model == "equirect":
        return
    x, y = camera.matrix[2], camera.matrix[5]
    low, high = sorted([(2 * x + 1) / size[1], (2 * y + 1) / size[0]])  # The middle is 1.
    if low < 0 or high > 2:
        where = "outside"
    elif high < low * _ON_THE_DIAGONAL and (
        low > _OTHER_RESOLUTION or high < 1 / _OTHER_RESOLUTION
    ):
        where = "far from the middle of"
    else:
        return
    raise SizeError(
        f"`{name}` states no size, and its centre ({x:g}, {y:g}) is {where} the "
        f"{_spell(size)} {of}. {cure}."
    )


def _sized_target(source: Camera, target: Camera, width: int | None, height: int | None) -> Camera:
    """Size a target that states no size: as the options say, or else like the source."""
    assert source.size
    own = source.size
    if target.model == "equirect":
        rows = round(own[0] / source.shown.height)
        own = rows, 2 * rows
    size = _size(own, width, height)
    if not (width or height):
        _check_centre(target, "to_camera", size, "result", "Give its `width` and `height`")
    return target._replace(size=size)


def _own_target(source: Camera, fov: float | None, width: int | None, height: int | None) -> Camera:
    """Make the default target: the source undistorted, or a pinhole of this `fov` and size."""
    assert source.size
    own = source.rectified_size or source.size
    if source.model == "equirect":
        if fov is None and not (width or height):
            return source
        fov = _PANORAMA_FOV if fov is None else fov
        own = (max(1, round(own[1] / source.shown.width * fov / 360)),) * 2
    size = _size(own, width, height)
    x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
    if fov is None:
        # The same view across, with what was in the middle still there.
        scale = size[1] / own[1]
        shift = x - scale * (own[1] - 1) / 2, y - scale * (own[0] - 1) / 2
        resizing = np.array([[scale, 0, shift[0]], [0, scale, shift[1]], [0, 0, 1]])
        matrix = resizing @ _square(source.projection or source.matrix)
        return Camera("pinhole", size, _flat(matrix))
    focal = size[1] / 2 / max(math.tan(math.radians(fov) / 2), 1e-100)
    return Camera("pinhole", size, (focal, 0, x, 0, focal, y, 0, 0, 1))


def _size(own: tuple[int, int], width: int | None, height: int | None) -> tuple[int, int]:
    """Complete a size from the sides that were given. One side alone keeps the aspect."""
    ratio = width / own[1] if width else (height or own[0]) / own[0]
    return height or max(1, round(own[0] * ratio)), width or max(1, round(own[1] * ratio))


def _turns(yaw: float, pitch: float, roll: float, rotation: ArrayLike | None) -> Floats:
    """Make the N×3×3 rotations from each turned view's rays to those of the view before."""
    if rotation is None:
        if not np.isfinite(angles := np.radians([yaw, pitch, roll])).all():
            raise GeometryError("`yaw`, `pitch` and `roll` must be finite.")
        (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
        right = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
        up = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]])
        clockwise = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
        return np.asarray(right @ up @ clockwise)[None]
    if yaw or pitch or roll:
        raise GeometryError("Give `rotation`, or else `yaw`, `pitch` and `roll`.")
    numbers = np.asarray(rotation, np.float64)
    is_square = numbers.shape == (9,) or (numbers.shape[-2:] == (3, 3) and numbers.ndim < 4)
    if not (is_square and numbers.size and all(map(is_rotation, numbers.reshape(-1, 3, 3)))):
        raise GeometryError(
            "`rotation` must be 3×3, with rows of length 1 at right angles, or N of those."
        )
    if numbers.size > 9 * MAX_VIEWS:
        raise GeometryError(f"`rotation` has more than {MAX_VIEWS} matrices. Give fewer at a time.")
    return np.asarray(np.linalg.inv(numbers.reshape(-1, 3, 3)), np.float64)


def is_rotation(matrix: Floats) -> bool:
    is_small = (np.abs(matrix) < 2).all()
    return bool(is_small and np.abs(matrix @ matrix.T - np.eye(3)).max() < _ROTATION_ERROR)


def _square(numbers: ArrayLike) -> Floats:
    return np.asarray(numbers, np.float64).reshape(3, 3)


def _flat(matrix: ArrayLike) -> Numbers:
    return tuple(np.ravel(matrix).tolist())


def _spell(size: tuple[int, ...] | None) -> str:
    return "×".join(map(str, reversed(size or ())))
