"""Read options as people type them: in any case, with stray spaces, in other libraries' words.

Small arrays, such as matrices and boxes, may also come as files. They are kept as nested tuples.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from gridwarp.contract import npy, tables
from gridwarp.contract.columns import is_header
from gridwarp.contract.tables import MAX_NUMBERS as MAX_NUMBERS

_OTHER_NAMES = {
    "padding_mode": "padding",
    "border_mode": "padding",
    "interpolation": "mode",
    "fill_value": "fill",
}
_OTHER_WORDS = {
    "linear": "bilinear",
    "trilinear": "bilinear",
    "cubic": "bicubic",
    "tricubic": "bicubic",
    "nearest_exact": "nearest",
    "lanczos3": "lanczos",
    "zero": "zeros",
    "replicate": "border",
    "edge": "border",
    "clamp": "border",
    "reflect_101": "reflection",
    "reflect101": "reflection",
    "circular": "wrap",
    "float16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "double": "fp64",
    "jpg": "jpeg",
    "tif": "tiff",
    "nii": "nifti",
    "mean": "average",
    "homography": "perspective",
    "4:2:0": "420",
    "4:2:2": "422",
    "4:4:4": "444",
}
_REFLECT = (
    "`reflect` means one thing in NumPy and another in OpenCV. Say `reflection` to mirror about "
    "the edge pixel's centre (cb|abc, NumPy's `reflect`), or `symmetric` to repeat the edge pixel "
    "(ba|abc, OpenCV's BORDER_REFLECT)"
)
_MAX_QUOTED = 80
_LIBRARY_PREFIX = re.compile(r"^(?:\w+\.)*(?:inter_|border_)?")  # As in `cv2.INTER_CUBIC`.
_HEX_COLOUR = re.compile(r"#([\da-f]{3,4}|[\da-f]{6}|[\da-f]{8})", re.ASCII)
_BETWEEN_ITEMS = re.compile(r"\s*,\s*|\s+")
_BETWEEN_ROWS = re.compile(r"[\])][\s,]*[\[(]|;")

RANKS = {"matrix": 2, "points": 2, "to_points": 2, "boxes": 1, "rotation": 2, "rotate": 0}
"""The options that are small arrays, with their rank for one result. A batch adds an axis, N.

