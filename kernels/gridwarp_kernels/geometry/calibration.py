"""A camera from a calibration as people have it: OpenCV's, ROS's, an npz or our own JSON."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from .documents import read_entries
from .errors import GeometryError
from .lenses import IDENTITY, Camera, Numbers, SpherePart
from .views import is_rotation

MAX_CALIBRATION_BYTES = 2**20

# What files call each thing, without case or underscores. A stereo file adds a side to each.
_KEYS: dict[str, tuple[str, ...]] = {
    "matrix": ("matrix", "cameramatrix", "k", "m", "mtx", "camera", "intrinsicmatrix"),
    "distortion": (
        *("distortion", "distortioncoefficients", "distortioncoeffs", "distcoeffs"),
        *("distcoeff", "distcoefs", "dist", "d"),
    ),
    "rectification": ("rectification", "rectificationmatrix", "r"),
    "projection": ("projection", "projectionmatrix", "p"),
    "model": ("model", "distortionmodel"),
    "fisheye": ("fisheyemodel",),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "size": ("size", "imagesize", "imgsize", "resolution", "dim"),
    "xi": ("xi",),
}
# How Google's Photo Sphere metadata says which part of the sphere a panorama shows.
_GPANO_TAGS = (
    *("CroppedAreaLeftPixels", "CroppedAreaTopPixels"),
    *("CroppedAreaImageWidthPixels", "CroppedAreaImageHeightPixels"),
    *("FullPanoWidthPixels", "FullPanoHeightPixels"),
)
_KEYS |= {tag: (tag.lower(), "gpano" + tag.lower()) for tag in _GPANO_TAGS}
_OF_ONE_SIDE = ("matrix", "distortion", "rectification", "projection")
_SIDES = {"left": ("1", "l", "left"), "right": ("2", "r", "right")}
_MODELS = {
    **dict.fromkeys(("pinhole", "plumbbob", "rationalpolynomial", "radtan"), "pinhole"),
    **dict.fromkeys(("fisheye", "equidistant"), "fisheye"),
    **dict.fromkeys(("equirect", "equirectangular"), "equirect"),
}
_COEFFICIENTS = {"pinhole": (0, 4, 5, 8, 12, 14), "fisheye": (0, 4)}
_MOST_NUMBERS, _MOST_DEPTH, _LARGEST = 16, 4, 1e12


def read_camera(
    given: bytes | Mapping[str, Any], name: str, side: str | None = None, model: str | None = None
) -> Camera:
    """Read a file's bytes, the word `equirect`, or entries. `name` is what errors call it."""
    if isinstance(given, bytes):
        return _read_file(given, name, side, model)
    return _Calibration(given, name, side).camera(model)


@lru_cache(maxsize=16)  # Every frame of a video brings the same file.
def _read_file(file: bytes, name: str, side: str | None, model: str | None) -> Camera:
    if len(file) > MAX_CALIBRATION_BYTES:
        raise GeometryError(
            f"`{name}` has {len(file):,} bytes, and a calibration at most "
            f"{MAX_CALIBRATION_BYTES:,}. Send it without its tables of views."
        )
    if file.strip().lower() in (b"equirect", b"equirectangular"):
        return read_camera({"model": "equirect"}, name, side, model)
    try:
        entries = read_entries(file)
    except Exception as error:
        fault = " ".join(str(error)[:200].split()).rstrip(".")
        raise GeometryError(
            f"`{name}` cannot be read as a calibration: {fault}. "
            "Send the content of a YAML, XML, JSON or npz file, or the word equirect."
        ) from None
    return read_camera(entries, name, side, model)


