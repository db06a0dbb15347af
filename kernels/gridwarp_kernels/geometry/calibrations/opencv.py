"""Reads a camera matrix and coefficients under their common names: OpenCV's files, and our own."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ..lenses import IDENTITY, Camera, Numbers, SpherePart
from ..views import is_rotation
from .entries import (
    COEFFICIENT_COUNTS,
    OPENCV_ORDER,
    UNSTATED,
    Calibration,
    CalibrationError,
    Entries,
    distortion_of,
    fold,
    is_single,
    matrix_of,
    numbers_of,
    size_of,
    unsupported_model,
)

_COEFFICIENTS = ("coefficients", "coeffs", "coeff", "coefs", "coef", "coefficient")
# What files call each thing, without case or underscores. A stereo file adds a side to each.
_KEYS: dict[str, tuple[str, ...]] = {
    "matrix": (
        *("matrix", "cameramatrix", "k", "m", "mtx", "camera", "intrinsicmatrix"),
        *("cammatrix", "cammat", "cammtx", "cameramat", "cameramtx"),
        *("intrinsic", "intrinsics", "intrinsicsmatrix", "cameraintrinsics"),
    ),
    "distortion": (
        "distortion",
        *map("".join, product(("distortion", "dist"), _COEFFICIENTS)),
        *("dist", "d"),
        *map("".join, product(("distortion", "dist"), ("params", "parameters", "matrix"))),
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
_OF_ONE_SIDE = ("matrix", "distortion", "rectification", "projection")
_SIDES = {"left": ("1", "l", "left"), "right": ("2", "r", "right")}
_MODELS = {
    **dict.fromkeys(("pinhole", "plumbbob", "rationalpolynomial", "radtan"), "pinhole"),
    **dict.fromkeys(("fisheye", "equidistant"), "fisheye"),
    **dict.fromkeys(("equirect", "equirectangular"), "equirect"),
}
_OTHER_MODELS = ("omni", "mei", "ds", "doublesphere", "ucm", "eucm", "fov", "scaramuzza")


def has_camera_matrix(entries: Entries) -> bool:
    """Tell whether nine numbers stand under a camera matrix's name, with or without a side."""
    names = (name for side in (None, *_SIDES) for name in _names("matrix", side))
    return any(len(numbers_of(entries.value(name))) == 9 for name in names)


def read_opencv(entries: Entries) -> Calibration:
    """Read one camera or a stereo pair. This takes any entries, and says what they lack."""
    # Without case, the coefficients k2 and p1 would be a stereo pair's matrices K2 and P1.
    given = entries.given
    loose = {key: value for key, value in given.items() if _is_coefficient(key, value)}
    rest = Entries({key: value for key, value in given.items() if key not in loose})
    sides = {side: side for side in _SIDES if rest.find(*_names("matrix", side))}
    if sides and not rest.find(*_KEYS["matrix"]):
        cameras = {side: _NamedCamera(rest, Entries({}), side).read for side in sides}
        return Calibration("OpenCV", cameras, sides)
    name = rest.word("cameraname")
    return Calibration("OpenCV", {name: _NamedCamera(rest, Entries(loose), None).read})


def _is_coefficient(key: object, value: Any) -> bool:
    return fold(key) in OPENCV_ORDER["pinhole"] and is_single(value)


def _names(meaning: str, side: str | None) -> tuple[str, ...]:
    """List what an entry may be called, for one side of a pair or for a lone camera."""
    keys = _KEYS[meaning]
    if side is None:
        return keys
    sided = [name for key in keys for mark in _SIDES[side] for name in (key + mark, mark + key)]
    return (*sided, *(() if meaning in _OF_ONE_SIDE else keys))