An empty array is a batch of none, and is kept as `()`.
"""
MAX_NPY_BYTES = 8 * MAX_NUMBERS + 2**12

_THREE_DEEP = re.compile(r"\s*(?:[\[(]\s*){3}")
_BRACKETED = re.compile(r"""\s*[\[(][\[(\s'"]*(?:[-+.\d\])]|nan|inf|$)""", re.IGNORECASE)
_BETWEEN_BLOCKS = re.compile(r"[\])]\s*[\])][\s,]*[\[(]\s*[\[(]")


def spell(value: object) -> str:
    """Write an option's value as a form field holds it."""
    if isinstance(value, tuple) and (not value or isinstance(value[0], tuple)):
        return json.dumps(value)
    if isinstance(value, tuple):
        return ",".join(map(spell, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_name(name: str) -> str:
    """Normalise an option's name, and translate other libraries' names such as `padding_mode`."""
    return _OTHER_NAMES.get(_fold(name), _fold(name))


def suggest(word: str, valid: Collection[str]) -> str:
    """Give " Did you mean `x`?" for the valid word that `word` is a slip for, or else ""."""
    return f" Did you mean `{meant}`?" if (meant := nearest(word, valid)) else ""


def nearest(word: str, valid: Collection[str]) -> str | None:
    """Find the valid word that `word` is a slip for, directly or by another library's word."""
    others = {other: own for other, own in (_OTHER_NAMES | _OTHER_WORDS).items() if own in valid}
    known, typed = others | {_fold(own): own for own in valid}, _fold(word[:_MAX_QUOTED])
    # Two letters have changed places, as in `mdoe` or `rezise`.
    spans = ((i, end) for i in range(len(typed)) for end in (i + 2, i + 3) if end <= len(typed))
    swaps = (typed[:i] + typed[i:end][::-1] + typed[end:] for i, end in spans)
    slips = (each for each in difflib.get_close_matches(typed, known) if _is_slip(typed, each))
    if meant := next(filter(known.get, swaps), None) or next(slips, None):
        return known[meant]
    longer = {own for each, own in known.items() if each.startswith(typed)}
    return longer.pop() if len(longer) == 1 and len(typed) > 3 else None


def _is_slip(typed: str, meant: str) -> bool:
    """Tell a slip of the fingers from another word that looks alike, as `angle` and `range` do."""
    likeness = difflib.SequenceMatcher(None, typed, meant).ratio()
    if typed[:1] == meant[:1] and abs(len(typed) - len(meant)) < 2:
        return likeness >= 0.75
    return likeness >= 0.85 or (len(typed) > 4 and typed[1:] == meant[1:])


def choices_of(annotation: object) -> Iterator[str]:
    """Yield the strings of every `Literal` in a type annotation."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for argument in get_args(annotation):
            yield from choices_of(argument)


def read_choice(word: Any, choices: Collection[str]) -> Any:
    """Find the choice that `word` stands for. Other types are left for the schema to refuse."""
    word = str(word) if type(word) is int else word
    if not isinstance(word, str):
        return word
    by_fold = {_fold(choice): choice for choice in choices}
    folded = _fold(word)
    if choice := by_fold.get(folded) or by_fold.get(_OTHER_WORDS.get(folded, folded)):
        return choice
    bare = _LIBRARY_PREFIX.sub("", folded)
    if bare == "reflect" and "reflection" in choices:
        raise ValueError(_REFLECT)
    raise ValueError(
        f"{word[:_MAX_QUOTED]!r} is unknown.{suggest(bare, choices)} "
        f"The choices are {', '.join(choices)}"
    )


def read_list(value: Any) -> list[Any]:
    """Flatten a lone value, a list, an array or a matrix's rows, given as such or as text."""
    if isinstance(value, str):
        value = _read_rows(value)
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return [value]
    if not value or not all(isinstance(row, list | tuple) for row in value):
        return list(value)
    lengths = sorted({len(row) for row in value})
    # Flattened, a transposed or ragged matrix would pass for a sound one.
    if len(lengths) > 1 or 1 < lengths[0] < len(value):
        found = " or ".join(map(str, lengths))
        raise ValueError(f"{len(value)} rows of {found} numbers are no matrix such as 2×3 or 3×3")
    return [item for row in value for item in row]


def read_fill(value: Any) -> tuple[float, ...] | str:
    """Read numbers, or a colour in hex or by its CSS name. A colour stays text."""
    with suppress(ValueError, TypeError, OverflowError):
        if numbers := tuple(map(float, read_list(value))):
            return numbers
    from PIL import ImageColor  # Only a colour waits for Pillow to load.

    word = value.strip().lower() if isinstance(value, str) else ""
    if word in ImageColor.colormap or _HEX_COLOUR.fullmatch(word):
        return word
    raise ValueError("give a number, one for each channel, or a colour like #ff0000 or white")


def _read_rows(text: str) -> list[list[str]]:
    return [_read_row(row) for row in _BETWEEN_ROWS.split(text.strip())]


def _read_row(text: str) -> list[str]:
    return [item.strip("'\"") for item in _BETWEEN_ITEMS.split(text.strip("[]() \t\r\n"))]


def _fold(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def rank_of(value: object) -> int:
    """Count an array's axes, or how deeply lists are nested along their first items."""
    if isinstance(value, list | tuple):
        return 1 + (rank_of(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def read_if_table(option: str, value: Any) -> Any:
    """Turn a small array's text or file into numbers if it is a table. Other values pass."""
    is_data_frame = hasattr(value, "to_csv") and hasattr(value, "columns")
    if is_data_frame and is_header(list(map(str, value.columns)), option):
        value = value.to_csv(index=False, na_rep="nan")  # As an array, it would lose its names.
    if not isinstance(text := _opened(value), str):
        return text
    text = text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    # One line is a list as people type it, unless it can only be a spreadsheet's one box.
    is_file = "\n" in text or "\r" in text
    if _BRACKETED.match(text) or _is_empty(text) or not (is_file or _may_be_a_box(option, text)):
        return text
    typed = _as_typed(option, text)
    if typed is not None and option != "boxes" and len(text.strip().splitlines()) == 1:
        return text
    if (table := tables.read_table(text, option, typed)) is None:
        return text
    # As when it is typed, one row has no N axis.
    rows = table.ravel() if option in ("rotate", "rotation") and 1 in table.shape[-2:] else table
    rows = table[0] if len(table) == 1 and not option.endswith("points") else rows
    return rows.item() if rows.size == 1 else rows


def _may_be_a_box(option: str, line: str) -> bool:
    cells = re.split("[;\t]", line.strip(";\t "), maxsplit=4)
    return option == "boxes" and len(cells) == 4 and _as_typed(option, line) is None


def _as_typed(option: str, text: str) -> NDArray[np.float64] | None:
    """Read text in which commas part numbers. Give None if that makes no value of the option."""
    try:
        rows = _read_matrix(text) if option == "matrix" else _read_array(text, allows_nan=True)
    except ValueError:
        return None
    numbers = np.array(rows, ndmin=2)
    return numbers if tables.fits(numbers.shape, option) else None


def _read_array(value: Any, allows_nan: bool = False) -> tuple[Any, ...]:
    if _is_empty(value):
        return ()
    if isinstance(value, str) and _THREE_DEEP.match(value):
        value = [_read_rows(block) for block in _BETWEEN_BLOCKS.split(value)]
    elif isinstance(value, str):
        rows = _read_rows(value if "[" in value else ";".join(value.strip().splitlines()))
        value = rows if len(rows) > 1 or value.count("[") > 1 else rows[0]
    return _nested(_numbers(value, allows_nan).tolist())


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip("[]() \t\r\n")
    while isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return 0 in getattr(value, "shape", ()) or (isinstance(value, list | tuple) and not value)


def _read_points(value: Any, allows_nan: bool = False) -> tuple[Any, ...]:
    """Read points as rows. Numbers in one row could be pairs or triples, and are refused."""
    rows = _read_array(value, allows_nan)
    if rank_of(rows) != 1 or not rows:
        return rows
    if allows_nan and len(rows) <= 3:
        return (rows,)
    # Semicolons part points too, but `curl -F` drops whatever follows one.
    pairs = [f"[{x:g},{y:g}]" for x, y in zip(rows[:6:2], rows[1:6:2], strict=False)]
    listed = ", ".join(pairs) + ", …" * (len(rows) > 6)
    raise ValueError(f"these {len(rows)} numbers are not parted into points. Type [{listed}]")


def _read_boxes(value: Any) -> tuple[Any, ...]:
    rows = _read_array(value, allows_nan=True)
    if fault := fault_of_boxes(np.array(rows, ndmin=2)):
        raise ValueError(fault)
    return (rows,) if rows and rank_of(rows) == 1 else rows


def fault_of_boxes(boxes: NDArray[np.float64]) -> str:
    """Describe the first box that ends before it starts, as most do that are written x,y,w,h."""
    if boxes.shape[-1] not in (4, 6):
        return ""
    lows, highs = np.split(boxes, 2, axis=-1)
    if not len(wrong := boxes[(highs < lows).any(axis=-1)]):
        return ""
    box = ",".join(f"{edge:g}" for edge in wrong[0])
    return f"the box {box} ends before it starts. Give left,top,right,bottom, and not a size"


def _read_angles(value: Any) -> float | tuple[float, ...]:
    """Read one angle as a number, or N as a tuple."""
    is_text = isinstance(value, str)
    is_one = "[" not in value if is_text else rank_of(value) == 0
    angles = np.array(_read_array(value if is_text or not is_one else [value]))
    if angles.size not in (len(angles), angles.shape[-1]):
        raise ValueError(f"its shape is {angles.shape}. Give an angle, or a list of them")
    return float(angles.item()) if is_one and angles.size == 1 else tuple(angles.ravel().tolist())


def _read_matrix(value: Any) -> tuple[Any, ...]:
    """Read one matrix as a flat tuple, or N matrices as an N×rows×columns tuple."""
    if _is_empty(value):
        return ()
    is_text = isinstance(value, str)
    if _THREE_DEEP.match(value) if is_text else rank_of(value) > 2:
        matrices = _read_array(value)
        if (shape := np.shape(matrices))[1:] not in ((2, 3), (3, 3), (3, 4), (4, 4)):
            raise ValueError(f"its shape is {shape}. Give N of 2×3 or 3×3, or of 3×4 or 4×4")
        if len(matrices) > 1 or not is_text:  # As text, any brackets may stand around one matrix.
            return matrices
        value = matrices[0]
    if (count := (numbers := _numbers(read_list(value))).size) not in (6, 9, 12, 16):
        raise ValueError(
            f"give 6 numbers (affine), 9 (perspective), or 12 or 16 (a volume), not {count}. "
            "Several matrices go as [[[…], […]], …]"
        )
    return tuple(numbers.ravel().tolist())


def _opened(value: Any) -> Any:
    """Turn a file's bytes into an array if it is npy, and else into text. Other values pass."""
    if not isinstance(value, bytes):
        return value
    if not value.startswith(npy.SIGNATURE):
        return value.decode(json.detect_encoding(value), errors="replace")
    try:
        array = npy.view(value)
    except Exception:  # The header is a Python literal, and a bad one can raise almost anything.
        raise ValueError("it is a damaged npy file, or one of objects") from None
    _check_count(array.size or 1)
    if array.dtype.names:  # A record may have any number of empty fields, which `size` misses.
        raise ValueError("give only numbers, not records")
    return array


def _numbers(value: Any, allows_nan: bool = False) -> NDArray[np.float64]:
    try:
        numbers = np.array(value.tolist() if hasattr(value, "tolist") else value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("give only numbers, in rows of one length") from None
    _check_count(numbers.size)
    if not (is_allowed := np.isfinite(numbers) | (allows_nan & np.isnan(numbers))).all():
        place = np.argwhere(~is_allowed)[0].tolist()
        raise ValueError(f"give only finite numbers, not {numbers[*place]} at index {place}")
    if not 1 <= numbers.ndim <= 3:
        raise ValueError(f"give an array of 1 to 3 axes, not {numbers.ndim}")
    return numbers


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_NUMBERS:
        raise ValueError(f"give from 1 to {MAX_NUMBERS:,} numbers, not {count:,}")


def _nested(items: list[Any]) -> tuple[Any, ...]:
    return tuple(map(_nested, items) if isinstance(items[0], list) else items)


Points = Annotated[tuple[Any, ...], BeforeValidator(_read_points)]
MovedPoints = Annotated[tuple[Any, ...], BeforeValidator(lambda value: _read_points(value, True))]
MovedBoxes = Annotated[tuple[Any, ...], BeforeValidator(_read_boxes)]
"""Like `MovedPoints`, these may hold NaN, and one alone needs no brackets."""
Angles = Annotated[float | tuple[float, ...], BeforeValidator(_read_angles)]
SmallArray = Annotated[tuple[Any, ...], BeforeValidator(_read_array)]
Matrices = Annotated[tuple[Any, ...], BeforeValidator(_read_matrix)]
