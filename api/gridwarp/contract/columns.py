"""Find boxes, points, matrices or angles among a table's columns, by the columns' names."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _sets(text: str) -> list[list[str]]:
    return [names.split() for names in text.split(",")]


# Each set names x, y and perhaps z. The first set that a header has is the one that is taken.
_LOWS = _sets(
    "left top front, xmin ymin zmin, minx miny minz, mincol minrow, colmin rowmin, xtl ytl, "
    "x0 y0 z0, x1 y1 z1, bx by, l t"
)
_HIGHS = _sets(
    "right bottom back, xmax ymax zmax, maxx maxy maxz, maxcol maxrow, colmax rowmax, xbr ybr, "
    "x2 y2 z2, x1 y1 z1, r b"
)
_CENTRES = _sets("cx cy cz, xc yc zc, xcenter ycenter zcenter, centerx centery centerz")
_SIZES = _sets("width height depth, w h d")
_POINTS = _sets("x y z, col row, column row, u v") + _CENTRES
_NAPARI = _sets("axis2 axis1 axis0, axis1 axis0")
_DEGREES, _RADIANS = ("angle", "rotate", "rotation", "degrees"), ("anglerad", "radians")
_COORDINATES = {name for names in _LOWS + _HIGHS + _SIZES + _POINTS + _NAPARI for name in names}

_DECORATION = re.compile(r"^(?:bbox|box|bb)|(?<=.)(?:px|pixels?|deg|degrees)$")
_ENTRY = re.compile(r"[a-z]\d\d")
_COLUMN_WORD = re.compile(r"^(?:column|col|c|v)")
_INDEX = re.compile(r"|index|unnamed\d+")
_NO_DEGREES = re.compile(r"\d|rad|frame|time|^id$")
_MATRIX_ROWS = {6: 2, 9: 3, 12: 3, 16: 4}


class Columns(NamedTuple):
    """The columns to read, in order, and what makes the option's value of their numbers."""

    indices: Sequence[int]
    convert: Callable[[Floats], Floats] = np.asarray


def is_header(cells: Sequence[str], option: str) -> bool:
    """Tell whether a row has names that are known for this option."""
    names = set(map(_fold, cells))
    if option == "rotate":
        return not names.isdisjoint(_DEGREES + _RADIANS)
    if option in ("matrix", "rotation"):
        return sum(bool(_ENTRY.fullmatch(name)) for name in names) in _MATRIX_ROWS
    return len(names & _COORDINATES) > 1


def is_count(cells: list[str], starts: Sequence[int] = (0, 1)) -> bool:
    """Tell whether the cells count upwards, as those of an index or of unnamed columns do."""
    counts = (list(map(str, range(start, start + len(cells)))) for start in starts)
    return bool(cells) and cells in counts


def choose_columns(header: Sequence[str], option: str, row_count: int) -> Columns:
    """Choose an option's columns. Raise `ValueError` if the header leaves their meaning open."""
    names = list(map(_fold, header))
    unindexed = [index for index, name in enumerate(names) if not _INDEX.fullmatch(name)]
    if is_count([_COLUMN_WORD.sub("", names[index]) for index in unindexed]):
        return Columns(unindexed)
    if option == "boxes":
        return _choose_boxes(names)
    if option == "rotate":
        return _choose_angles(names, unindexed)
    if option in ("points", "to_points"):
        if "axis3" not in names and (indices := _find(names, _POINTS + _NAPARI, _NAPARI[:1])):
            return Columns(indices)
        raise ValueError("names no points. Name the columns x,y or row,col")
    if is_header(header, option):
        entries = sorted(filter(_ENTRY.fullmatch, names), key=lambda name: name[1:])
        return _choose_entries([_index_of(name, names) for name in entries])
    if row_count < 2 or len(unindexed) < 2:
        raise ValueError("leaves a matrix's order open. Name the columns m00,m01,m02,m10…")
    return Columns(unindexed)


def _choose_boxes(names: list[str]) -> Columns:
    if "x3" in names or {"x0", "x2"} <= {*names}:
        raise ValueError("names more than two corners. Give left,top,right,bottom")
    lows = _find(names, _LOWS)
    highs = _find([name * (index not in lows) for index, name in enumerate(names)], _HIGHS)
    if lows and highs:  # Any width and height beside these are often the image's.
        return _join(lows, highs, lambda low, high: (low, high))
    sizes, centres = _find(names, _SIZES), _find(names, _CENTRES)
    if {"width", "w"} <= {*names}:
        raise ValueError("has both `width` and `w`. Keep only the box's")
    if sizes and not {*names}.isdisjoint((*_DEGREES, *_RADIANS, "theta")):
        raise ValueError("is that of rotated boxes. Give upright ones, with no angle")
    if sizes and lows:
        return _join(lows, sizes, lambda low, size: (low, low + size))
    if sizes and centres:
        return _join(centres, sizes, lambda centre, size: (centre - size / 2, centre + size / 2))
    if sizes and {"x", "y"} <= {*names}:
        raise ValueError(
            "does not say where in a box x and y lie. Rename them left and top if they are its "
            "corner, as in COCO, or cx and cy if they are its centre, as in YOLO"
        )
    raise ValueError(
        "names no boxes. Name the columns left,top,right,bottom or left,top,width,height or "
        "cx,cy,width,height"
    )


def _join(
    first: list[int], second: list[int], edges: Callable[[Floats, Floats], tuple[Floats, Floats]]
) -> Columns:
    """Make boxes of two sets of columns, along the axes that both have."""
    axes = min(len(first), len(second))
    return Columns(first[:axes] + second[:axes], lambda rows: np.hstack(edges(*np.hsplit(rows, 2))))


def _choose_angles(names: list[str], unindexed: list[int]) -> Columns:
    match [name for name in names if name in _DEGREES + _RADIANS]:
        case [name]:
            return Columns([names.index(name)], np.degrees if name in _RADIANS else np.asarray)
        case [] if len(unindexed) == 1 and not _NO_DEGREES.search(names[unindexed[0]]):
            return Columns(unindexed)
    raise ValueError("does not name one column of angles. Name it angle, or radians")


def _choose_entries(indices: list[int]) -> Columns:
    """Make a matrix of each row."""
    height = _MATRIX_ROWS[len(indices)]
    return Columns(indices, lambda rows: rows.reshape(len(rows), height, len(indices) // height))


def _find(names: list[str], sets: list[list[str]], whole: Sequence[list[str]] = ()) -> list[int]:
    """Give the columns of the first set whose x and y are there. Those in `whole` need z too."""
    for wanted in sets:
        if {*wanted[: 3 if wanted in whole else 2]} <= {*names}:
            return [_index_of(name, names) for name in wanted if name in names]
    return []


def _index_of(name: str, names: list[str]) -> int:
    if names.count(name) > 1:
        raise ValueError(f"has two columns for `{name}`. Keep one")
    return names.index(name)


def _fold(name: str) -> str:
    """Reduce a name such as `BBox X-Min (px)` to `xmin`."""
    letters = re.sub(r"[\W_]", "", name.lower()).replace("centre", "center")
    return _DECORATION.sub("", letters)
