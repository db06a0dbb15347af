"""Reads COLMAP's `cameras.txt`, and the `transforms.json` of nerfstudio and instant-ngp.

They put the first pixel's centre at 0.5, where OpenCV has 0.
"""

import math
import re
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from ..lenses import Camera, Numbers
from .documents import content_lines
from .entries import (
    OPENCV_ORDER,
    Calibration,
    CalibrationError,
    Entries,
    check_count,
    distortion_of,
    fold,
    matrix_of,
    size_of,
    unsupported_model,
    word_of,
)

# Our model for each of COLMAP's, and the parameters that follow its width and height.
_MODELS = {
    "SIMPLE_PINHOLE": ("pinhole", "f cx cy"),
    "PINHOLE": ("pinhole", "fx fy cx cy"),
    "SIMPLE_RADIAL": ("pinhole", "f cx cy k1"),
    "RADIAL": ("pinhole", "f cx cy k1 k2"),
    "OPENCV": ("pinhole", "fx fy cx cy k1 k2 p1 p2"),
    "FULL_OPENCV": ("pinhole", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_FISHEYE": ("fisheye", "f cx cy"),
    "FISHEYE": ("fisheye", "fx fy cx cy"),
    "SIMPLE_RADIAL_FISHEYE": ("fisheye", "f cx cy k1"),
    "RADIAL_FISHEYE": ("fisheye", "f cx cy k1 k2"),
    "OPENCV_FISHEYE": ("fisheye", "fx fy cx cy k1 k2 k3 k4"),
    "EQUIRECTANGULAR": ("equirect", "w h"),
}
_USUAL_MODELS = ("OPENCV", "FULL_OPENCV", "OPENCV_FISHEYE")
_CAMERA_LINE = re.compile(r"([0-9]{1,20})\s+([A-Za-z]\w*)\s")

_FOCAL_KEYS = ("fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov")
# instant-ngp chooses a lens by the presence of a key. Its `equirectangular` has equal areas.
_OTHER_LENSES = {
    "ftheta_p0": "f-theta",
    "equirectangular": "equal-area equirectangular",
    "orthographic": "orthographic",
}
_INTRINSICS = (
    *(*_FOCAL_KEYS, "w", "h", "cx", "cy", *OPENCV_ORDER["pinhole"], "distortion_params"),
    *("camera_model", "is_fisheye", "latlong", *_OTHER_LENSES),
)


def read_colmap(text: str) -> Calibration | None:
    """Read a line for each camera: its id, model, width, height and parameters."""
    cameras: dict[str, Callable[[], Camera]] = {}
    for line in content_lines(text):
        if not (match := _CAMERA_LINE.match(line)):
            if not cameras:
                return None
            raise CalibrationError(f"has the line {line[:80]!r}, which is no camera. Correct it")
        if match[1] in cameras:
            raise CalibrationError(f"has two cameras with the id {match[1]}. Keep one")
        cameras[match[1]] = partial(_read_line, match[2], line[match.end() :])
        check_count(len(cameras))
    return Calibration("COLMAP", cameras) if cameras else None


def _read_line(word: str, numbers: str) -> Camera:
    model, parameters = _find_model(word)
    names = ["width", "height", *parameters.split()]
    found = Entries({word: numbers}).numbers((len(names),), fold(word))
    named = dict(zip(names, found or (), strict=True))
    size = size_of((named["width"], named["height"]))
    if model == "equirect":
        return Camera(model, size)
    fx, fy = (named["f"],) * 2 if "f" in named else (named["fx"], named["fy"])
    lens = {name: named[name] for name in OPENCV_ORDER[model] if name in named}
    matrix = matrix_of(fx, fy, named["cx"] - 0.5, named["cy"] - 0.5)
    return Camera(model, size, matrix, distortion_of(model, lens))


def _find_model(word: str) -> tuple[str, str]:
    if word.upper() not in _MODELS:
        raise unsupported_model(word, _USUAL_MODELS)
    return _MODELS[word.upper()]


def read_transforms(entries: Entries) -> Calibration | None:
    """Read a camera for each frame, named by its `file_path`. Frames that agree share theirs."""
    listed, shared = entries.value("frames"), _intrinsics_in(entries.given)
    frames = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    if not any(key in each for each in (shared, *frames[:1]) for key in (*_FOCAL_KEYS, "latlong")):
        return None
    check_count(len(frames))
    cameras: dict[str, Callable[[], Camera]] = {}
    distinct: dict[Hashable, Callable[[], Camera]] = {}
    for index, frame in enumerate(frames or [{}]):
        own = _intrinsics_in(frame)
        key = tuple((name, _identity(name, value)) for name, value in own.items())
        name = word_of(frame.get("file_path")) or (str(index) if frames else "")
        read = distinct.setdefault(key, partial(_read_frame, shared, own))
        if cameras.setdefault(name, read) is not read:
            raise CalibrationError(f"has two cameras for the frame {name[:80]!r}. Keep one")
    return Calibration("nerfstudio", cameras)


def _intrinsics_in(entries: Mapping[Any, Any]) -> dict[str, Any]:
    return {key: entries[key] for key in _INTRINSICS if entries.get(key) is not None}


def _identity(name: str, value: Any) -> Hashable:
    """Give a key by which frames compare one of their intrinsics."""
    is_list = name == "distortion_params" and isinstance(value, list)
    return tuple(map(word_of, value[:7])) if is_list else word_of(value)


def _read_frame(shared: Mapping[str, Any], own: Mapping[str, Any]) -> Camera:
    # A frame's own angle overrules the file's focal length too.
    overruled = _FOCAL_KEYS if own.keys() & _FOCAL_KEYS else ()
    given = {key: value for key, value in shared.items() if key not in overruled} | dict(own)
    frame = Entries(given)
    if others := [lens for key, lens in _OTHER_LENSES.items() if key in given]:
        raise unsupported_model(others[0], _USUAL_MODELS)
    word = frame.word("cameramodel") or "OPENCV"
    model = "fisheye" if frame.number("isfisheye") else _find_model(word)[0]
    width, height = frame.require("w", "h")
    size = size_of((width, height))
    if model == "equirect" or "latlong" in given:
        return Camera("equirect", size)
    fx, fy = _focal_length(frame, "x", width), _focal_length(frame, "y", height)
    cx, cy = frame.require("cx", "cy") if frame.find("cx", "cy") else (width / 2, height / 2)
    matrix = matrix_of(fx or fy, fy or fx, cx - 0.5, cy - 0.5)
    return Camera(model, size, matrix, _distortion(frame, model, word))


def _focal_length(frame: Entries, axis: str, side: float) -> float:
    """Give the focal length along an axis, in pixels, or 0 if none is stated."""
    if length := frame.number(f"fl{axis}"):
        return length
    angle = frame.number(f"cameraangle{axis}") or math.radians(frame.number(f"{axis}fov"))
    if angle and not 1e-9 < angle < math.pi:
        raise CalibrationError(
            f"has an angle of view of {math.degrees(angle):g}°. Give `camera_angle_{axis}` in "
            f"radians, or `fl_{axis}` in pixels"
        )
    return angle and side / 2 / math.tan(angle / 2)


def _distortion(frame: Entries, model: str, word: str) -> Numbers:
    named = {name: frame.number(name) for name in OPENCV_ORDER["pinhole"]}
    if listed := frame.numbers((6,), "distortionparams"):
        named = dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), listed, strict=True))
    # Only COLMAP's FULL_OPENCV divides by k4 to k6. nerfstudio's own k4 is the factor of r⁸.
    is_polynomial = model == "pinhole" and word.upper() != "FULL_OPENCV"
    if is_polynomial and (higher := [name for name in ("k4", "k5", "k6") if named.get(name)]):
        raise unsupported_model(f"{word} with {higher[0]}", _USUAL_MODELS)
    return distortion_of(model, named)