class _Calibration:
    def __init__(self, entries: Mapping[Any, Any], name: str, side: str | None) -> None:
        self._entries = {_fold(key): (str(key), value) for key, value in entries.items()}
        self._name = name
        self._sides: tuple[str, ...] = ()
        if self._find("matrix") is None:
            self._sides = _SIDES[side or "right"]
            if side is None and self._find("matrix"):
                raise self._error("is a stereo pair's. Set `side` to left or right")
        elif side and name.startswith("camera"):
            raise self._error("holds one camera, not a stereo pair. Leave `side` out")

    def camera(self, asked: str | None) -> Camera:
        if (model := self._model(asked)) == "equirect":
            return self._panorama()
        if any(self._numbers("xi", (1,)) or ()):
            raise self._error("has an omnidirectional model's `xi`. Calibrate it as a fisheye")
        matrix = self._numbers("matrix", (9,))
        if matrix is None:
            raise self._lacks("camera matrix", "`camera_matrix`, `K`, `M1` or `matrix`")
        distortion = self._numbers("distortion", _COEFFICIENTS[model or "pinhole"])
        # A camera that was written by hand names its model, and may be ideal.
        if distortion is None and not (self._find("model") or "matrix" in self._entries):
            raise self._lacks("distortion", "`distortion_coefficients`, `D`, `D1` or `distortion`")
        if model is None and len(distortion or ()) == 4:
            raise self._error(
                "has four distortion coefficients, which OpenCV's pinhole and fisheye models both "
                "take. Set `model` to pinhole or fisheye"
            )
        camera = Camera(
            model or "pinhole", self._size(), self._intrinsic("matrix", matrix), distortion or ()
        )
        return self._rectified(camera)

    def _panorama(self) -> Camera:
        tags = {tag: self._numbers(tag, (1,)) for tag in _GPANO_TAGS}
        if not any(tags.values()):
            return Camera("equirect", self._size())
        if lacking := [f"`{tag}`" for tag, numbers in tags.items() if not numbers]:
            raise self._lacks("place on the sphere", ", ".join(lacking))
        left, top, width, height, across, down = (each[0] for each in tags.values() if each)
        # Stitchers round each number on its own, which can leave the part a pixel too large.
        if min(width, height, across, down) < 1 or top < 0 or top + height > down + 1:
            raise self._error("has a cropped area that is not within its full panorama. Correct it")
        if width > across + 1:
            raise self._error("has a cropped area that is wider than its full panorama. Correct it")
        part = SpherePart(left / across, top / down, min(width / across, 1), height / down)
        return Camera("equirect", self._size() or (round(height), round(width)), part=part)

    def _rectified(self, camera: Camera) -> Camera:
        # ROS leaves zeros where it has nothing.
        if any(projection := self._numbers("projection", (9, 12)) or ()):
            square = np.reshape(projection, (3, -1))[:, :3].ravel().tolist()
            camera = camera._replace(projection=self._intrinsic("projection", tuple(square)))
        # A lone `R` is where the camera stands, or the turn between a pair's two.
        found = self._find("rectification")
        if not found or (_fold(found[0]) == "r" and not camera.projection):
            return camera
        rotation = self._numbers("rectification", (9,)) or IDENTITY
        if any(rotation) and not is_rotation(np.reshape(rotation, (3, 3))):
            raise self._error(f"has a `{found[0]}` that is no rotation. Correct it")
        return camera._replace(rectification=rotation if any(rotation) else IDENTITY)

    def _model(self, asked: str | None) -> str | None:
        own = None
        if found := self._find("model"):
            word = str(found[1])[:80] if isinstance(found[1], str | np.ndarray) else "unknown"
            if (own := _MODELS.get(_fold(word))) is None:
                raise self._error(f"has the model {word!r}. Use pinhole, fisheye or equirect")
        elif flag := self._numbers("fisheye", (1,)):
            own = "fisheye" if flag[0] else "pinhole"
        if own and asked not in (None, own) and self._name.startswith("camera"):
            raise self._error(f"says that it is {own}, and `model` {asked}. Leave `model` out")
        return own or asked

    def _size(self) -> tuple[int, int] | None:
        width, height = self._numbers("width", (1,)), self._numbers("height", (1,))
        if bool(width) != bool(height):
            raise self._lacks("height" if width else "width", "both, or neither")
        sides = width + height if width and height else self._numbers("size", (2,))
        if sides and not all(side >= 1 and side.is_integer() for side in sides):
            raise self._error(f"has the size {sides[0]:g}×{sides[1]:g}. Give whole pixels")
        return (int(sides[1]), int(sides[0])) if sides else None

    def _intrinsic(self, meaning: str, matrix: Numbers) -> Numbers:
        fx, _, _, below, fy, _, *last_row = matrix
        if not (fx and fy) or below or last_row != [0, 0, 1]:
            form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
            raise self._error(f"has a {meaning} that is not of the form {form}. Correct it")
        return matrix

    def _numbers(self, meaning: str, counts: tuple[int, ...]) -> Numbers | None:
        if (found := self._find(meaning)) is None:
            return None
        key, value = found
        try:
            numbers = tuple(islice(_flatten(value, _MOST_DEPTH), _MOST_NUMBERS + 1))
        except (ValueError, TypeError, KeyError, OverflowError):
            numbers = (np.nan,)
        if not all(abs(number) < _LARGEST for number in numbers):
            raise self._error(f"has a `{key}` that is not all finite numbers. Correct it")
        if len(numbers) not in counts:
            fitting = " or ".join(str(count) for count in counts if count)
            raise self._error(f"has {len(numbers)} numbers in `{key}`. Give {fitting}")
        return numbers

    def _find(self, meaning: str) -> tuple[str, Any] | None:
        """Look up an entry by its meaning. Return the key as the file spells it, and the value."""
        keys = _KEYS[meaning]
        sided = [name for key in keys for side in self._sides for name in (key + side, side + key)]
        is_shared = not self._sides or meaning not in _OF_ONE_SIDE
        names = (*sided, *(keys if is_shared else ()))
        return next((self._entries[name] for name in names if name in self._entries), None)

    def _lacks(self, what: str, keys: str) -> GeometryError:
        found = ", ".join(key[:30] for key, _ in islice(self._entries.values(), 12)) or "nothing"
        return self._error(f"lacks its {what}: it has {found}. Give {keys}")

    def _error(self, fault: str) -> GeometryError:
        return GeometryError(f"`{self._name}` {fault}.")


def _flatten(value: Any, depth: int) -> Iterator[float]:
    """Yield a value's numbers, within limits that keep YAML's aliases from making a huge list."""
    if isinstance(value, Mapping):
        value = value["data"]
    value = value.tolist() if hasattr(value, "tolist") else value
    if depth and isinstance(value, list | tuple):
        for item in value[: _MOST_NUMBERS + 1]:
            yield from _flatten(item, depth - 1)
    else:
        yield float(value)


def _fold(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key).lower())
