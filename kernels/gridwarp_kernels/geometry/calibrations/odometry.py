"""Reads the calibrations of visual odometry: Kalibr's, EuRoC's, VINS's and KITTI's.

All of them have OpenCV's pixel centres and coefficients.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..lenses import Camera
from .entries import (
    COEFFICIENT_COUNTS,
    OPENCV_ORDER,
    UNSTATED,
    Calibration,
    CalibrationError,
    Entries,
    fold,
    matrix_of,
    numbers_of,
    size_of,
    unsupported_model,
)
from .opencv import read_named_camera

_KALIBR_LENSES = {
    **dict.fromkeys(("radtan", "radialtangential", "plumbbob", "none"), "pinhole"),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "fisheye"),
    "": UNSTATED,
}
_VINS_MODELS = ("PINHOLE", "PINHOLE_FULL", "KANNALA_BRANDT")
# KITTI's `R_00` and `T_00` say where a camera stands.
_KITTI_KEYS = {"S": "size", "K": "K", "D": "D", "R_rect": "rectification", "P_rect": "projection"}


def read_kalibr(entries: Entries) -> Calibration | None:
    """Read a camchain, whose cameras are `cam0`, `cam1` and so on."""
    found = {
        str(key): value
        for key, value in entries.given.items()
        if re.fullmatch(r"cam[0-9]{1,2}", str(key)) and isinstance(value, Mapping)
    }
    if not found:
        return None
    sides = {}
    if found.keys() == {"cam0", "cam1"}:
        # This takes points from cam0's frame to cam1's. The fourth number is the shift along x.
        is_swapped = sum(numbers_of(found["cam1"].get("T_cn_cnm1"))[3:4]) > 0
        sides = dict(zip(("left", "right"), sorted(found, reverse=is_swapped), strict=True))
    cameras = {name: partial(_read_sensor, sensor) for name, sensor in found.items()}
    return Calibration("Kalibr", cameras, sides)


def read_euroc(entries: Entries) -> Calibration | None:
    """Read a `sensor.yaml`, which is one camera of a camchain."""
    if not ("intrinsics" in entries and entries.find("cameramodel", "distortionmodel")):
        return None
    return Calibration("EuRoC", {"": partial(_read_sensor, entries.given)})


def _read_sensor(given: Mapping[Any, Any]) -> Camera:
    sensor = Entries(given)
    if fold(projection := sensor.word("cameramodel")) not in ("", "pinhole"):
        raise unsupported_model(projection, ("pinhole-radtan", "pinhole-equi"))
    if fold(lens := sensor.word("distortionmodel")) not in _KALIBR_LENSES:
        raise unsupported_model(lens, ("pinhole-radtan", "pinhole-equi"))
    if (intrinsics := sensor.numbers((4,), "intrinsics")) is None:
        raise sensor.lacks("`intrinsics`", "[fx, fy, cx, cy]")
    names = "distortioncoeffs", "distortioncoefficients"
    distortion = () if fold(lens) == "none" else sensor.numbers(COEFFICIENT_COUNTS, *names)
    if distortion is None:
        raise sensor.lacks("distortion", "`distortion_coeffs`")
    size = size_of(sensor.numbers((2,), "resolution"))
    return Camera(_KALIBR_LENSES[fold(lens)], size, matrix_of(*intrinsics), distortion)


def read_vins(entries: Entries) -> Calibration | None:
    """Read camodocal's camera file, which VINS-Mono has within its settings."""
    if entries.find("modeltype", "projectionparameters"):
        return Calibration("VINS", {entries.word("cameraname"): partial(_read_camodocal, entries)})
    if other := entries.word("cam0calib"):
        raise CalibrationError(
            f"holds VINS-Fusion's settings, and no camera. Give a file that it names, as {other!r}"
        )
    return None


def _read_camodocal(entries: Entries) -> Camera:
    if not (word := entries.word("modeltype")):
        raise entries.lacks("`model_type`", ", ".join(_VINS_MODELS))
    if (model := word.upper()) not in _VINS_MODELS:
        raise unsupported_model(word, _VINS_MODELS)
    size = size_of(entries.require("image_width", "image_height"))
    projection = entries.section("projection_parameters")
    if model == "KANNALA_BRANDT":  # Its k1 is the angle's own factor, which is always 1.
        matrix = matrix_of(*projection.require("mu", "mv", "u0", "v0"))
        return Camera("fisheye", size, matrix, projection.require("k2", "k3", "k4", "k5"))
    lens, names = entries.section("distortion_parameters"), OPENCV_ORDER["pinhole"]
    count = 8 if model == "PINHOLE_FULL" else 4
    if unused := [name for name in names[count:] if lens.number(name)]:
        raise CalibrationError(
            f"has a `{unused[0]}`, which VINS leaves out of a PINHOLE. Remove it, or set "
            "`model_type` to PINHOLE_FULL and give k1 to k6"
        )
    matrix = matrix_of(*projection.require("fx", "fy", "cx", "cy"))
    return Camera("pinhole", size, matrix, lens.require(*names[:count]))


def read_kitti(entries: Entries) -> Calibration | None:
    """Read a `calib_cam_to_cam.txt`, whose cameras are `00` to `03`."""
    matches = (re.fullmatch(r"(?:K|P_rect)_([0-9]{2})", str(key)) for key in entries.given)
    names = sorted({match[1] for match in matches if match})
    cameras = {name: partial(_read_kitti_camera, entries, name) for name in names}
    return Calibration("KITTI", cameras) if cameras else None


def _read_kitti_camera(entries: Entries, name: str) -> Camera:
    if f"k{name}" not in entries:
        raise CalibrationError(
            f"has a rectified view, but not the `K_{name}` and `D_{name}` of its raw images. "
            "Give the whole calib_cam_to_cam.txt"
        )
    found = {meaning: entries.value(fold(key + name)) for key, meaning in _KITTI_KEYS.items()}
    camera = read_named_camera({key: value for key, value in found.items() if value is not None})
    size = size_of(entries.numbers((2,), f"srect{name}")) if camera.projection else None
    return camera._replace(model="pinhole", rectified_size=size)
