"""Cameras from calibrations as people have them.

`documents` parses a file's syntax. Each family has a reader, which gives a `Calibration`, or None
for another family's file. This module finds the reader, and picks the camera that the options name.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ..errors import GeometryError
from ..lenses import Camera
from . import documents, gyroflow, odometry, opencv, photogrammetry, ros
from .entries import UNSTATED, Calibration, CalibrationError, Entries

MAX_CALIBRATION_BYTES = 2**20

_READERS_OF_LINES = (photogrammetry.read_colmap, ros.read_ini)
# These families keep their focal lengths elsewhere than in a camera matrix among the top entries.
_READERS_OF_ENTRIES = (
    gyroflow.read_gyroflow,
    photogrammetry.read_transforms,
    odometry.read_kalibr,
    odometry.read_euroc,
    odometry.read_vins,
    odometry.read_kitti,
)
_MOST_LISTED = 8


class UnreadableError(GeometryError):
    """A file is in none of the syntaxes that calibrations have, or is damaged or too large."""


class CameraChoice(NamedTuple):
    """The options that settle what a calibration leaves open."""

    side: str | None = None
    model: str | None = None
    camera_name: str | None = None


class Described(NamedTuple):
    """One camera of a file, for a person to look at."""

    names: list[str]
    side: str | None
    camera: Camera | GeometryError
    """Its model is "pinhole or fisheye" if only the option `model` can tell."""


def read_cameras(
    given: Mapping[str, bytes | Mapping[str, Any]], choice: CameraChoice
) -> list[Camera]:
    """Read the source's camera, and then any target's. The keys are what errors call them.

    Each is a file's bytes, the word `equirect`, or entries. `side` or `camera_name` picks from
    each that has several cameras, and must be of use in at least one.
    """
    if choice.side and choice.camera_name:
        raise GeometryError("`side` and `camera_name` both pick a camera. Give only one.")
    cameras, objections = [], []
    for index, (label, content) in enumerate(given.items()):
        read = _read_kept if isinstance(content, bytes) else _read_camera
        camera, objection = read(content, label, choice, index == 0)
        cameras.append(camera)
        objections.append(objection)
    if all(objections):
        raise GeometryError(objections[0])
    return cameras


def describe_calibration(file: bytes, label: str) -> tuple[str, list[Described]]:
    """Give a file's family, and each of its cameras or the reason why that is refused."""
    calibration = _read_calibration(file, label)
    names_of: dict[Callable[[], Camera], list[str]] = {}
    for name, read in calibration.cameras.items():
        names_of.setdefault(read, []).append(name)
    side_of, described = {name: side for side, name in calibration.sides.items()}, []
    for read, names in names_of.items():
        camera: Camera | GeometryError
        try:
            with _blaming(label):
                camera = read()
                is_open = camera.model == UNSTATED and len(camera.distortion) == 4
                open_model = camera._replace(model="pinhole or fisheye")
                camera = open_model if is_open else _settle_model(camera, None, is_source=True)
        except GeometryError as error:
            camera = error
        described.append(Described(names, side_of.get(names[0]), camera))
    return calibration.family, described


def _read_camera(
    given: bytes | Mapping[str, Any], label: str, choice: CameraChoice, is_source: bool
) -> tuple[Camera, str | None]:
    """Give the chosen camera. If the file has only one, also say why the choice did not apply."""
    calibration = _read_calibration(given, label)
    cameras, objection = calibration.cameras, None
    name = calibration.sides.get(choice.side) if choice.side else choice.camera_name or None
    has_several = len(set(cameras.values())) > 1 or bool(calibration.sides)
    if name is None or name not in cameras:
        if has_several:
            raise GeometryError(f"`{label}` {_ask_for_choice(calibration, choice)}.")
        name = next(iter(cameras))
        if choice.side:
            objection = f"`{label}` holds one camera, not a stereo pair. Leave `side` out."
        elif choice.camera_name:
            objection = (
                f"`{label}` has no camera {choice.camera_name!r}. It holds one camera"
                f"{f', {name[:80]!r}' if name else ''}. Leave `camera_name` out."
            )
    with _blaming(label, name if has_several else ""):
        return _settle_model(cameras[name](), choice.model, is_source=is_source), objection


