"""Options that are small arrays, such as matrices and boxes. They are kept as nested tuples."""

import re
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from gridwarp.contract import npy
from gridwarp.contract.spelling import read_list, read_rows

RANKS = {"matrix": 2, "points": 2, "to_points": 2, "boxes": 1, "rotation": 2}
"""The axes of each for one result. With one more, the first is N."""
MAX_NUMBERS = 2**17
MAX_NPY_BYTES = 8 * MAX_NUMBERS + 2**12

_THREE_DEEP = re.compile(r"\s*(?:[\[(]\s*){3}")
_BETWEEN_BLOCKS = re.compile(r"[\])]\s*[\])][\s,]*[\[(]\s*[\[(]")


def rank_of(value: object) -> int:
    """How deep lists go along their first items, or an array's axes."""
    if isinstance(value, list | tuple):
        return 1 + (rank_of(value[0]) if value else 0)
    return int(getattr(value, "ndim", 0))


def _read_array(value: Any) -> tuple[Any, ...]:
    value = _opened(value)
    if isinstance(value, str) and _THREE_DEEP.match(value):
        value = [read_rows(block) for block in _BETWEEN_BLOCKS.split(value)]
    elif isinstance(value, str):
        rows = read_rows(value if "[" in value else ";".join(value.strip().splitlines()))
        value = rows if len(rows) > 1 or value.count("[") > 1 else rows[0]
    return _nested(_numbers(value).tolist())


def _read_matrix(value: Any) -> tuple[Any, ...]:
    """One matrix is flat. N of them keep their shape."""
    is_text = isinstance(value := _opened(value), str)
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
    """A file is npy or text."""
    if not isinstance(value, bytes):
        return value
    if not value.startswith(npy.SIGNATURE):
        return value.decode("utf-8-sig", errors="replace")
    try:
        array = npy.view(value)
    except Exception:  # The header is a Python literal, and a bad one can raise almost anything.
        raise ValueError("it is a damaged npy file, or one of objects") from None
    _check_count(array.size)
    if array.dtype.names:  # Fields may take no bytes, and so be any number.
        raise ValueError("give only numbers, not records")
    return array


def _numbers(value: Any) -> NDArray[np.float64]:
    try:
        numbers = np.array(value.tolist() if hasattr(value, "tolist") else value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise ValueError("give only numbers, in rows of one length") from None
    _check_count(numbers.size)
    if not np.isfinite(numbers).all():
        raise ValueError("give only finite numbers")
    if not 1 <= numbers.ndim <= 3:
        raise ValueError(f"give an array of 1 to 3 axes, not {numbers.ndim}")
    return numbers


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_NUMBERS:
        raise ValueError(f"give from 1 to {MAX_NUMBERS:,} numbers, not {count:,}")


def _nested(items: list[Any]) -> tuple[Any, ...]:
    return tuple(map(_nested, items) if isinstance(items[0], list) else items)


SmallArray = Annotated[tuple[Any, ...], BeforeValidator(_read_array)]
Matrices = Annotated[tuple[Any, ...], BeforeValidator(_read_matrix)]
