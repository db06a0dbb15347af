"""The rules for a result's size, dtype, batch and taps, which the kernels and the service share.

The service plans requests in processes that never load torch. So this module imports nothing but
the standard library, and dtypes go by the names that torch and NumPy share.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

VOXEL_EDGES = "voxel edges"
"""The service's padding for scans, as in ITK: the border for half a pixel, and then `fill`."""
UNKNOWN_FLOW = 1e9
"""A flow component beyond this is unknown, as in .flo files."""

TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4, "lanczos": 6}
"""How many pixels each filter reads along an axis."""
MIN_SHRINK = 1 + 2.0**-8
"""Antialiasing leaves a smaller shrink alone, so that a rotation's rounding errors blur nothing."""
MAX_RADIUS = 16
"""The kernels stretch a filter's radius to at most this. Wider footprints read a reduced copy."""
SOFT_RADIUS = 9 / 8
"""The radius of the smoothstep that a stretched tent softens into. The two then blur alike."""
SOFTENING = 2, -4, 40
"""How soft the tent is along an axis is the smoothstep of a + b·p + c·q², for that axis's own entry
p of a footprint's inverse and the mixed entry q. It is 0 up to a shrink of 2, and 1 from 4 on."""
MAX_TAPS = math.ceil(2 * math.sqrt(2) * MAX_RADIUS)
"""So no footprint, however it is tilted, covers more pixels than this along an axis."""
VOLUME_SHRINK = 8
"""A volume is reduced until it shrinks by no more than this, which bounds the blur's length."""
NARROW_FOOTPRINTS = "narrow footprints"
"""A value of `antialias`, for a warp that is known to need no reduced copy."""
SLIGHT_FOOTPRINTS, SLIGHT_SHRINK = "slight footprints", 2
"""Another, for a warp that is known to shrink by no more than this, and so to be quick."""
MAX_STEPS = 64
"""The most steps that a chain may have."""
MAX_FEATHER = 1024
PASTED_AT_ONCE = 2**20
"""Results that go onto an image are sampled together, until they have this many pixels."""
OUTLINE_POINTS = {2: 65, 3: 9}
"""How many points along each edge of a box are moved through a field or a lens, by its axes."""

_BEYOND_FP32 = ("int32", "uint32", "int64", "uint64", "float64")
_WHITES = {"bool": 1, "uint8": 255, "uint16": 65_535}
_INTEGER_RANGES = {
    "bool": (0, 1),
    "uint8": (0, 2**8 - 1),
    "int8": (-(2**7), 2**7 - 1),
    "uint16": (0, 2**16 - 1),
    "int16": (-(2**15), 2**15 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**63), 2**63 - 1),
}


def most_shrink(mode: str) -> float:
    """Return the shrink at which a filter's radius reaches `MAX_RADIUS`."""
    return 2 * MAX_RADIUS / TAPS[mode]


def antialias_for(shrink: float, mode: str, is_panorama: bool = False) -> bool | str:
    """Choose the cheapest value of `antialias` for a warp that shrinks by at most `shrink`.

    A panorama has wide footprints at its poles and seems to at its seam, whatever it has elsewhere.
    """
    shrink *= 1 + 2.0**-16  # The kernels measure it a little differently.
    return shrink > MIN_SHRINK and (shrink > most_shrink(mode) or is_panorama or NARROW_FOOTPRINTS)


def scaled_side(side: int, scale: float) -> int:
    """Return the length of a side that is resized by a factor."""
    return max(1, math.floor(side * scale + 0.5))


def resized(old: Sequence[int], sides: Sequence[int | None]) -> tuple[int, ...]:
    """Complete a resize's size. One side alone keeps the aspect; two leave a volume's third."""
    pairs = list(zip(sides, old, strict=True))
    ratios = [new / side for new, side in pairs if new]
    ratio = ratios[0] if len(ratios) == 1 else 1
    return tuple(new or scaled_side(side, ratio) for new, side in pairs)