# Every frame of a video brings the same file.
_read_kept: Callable[..., tuple[Camera, str | None]] = lru_cache(maxsize=16)(_read_camera)


def _read_calibration(given: bytes | Mapping[str, Any], label: str) -> Calibration:
    with _blaming(label):
        if isinstance(given, bytes):
            if len(given) > MAX_CALIBRATION_BYTES:
                raise UnreadableError(
                    f"`{label}` has {len(given):,} bytes, and a calibration at most "
                    f"{MAX_CALIBRATION_BYTES:,}. Send it without its tables of views or frames."
                )
            text = documents.text_of(given)
            for read_lines in _READERS_OF_LINES:
                if calibration := read_lines(text):
                    return calibration
            given = _parse(given, text, label)
        entries = Entries(given)
        for read in () if opencv.has_camera_matrix(entries) else _READERS_OF_ENTRIES:
            if calibration := read(entries):
                return calibration
        return ros.read_camera_info(entries) or opencv.read_opencv(entries)


def _parse(file: bytes, text: str, label: str) -> Mapping[Any, Any]:
    if text.lower() in ("equirect", "equirectangular"):
        return {"model": "equirect"}
    try:
        return documents.read_entries(file, text)
    except Exception as error:
        fault = " ".join(str(error)[:200].split()).rstrip(".")
        raise UnreadableError(
            f"`{label}` cannot be read as a calibration: {fault}. Send the content of a YAML, "
            "XML, JSON, npz, ROS ini or COLMAP cameras.txt file, or the word equirect."
        ) from None


def _ask_for_choice(calibration: Calibration, choice: CameraChoice) -> str:
    names = [repr(name[:80]) for name in islice(calibration.cameras, _MOST_LISTED)]
    more = len(calibration.cameras) - len(names)
    cure = f"`camera_name` to one of {', '.join(names)}" + f" and {more:,} more" * bool(more)
    if sides := " or ".join(calibration.sides):
        cure = f"`side` to {sides}, or {cure}"
    if choice.camera_name:
        return f"has no camera {choice.camera_name!r}. Set {cure}"
    if choice.side:
        return f"does not say which of its cameras is the {choice.side} one. Set {cure}"
    return f"{'is a stereo pair' if sides else 'has several cameras'}. Set {cure}"


def _settle_model(camera: Camera, asked: str | None, *, is_source: bool) -> Camera:
    """Give a camera its model, from its file or else the option, and check its coefficients."""
    model, distortion = camera.model, camera.distortion
    if model != UNSTATED and is_source and asked not in (None, model):
        raise CalibrationError(f"says that it is {model}, and `model` {asked}. Leave `model` out")
    if model == UNSTATED and not asked and len(distortion) == 4:
        raise CalibrationError(
            "has four distortion coefficients, which OpenCV's pinhole and fisheye models both "
            "take. Set `model` to pinhole or fisheye"
        )
    settled = asked or "pinhole" if model == UNSTATED else model
    if settled == "fisheye" and len(distortion) > 4:
        # Drivers pad a fisheye's four with zeros. But the option may be meant for the source
        # alone, and then a target's five are a pinhole's.
        if any(distortion[4:]) or (model == UNSTATED and not is_source):
            raise CalibrationError(
                f"has {len(distortion)} distortion coefficients, and a fisheye has 4. "
                "Give those, or state its `model` as pinhole"
            )
        distortion = distortion[:4]
    return camera._replace(model=settled, distortion=distortion)


@contextmanager
def _blaming(label: str, name: str = "") -> Iterator[None]:
    """Complete a reader's complaint with the part, and the camera, that it is about."""
    try:
        yield
    except CalibrationError as error:
        subject = f"{name[:80]!r} of `{label}`" if name else f"`{label}`"
        raise GeometryError(f"{subject} {error}.") from None