class _NamedCamera:
    def __init__(self, entries: Entries, coefficients: Entries, side: str | None) -> None:
        self._entries, self._coefficients = entries, coefficients
        self._names = partial(_names, side=side)

    def read(self) -> Camera:
        if (model := self._model()) == "equirect":
            return self._panorama()
        if any(self._numbers("xi", 1) or ()):
            raise CalibrationError("has an omnidirectional model's `xi`. Calibrate it as a fisheye")
        matrix = self._matrix()
        model, distortion = self._lens(model)
        return self._rectified(Camera(model, self._size(), matrix, distortion))

    def _matrix(self) -> Numbers:
        if matrix := self._numbers("matrix", 9):
            return _checked("matrix", matrix)
        if "fx" in self._entries:
            return matrix_of(*self._entries.require("fx", "fy", "cx", "cy"))
        raise self._entries.lacks("camera matrix", "`camera_matrix`, `K`, `M1` or `matrix`")

    def _lens(self, model: str) -> tuple[str, Numbers]:
        """Give the distortion, and the model if the coefficients' own names tell it."""
        if (distortion := self._numbers("distortion", *COEFFICIENT_COUNTS)) is not None:
            return model, distortion
        loose = self._coefficients
        if named := {name: loose.number(name) for name in OPENCV_ORDER["pinhole"] if name in loose}:
            if model == UNSTATED and named.keys() == set(OPENCV_ORDER["fisheye"]):
                model = "fisheye"
            elif model == UNSTATED and named.keys() - {"k1", "k2"}:
                model = "pinhole"
            if model == "pinhole" and named.get("k4") and "k5" not in named:
                raise CalibrationError(
                    "has a pinhole with `k4` but no `k5`. For OpenCV's rational model, add `k5` "
                    "and `k6`. A fourth term of a polynomial is not supported"
                )
            return model, distortion_of("pinhole" if model == UNSTATED else model, named)
        # A camera that was written by hand names its model, and may be ideal.
        may_be_ideal = self._entries.find(*self._names("model")) or "matrix" in self._entries
        if not may_be_ideal or any(map(_may_be_distortion, self._entries.given.items())):
            cure = "`distortion_coefficients`, `D`, `D1` or `distortion`"
            raise self._entries.lacks("distortion", cure)
        return model, ()

    def _panorama(self) -> Camera:
        read = partial(self._entries.numbers, (1,))
        tags = {tag: read(fold(tag), "gpano" + fold(tag)) for tag in _GPANO_TAGS}
        if not any(tags.values()):
            return Camera("equirect", self._size())
        if lacking := [f"`{tag}`" for tag, numbers in tags.items() if not numbers]:
            raise self._entries.lacks("place on the sphere", ", ".join(lacking))
        left, top, width, height, across, down = (each[0] for each in tags.values() if each)
        # Stitchers round each number on its own, which can leave the part a pixel too large.
        if min(width, height, across, down) < 1 or top < 0 or top + height > down + 1:
            raise CalibrationError(
                "has a cropped area that is not within its full panorama. Correct it"
            )
        if width > across + 1:
            raise CalibrationError(
                "has a cropped area that is wider than its full panorama. Correct it"
            )
        part = SpherePart(left / across, top / down, min(width / across, 1), height / down)
        return Camera("equirect", self._size() or (round(height), round(width)), part=part)

    def _rectified(self, camera: Camera) -> Camera:
        # ROS leaves zeros where it has nothing.
        if any(projection := self._numbers("projection", 9, 12) or ()):
            square = np.reshape(projection, (3, -1))[:, :3].ravel().tolist()
            camera = camera._replace(projection=_checked("projection", tuple(square)))
        # A lone `R` is where the camera stands, or the turn between a pair's two.
        found = self._entries.find(*self._names("rectification"))
        if not found or (fold(found[0]) == "r" and not camera.projection):
            return camera
        rotation = self._numbers("rectification", 9) or IDENTITY
        if any(rotation) and not is_rotation(np.reshape(rotation, (3, 3))):
            raise CalibrationError(f"has a `{found[0][:80]}` that is no rotation. Correct it")
        return camera._replace(rectification=rotation if any(rotation) else IDENTITY)

    def _model(self) -> str:
        if word := self._entries.word(*self._names("model")):
            if fold(word) not in _MODELS:
                raise unsupported_model(word, ("pinhole", "fisheye", "equirect"))
            return _MODELS[fold(word)]
        if flag := self._numbers("fisheye", 1):
            return "fisheye" if flag[0] else "pinhole"
        # This may also be the camera's make, or Kalibr's `pinhole`, which covers fisheyes too.
        if fold(word := self._entries.word("cameramodel")) in _OTHER_MODELS:
            raise unsupported_model(word, ("pinhole", "fisheye", "equirect"))
        return UNSTATED if fold(word) == "pinhole" else _MODELS.get(fold(word), UNSTATED)

    def _size(self) -> tuple[int, int] | None:
        width, height = self._numbers("width", 1), self._numbers("height", 1)
        if bool(width) != bool(height):
            raise self._entries.lacks("height" if width else "width", "both, or neither")
        return size_of(width + height if width and height else self._numbers("size", 2))

    def _numbers(self, meaning: str, *counts: int) -> Numbers | None:
        return self._entries.numbers(counts, *self._names(meaning))


def read_named_camera(entries: Mapping[str, Any]) -> Camera:
    """Read one camera whose entries another family's reader has given their common names."""
    return _NamedCamera(Entries(entries), Entries({}), None).read()


def _may_be_distortion(entry: tuple[Any, Any]) -> bool:
    """Tell whether an entry whose name is unknown looks like a lens's coefficients."""
    key, value = entry
    return bool(re.search("distort|coef", fold(key))) and not is_single(value)


def _checked(meaning: str, matrix: Numbers) -> Numbers:
    fx, _, _, below, fy, _, *last_row = matrix
    if not any(matrix):
        raise CalibrationError(f"has a {meaning} of zeros. Calibrate the camera")
    if not (fx and fy) or below or last_row != [0, 0, 1]:
        form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
        raise CalibrationError(f"has a {meaning} that is not of the form {form}. Correct it")
    return matrix
