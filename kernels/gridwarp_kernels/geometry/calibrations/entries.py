"""What every family's reader works with: a file's named entries, and the cameras that it gives."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..lenses import Camera, Numbers

UNSTATED = "unstated"
"""The model of a camera whose file does not say which lens its coefficients are for."""
COEFFICIENT_COUNTS = (0, 4, 5, 8, 12, 14)
OPENCV_ORDER = {
    "pinhole": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "fisheye": ("k1", "k2", "k3", "k4"),
}
MAX_CAMERAS = 2**14
_MOST_NUMBERS, _MOST_DEPTH, _MOST_VISITS, _LARGEST = 16, 4, 128, 1e12
_LONGEST_WORD, _LONGEST_ROW = 256, 4096


class CalibrationError(Exception):
    """A file gives no camera. The message lacks its subject, as in "has no size. Add it"."""


class Calibration(NamedTuple):
    """A file's cameras. Each is read on demand, so that one with a fault spoils no other."""

    family: str
    cameras: Mapping[str, Callable[[], Camera]]
    """By name, which may be empty. Names of one camera have the same function."""
    sides: Mapping[str, str] = {}
    """The names of a stereo pair's `left` and `right`."""


class Entries:
    """A mapping whose keys are found in any case, with or without underscores.

    Each method takes the names that an entry may have, in that folded form, and uses the first
    that is there.
    """

    def __init__(self, entries: Mapping[Any, Any]) -> None:
        self.given = entries
        self._folded = {fold(key): (str(key), value) for key, value in entries.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._folded

    def find(self, *names: str) -> tuple[str, Any] | None:
        """Give the key as the file spells it, and the value."""
        return next((self._folded[name] for name in names if name in self._folded), None)

    def value(self, *names: str) -> Any:
        found = self.find(*names)
        return found[1] if found else None

    def word(self, *names: str) -> str:
        """Give a short text, which is empty if the entry is absent or null."""
        return word_of(self.value(*names))

    def section(self, name: str) -> "Entries":
        """Give the entries within one, which must be there. `name` may have underscores."""
        if not isinstance(value := self.value(fold(name)), Mapping):
            raise self.lacks(f"`{name}`", "it, with its named numbers")
        return Entries(value)

    def numbers(self, counts: tuple[int, ...], *names: str) -> Numbers | None:
        """Give an entry's numbers, row by row, if it is there. Refuse any other count of them."""
        if (found := self.find(*names)) is None:
            return None
        key, numbers = found[0][:80], numbers_of(found[1])
        if not all(abs(number) < _LARGEST for number in numbers):
            raise CalibrationError(f"has a `{key}` that is not all finite numbers. Correct it")
        if len(numbers) not in counts:
            fitting = " or ".join(str(count) for count in counts if count)
            raise CalibrationError(f"has {len(numbers)} numbers in `{key}`. Give {fitting}")
        return numbers

    def number(self, *names: str, default: float = 0.0) -> float:
        """Give one number, or `default` if the entry is absent or null."""
        numbers = None if self.value(*names) is None else self.numbers((1,), *names)
        return numbers[0] if numbers else default

    def require(self, *names: str) -> Numbers:
        """Give one number for each of these names, all of which must be there."""
        if lacking := [f"`{name}`" for name in names if self.value(fold(name)) is None]:
            raise self.lacks(", ".join(lacking), "each as a number")
        return tuple(self.number(fold(name)) for name in names)

    def lacks(self, what: str, cure: str) -> CalibrationError:
        found = ", ".join(key[:30] for key, _ in islice(self._folded.values(), 12)) or "nothing"
        return CalibrationError(f"lacks its {what}: it has {found}. Give {cure}")


def fold(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key).lower())


def word_of(value: Any) -> str:
    """Spell a value briefly. YAML's aliases could make the text of a list or a mapping huge."""
    if isinstance(value, Mapping | list | tuple):
        return "unknown"
    return "" if value is None else str(value)[:_LONGEST_WORD].strip()


def numbers_of(value: Any) -> Numbers:
    """Give the first few numbers in a value, or one NaN if it holds anything else.

    It visits only so many items, since YAML's aliases can make a short text a huge list.
    """
    numbers: list[float] = []
    waiting = [(value, 0)]
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        for _ in range(_MOST_VISITS):
            if not waiting or len(numbers) > _MOST_NUMBERS:
                return tuple(numbers[: _MOST_NUMBERS + 1])
            item, depth = waiting.pop()
            item = item["data"] if isinstance(item, Mapping) else item
            item = item.tolist() if hasattr(item, "tolist") else item
            if isinstance(item, list | tuple) and depth < _MOST_DEPTH:
                waiting += [(each, depth + 1) for each in reversed(item[: _MOST_NUMBERS + 1])]
            elif isinstance(item, str):  # KITTI and COLMAP part their numbers with spaces.
                if len(item) > _LONGEST_ROW or not item.strip():
                    break
                numbers += map(float, item.split())
            else:
                numbers.append(float(item))
    return (np.nan,)


def is_single(value: Any) -> bool:
    """Tell a lone number or word from a matrix or a list, without reading it."""
    if isinstance(value, str):
        return " " not in value[:_LONGEST_WORD].strip()
    if isinstance(value, Mapping | list | tuple):
        return False
    return math.prod(getattr(value, "shape", ())) == 1


def size_of(sides: Numbers | None) -> tuple[int, int] | None:
    """Turn a file's width and height into a size, which has the height first."""
    if sides and not all(side >= 1 and side.is_integer() for side in sides):
        raise CalibrationError(f"has the size {sides[0]:g}×{sides[1]:g}. Give whole pixels")
    return (int(sides[1]), int(sides[0])) if sides else None


def matrix_of(fx: float, fy: float, cx: float, cy: float) -> Numbers:
    if not (fx and fy):
        raise CalibrationError("has a focal length of 0. Calibrate the camera")
    return fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0


def distortion_of(model: str, named: Mapping[str, float]) -> Numbers:
    """Put coefficients such as `k1` and `p2` in OpenCV's order, with 0 for those left out."""
    order = OPENCV_ORDER[model]
    if extra := [f"`{name}`" for name, value in named.items() if value and name not in order]:
        raise CalibrationError(
            f"has a {model} with {', '.join(extra)}, which OpenCV's {model} model lacks. "
            "Calibrate it again without"
        )
    numbers = tuple(named.get(name, 0.0) for name in order)
    return numbers if any(numbers[5:]) else numbers[:5]


def unsupported_model(name: str, supported: Iterable[str]) -> CalibrationError:
    *others, last = supported
    return CalibrationError(
        f"has the lens model {name[:80]!r}, which is not supported. "
        f"Calibrate it as {', '.join(others)}{' or ' * bool(others)}{last}"
    )


def check_count(cameras: int) -> None:
    if cameras > MAX_CAMERAS:
        raise CalibrationError(f"has over {MAX_CAMERAS:,} cameras. Send only those that you need")
