"""Reads ROS's `camera_info`: its YAML file, a message as `echo` prints it, and the older ini."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import dropwhile, takewhile
from typing import Any

from ..lenses import Camera, rescale
from .documents import content_lines
from .entries import Calibration, CalibrationError, Entries, check_count
from .opencv import read_named_camera, read_opencv

_REGION = ("x_offset", "y_offset", "width", "height")


def read_camera_info(entries: Entries) -> Calibration | None:
    """Read a file or a message. Either has OpenCV's matrices, and a message has its sensor mode."""
    roi = entries.value("roi")
    has_region = isinstance(roi, Mapping) and "xoffset" in Entries(roi)
    is_file = "cameraname" in entries and "projectionmatrix" in entries
    if not (is_file or has_region or entries.find("binningx", "binningy")):
        return None
    calibration = read_opencv(entries)
    region = Entries(roi) if has_region else None
    cameras = {
        name: partial(_in_sensor_mode, read, entries, region)
        for name, read in calibration.cameras.items()
    }
    return Calibration("ROS", cameras, calibration.sides)


def _in_sensor_mode(read: Callable[[], Camera], info: Entries, roi: Entries | None) -> Camera:
    """Crop a camera that was calibrated on the whole sensor to its `roi`, and then bin it."""
    camera = read()
    x, y = (info.number(name) or 1 for name in ("binningx", "binningy"))
    if min(x, y) < 1 or x % 1 or y % 1:
        raise CalibrationError(f"has the binning {x:g}×{y:g}. Give whole numbers")
    left, top, width, height = region = roi.require(*_REGION) if roi else (0, 0, 0, 0)
    size = camera.size
    if any(region):
        rows, columns = size or (top + height, left + width)
        is_inside = min(left, top) >= 0 and left + width <= columns and top + height <= rows
        if not is_inside or min(width, height) < 1:
            raise CalibrationError(
                f"has a `roi` of {width:g}×{height:g} at ({left:g}, {top:g}), which is no part of "
                f"its {columns:g}×{rows:g} sensor. Correct it"
            )
        size = int(height), int(width)
    if size and not all(size := (int(size[0] // y), int(size[1] // x))):
        raise CalibrationError(f"has the binning {x:g}×{y:g}, which leaves no pixels. Correct it")
    return rescale(camera, 1 / x, 1 / y, origin=(left, top))._replace(size=size)


def read_ini(text: str) -> Calibration | None:
    """Read sections of names, each followed by its numbers. A pair is two such files in one."""
    if "[image]" not in text:
        return None
    image: dict[str, Any] = {}
    section: dict[str, Any] = {}
    numbers: list[str] = []
    found: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    # The calibrator prints other lines before these, and people save them too.
    for line in dropwhile("[image]".__ne__, content_lines(text)):
        if line.startswith("[") and line.endswith("]"):
            section, numbers, name = {}, [], line[1:-1].strip()
            if name == "image":
                image = section
            elif name != "externals":
                if name in found:
                    raise CalibrationError(f"has two cameras named {name[:80]!r}. Keep one")
                found[name] = image, section
                check_count(len(found))
            continue
        words = line.split()
        if key := list(takewhile(lambda word: word[0] not in "+-.0123456789", words)):
            numbers = section[" ".join(key)] = []
        numbers += words[len(key) :]
    if not found:
        return None
    cameras = {name: partial(_read_sections, *sections) for name, sections in found.items()}
    sides = {side: name for side in ("left", "right") for name in found if name.endswith(side)}
    return Calibration("ROS ini", cameras, sides if len(sides) == len(found) == 2 else {})


def _read_sections(image: Mapping[str, Any], camera: Mapping[str, Any]) -> Camera:
    size = {side: image[side] for side in ("width", "height") if side in image}
    return read_named_camera({**camera, **size})