def resize_order(old: Sequence[int], new: Sequence[int]) -> list[int]:
    """Return the axes in the order in which a resize filters them. -1 is x.

    x comes before y, unless the image loses over twice as many rows as columns, and z comes first
    if it shrinks. That is Pillow 13's order, which shows in uint8 results. It also keeps the image
    between the passes from outgrowing both the source and the result.
    """
    rows, columns = (old[axis] - new[axis] for axis in (-2, -1))
    plane = [-2, -1] if rows > max(0, 2 * columns) else [-1, -2]
    if len(old) == 2:
        return plane
    return [-3, *plane] if new[0] < old[0] else [*plane, -3]


def size_or_own(given: Sequence[int | None], own: Sequence[int]) -> tuple[int, ...]:
    """Return a transform's size: each side that was given, and otherwise the image's."""
    return tuple(old if new is None else new for new, old in zip(given, own, strict=True))


def common_batch(first: int, second: int) -> int | None:
    """Return the batch size of two inputs together, or None if they clash. An N of 1 broadcasts."""
    if first == second or second == 1:
        return first
    return second if first == 1 else None


def is_float(dtype: str) -> bool:
    return "float" in dtype


def holds(dtype: str, value: float) -> bool:
    """Tell whether the value can be written in this dtype. A float may round it."""
    if is_float(dtype):
        return True
    low, high = _INTEGER_RANGES[dtype]
    return low <= value <= high and value == int(value)


def sum_dtype(*dtypes: str) -> str:
    """Choose the dtype of sums: fp32, or fp64 if fp32 cannot hold every value of `dtypes`."""
    return "float64" if any(dtype in _BEYOND_FP32 for dtype in dtypes) else "float32"


def gradient_dtype(dtype: str) -> str:
    """Return a gradient's dtype: the input's own, or for integers the dtype of their sums."""
    return dtype if is_float(dtype) else sum_dtype(dtype)


def wider(first: str, second: str) -> str:
    """Return the narrowest dtype that holds the values of both."""
    if first == second:
        return first
    if first in _INTEGER_RANGES and second in _INTEGER_RANGES:
        ends = (*_INTEGER_RANGES[first], *_INTEGER_RANGES[second])
        ranges = _INTEGER_RANGES.items()
        return next(name for name, (low, high) in ranges if low <= min(ends) and max(ends) <= high)
    real, other = (first, second) if is_float(first) else (second, first)
    return real if other in ("bool", "uint8", "int8") else sum_dtype(first, second)


def splat_dtype(image: str, weight: str | None, reduce: str) -> str:
    """Return a splat's dtype: the wider of its image's and weight's, and for a sum fp32 or more."""
    if reduce == "max":  # It only picks pixels.
        return image
    return sum_dtype(image) if reduce == "sum" else wider(image, weight or image)


class Mixing(NamedTuple):
    """How an image's channels and values relate to those of the image that it is laid on."""

    has_alpha: bool
    white: float
    is_under_alpha: bool
    under_white: float

    @classmethod
    def of(cls, channels: int, dtype: str, under: int, under_dtype: str, alpha: bool) -> Self:
        """Match the channels. If they are equally many, `alpha` says whether the last is alpha.

        Grey may be laid on colour, and 8 bits on 16. Raises `ValueError` for what does not match.
        """
        has_alpha, is_under_alpha = (
            alpha if channels == under else count in (2, 4) for count in (channels, under)
        )
        colours = channels - has_alpha, under - is_under_alpha
        if colours[0] != colours[1] and colours != (1, 3):
            raise ValueError(
                f"`image` has {channels} channels, and `onto` has {under}. "
                "Give both the same colours, with or without alpha."
            )
        is_float_pair = is_float(dtype) and is_float(under_dtype)
        if dtype != under_dtype and not is_float_pair and {dtype, under_dtype} - _WHITES.keys():
            raise ValueError(
                f"`image` is {dtype} and `onto` is {under_dtype}, so their values may be on "
                "different scales. Convert one to the other's dtype."
            )
        whites = (_WHITES.get(each, 1) for each in (dtype, under_dtype))
        return cls(has_alpha, next(whites), is_under_alpha, next(whites))

    @property
    def gain(self) -> float:
        """What the image's colours are multiplied by."""
        return self.under_white / self.white
