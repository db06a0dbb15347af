"""Reads Gyroflow's lens profiles, whose numbers come from OpenCV's calibration."""

from functools import partial

from ..lenses import Camera, rescale
from .entries import (
    COEFFICIENT_COUNTS,
    Calibration,
    CalibrationError,
    Entries,
    size_of,
    unsupported_model,
)
from .opencv import read_named_camera

_MODELS = {"opencv_fisheye": "fisheye", "opencv_standard": "pinhole"}
# Gyroflow takes a stretch of no more than this to be unset.
_LEAST_STRETCH = 0.01
_LEAST_SHARE = 0.001


def read_gyroflow(entries: Entries) -> Calibration | None:
    """Read the mode that was calibrated. The profile's `compatible_settings` are passed over."""
    if not entries.find("fisheyeparams", "calibdimension"):
        return None
    return Calibration("Gyroflow", {entries.word("name"): partial(_read_profile, entries)})


def _read_profile(profile: Entries) -> Camera:
    if (word := profile.word("distortionmodel") or "opencv_fisheye") not in _MODELS:
        raise unsupported_model(word, _MODELS)
    if digital := profile.word("digitallens"):
        raise CalibrationError(
            f"has the digital lens {digital[:80]!r}, which is not supported. "
            "Record in a mode that does not stretch the picture, and use its profile"
        )
    if isinstance(zooms := profile.value("interpolations"), dict | list) and zooms:
        raise CalibrationError(
            "has the `interpolations` of a zoom lens. Give a profile for one focal length"
        )
    lens = profile.section("fisheye_params")
    distortion = lens.numbers(tuple(range(1, 13)), "distortioncoeffs")
    if distortion is None or "cameramatrix" not in lens:
        raise lens.lacks("lens", "`camera_matrix` and `distortion_coeffs`")
    count = min(count for count in COEFFICIENT_COUNTS if count >= len(distortion))
    distortion += (0.0,) * (count - len(distortion))
    camera = read_named_camera({"camera_matrix": lens.value("cameramatrix"), "D": distortion})
    # A mode that crops the sensor keeps this share of its width.
    if (crop := profile.number("crop", default=1)) < _LEAST_SHARE:
        raise CalibrationError(f"has a `crop` of {crop:g}. Give the share that is kept, or null")
    fx, skew, cx, _, fy, *rest = camera.matrix
    size = size_of(profile.section("calib_dimension").require("w", "h"))
    matrix = (fx / crop, skew, cx, 0.0, fy / crop, *rest)
    return _squeezed(Camera(_MODELS[word], size, matrix, distortion), profile)


def _squeezed(camera: Camera, profile: Entries) -> Camera:
    """Give an anamorphic lens's camera as it records. It was calibrated on stretched frames."""
    assert camera.size
    stretches = (profile.number(f"input{way}stretch") for way in ("vertical", "horizontal"))
    height, width = size = tuple(
        max(1, round(side / stretch)) if stretch > _LEAST_STRETCH else side
        for side, stretch in zip(camera.size, stretches, strict=True)
    )
    if size == camera.size:
        return camera
    recorded = rescale(camera, width / camera.size[1], height / camera.size[0])
    return recorded._replace(
        size=(height, width), projection=camera.matrix, rectified_size=camera.size
    )
