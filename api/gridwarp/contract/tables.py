"""Read a table of boxes, points, matrices or angles, as spreadsheets and detectors save it.

A refusal is a `ValueError` that names its row, which is counted from the file's first line.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from gridwarp.contract.columns import Columns, Floats, choose_columns, is_count, is_header

MAX_NUMBERS = 2**17

_MAX_TITLE_ROWS, _MAX_QUOTED = 100, 60
_MATRICES = (2, 3), (3, 3), (3, 4), (4, 4)
_SHAPES = {
    "boxes": "Give left,top,right,bottom in pixels, or a header that names the columns",
    "points": "Give x,y, or a header that names the columns",
    "to_points": "Give x,y, or a header that names the columns",
    "rotate": "Give one column, or a header that names the column angle",
    "rotation": "Give 3 rows of 3",
    "matrix": "Give 2 or 3 rows of 3, or for a volume 3 or 4 rows of 4",
}
_TOTALS = frozenset({"total", "totals", "grand total", "sum"})
_DECLARED_DELIMITER = re.compile(r'"?sep=([,;|\t])', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_COMMENT = re.compile(r" *#+(?:\s|$)|```")  # Not a spreadsheet's `#N/A`, nor a name like `#1`.
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:['\u2019\xa0\u202f](?=\d{3})|\.(?=\d{3},)|,(?=\d{3}\.))")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class _DoubtError(ValueError):
    """The text is a table, but could mean two things."""


class _Row(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [index for index, cell in enumerate(self.cells) if cell]

    @property
    def width(self) -> int:
        """Count its cells, less the empty ones at the end."""
        return max(self.filled, default=-1) + 1


def read_table(text: str, option: str, typed: Floats | None) -> Floats | None:
    """Give a table's rows, or None if the text is to be read as typed.

    Args:
        text: The table.
        option: The name of the option that it is for.
        typed: The same text's numbers if commas part them and semicolons part rows, where that
            gives a value for the option.
    """
    try:
        table = _read(text, option)
    except ValueError as error:
        if typed is None or isinstance(error, _DoubtError):
            raise
        return None
    if typed is None:
        return table
    if np.array_equal(table.ravel(), typed.ravel(), equal_nan=True):
        return None
    if "\t" in text or '"' in text:  # Nobody types these beside commas that part numbers.
        return table
    number, line = next(each for each in enumerate(text.splitlines(), 1) if "," in each[1])
    raise ValueError(
        f"the commas in row {number}, {_quote(line)}, may be decimal or may part numbers. "
        "Add a header, or use decimal points or brackets"
    )


def fits(shape: tuple[int, ...], option: str) -> bool:
    """Tell whether so many rows and columns can be a value of the option."""
    rows, columns = shape[-2:]
    if option == "matrix":
        return (rows, columns) in _MATRICES or (1 in shape and rows * columns in (6, 9, 12, 16))
    if option == "rotation":
        return rows * columns == 9
    if option == "rotate":
        return 1 in shape
    return columns in ((4, 6) if option == "boxes" else (2, 3))


def _read(text: str, option: str) -> Floats:
    header, rows, delimiter = _split_table(io.StringIO(text, newline=None).readlines(), option)
    if header:
        try:
            columns = choose_columns(header.cells, option, len(rows))
        except ValueError as error:
            names = _quote(",".join(header.cells))
            raise ValueError(f"the header in row {header.number}, {names}, {error}") from None
        _check_against_header(rows, header)
    else:
        _check_against_first(rows, option)
        columns = Columns(rows[0].filled)
    if not rows:
        return np.empty((0, 0))
    if len(rows) * len(columns.indices) > MAX_NUMBERS:
        raise ValueError(f"give at most {MAX_NUMBERS:,} numbers")
    numbers = _read_numbers(rows, columns.indices, delimiter)
    with np.errstate(all="ignore"):  # What is not finite is refused later.
        is_labelled = not _TOTALS.isdisjoint(map(str.lower, rows[-1].cells))
        if is_labelled and np.allclose(numbers[-1], numbers[:-1].sum(axis=0)):
            numbers = numbers[:-1]
        table = columns.convert(numbers)
    if not fits(table.shape, option):
        is_transposed = option == "matrix" and 1 < table.shape[1] < len(table)
        raise (_DoubtError if is_transposed else ValueError)(
            f"from row {rows[0].number} on, it has {len(numbers):,} rows of "
            f"{numbers.shape[1]:,} numbers. {_SHAPES[option]}"
        )
    are_pixels = option == "boxes" or (header and option.endswith("points"))
    # Detectors' normalised coordinates may pass the image's edge by a little.
    if are_pixels and not (abs(numbers) >= 1.5).any() and (numbers % 1 > 0).any():
        raise _DoubtError(
            f"from row {rows[0].number} on, its numbers look like fractions of the image's size, "
            "as in YOLO. Multiply them by its width and height. If they are pixels, give them in "
            "brackets or as npy"
        )
    return table


def _split_table(lines: list[str], option: str) -> tuple[_Row | None, list[_Row], str]:
    """Give any header, the rows below it, and their delimiter. Titles and comments are dropped."""
    declared = match[1] if (match := _DECLARED_DELIMITER.match(lines[0])) else None
    if declared:
        lines[0] = ""
    header, above, start = _find_start(lines, option, declared)
    if start is None:
        if not header:
            raise ValueError(f"it does not start with a header or numbers. {_SHAPES[option]}")
        return header, [], ","
    delimiter = declared or _guess_delimiter(lines[start])
    if top := header or above:
        # `np.savetxt` writes a header as it is given, so that may have another delimiter.
        own = declared or _guess_delimiter(lines[top.number - 1].lstrip("# "))
        if option == "rotate" and len(top.cells) == 1:
            header, delimiter = top, "\t"  # In one column, a comma can only be decimal.
        elif own != " " and (own in lines[start] or lines[start].count('"') % 2):
            delimiter = own
    rows = list(islice(_split_rows(lines, start, delimiter), MAX_NUMBERS + 2))
    if header:
        rows = [row for row in rows if row.cells != header.cells]  # Joined files repeat it.
    elif len(rows) > 1 and _is_from_pandas(*rows[:2]):
        header = rows.pop(0)
    elif above:
        above = _split_row(lines, above.number - 1, delimiter)
        is_title = len(above.filled) < 2 and option != "rotate"
        header = above if above.width == rows[0].width and not is_title else None
    if header and delimiter in " \t" and _have_unnamed_index(rows, header):
        header = header._replace(cells=["", *header.cells])
    return header, rows, delimiter


def _find_start(
    lines: list[str], option: str, delimiter: str | None
) -> tuple[_Row | None, _Row | None, int | None]:
    """Find any header of known names, any other text above the data, and the data's first line."""
    header = above = None
    written = (index for index, line in enumerate(lines) if line.strip('#,;|" \t\n'))
    for index in islice(written, _MAX_TITLE_ROWS):
        row, is_comment = _split_row(lines, index, delimiter), _COMMENT.match(lines[index])
        numbers = sum(_to_float(_plain(cell)) is not None for cell in row.cells)
        if (is_comment or not numbers) and is_header(row.cells, option):
            header = row
        elif not is_comment and (header or 2 * numbers > len(row.filled)):
            return header, above, index
        else:
            above = row
    return None if next(written, None) else header, above, None


def _guess_delimiter(line: str) -> str:
    bare = _QUOTED.sub("", line).strip(" \n")
    if delimiter := next((each for each in ";\t|" if each in bare), None):
        return delimiter
    return "," if "," in bare and not re.search(r"\d +[-+]?\d", bare) else " "


def _split_row(lines: list[str], index: int, delimiter: str | None) -> _Row:
    """Split one line, which may be a comment or have stray quotes."""
    line = lines[index].lstrip("# ")[: csv.field_size_limit()]
    [cells] = csv.reader(
        [line], delimiter=delimiter or _guess_delimiter(line), skipinitialspace=True
    )
    return _Row(index + 1, list(map(_strip, cells)))


def _split_rows(lines: list[str], start: int, delimiter: str) -> Iterator[_Row]:
    """Yield the rows from `start` on, except for comments and those with only empty cells."""
    kept = ("" if _COMMENT.match(line) else line.strip(" \n") for line in lines[start:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if any(cells := list(map(_strip, cells))):
                yield _Row(number, cells)
            number = start + reader.line_num + 1
    except csv.Error:
        raise ValueError(f"row {number} has a stray quote, or far too long a cell") from None


def _strip(cell: str) -> str:
    return cell.strip().rstrip(",")  # A comma may stand before a tab or a space.


def _is_from_pandas(first: _Row, second: _Row) -> bool:
    """Tell whether a row numbers the columns after an index, as pandas does if none has a name."""
    return not first.cells[0] and bool(second.cells[0]) and is_count(first.cells[1:], [0])


def _have_unnamed_index(rows: list[_Row], header: _Row) -> bool:
    """Tell whether the rows are numbered in a column that the header leaves out, as R does."""
    return is_count([row.cells[0] for row in rows]) and rows[0].width == header.width + 1


def _check_against_header(rows: Iterable[_Row], header: _Row) -> None:
    width = header.width
    for row in rows:
        if not row.width <= width <= len(row.cells):
            raise ValueError(
                f"the header in row {header.number} has {width:,} columns, and row {row.number} "
                f"has {row.width:,}"
            )


def _check_against_first(rows: list[_Row], option: str) -> None:
    """Refuse a table with no header if its rows are uneven, or if the first may be a header."""
    first, filled = rows[0], rows[0].filled
    if odd := next((row for row in rows if row.filled != filled), None):
        raise ValueError(
            f"rows {first.number} and {odd.number} do not fill the same columns: they have "
            f"{len(filled):,} and {len(odd.filled):,} cells. {_SHAPES[option]}"
        )
    cells, rest = [first.cells[index] for index in filled], (len(rows) - 1, len(filled))
    if len(cells) > 1 and is_count(cells, [0]) and len(rows) > 1 and fits(rest, option):
        raise _DoubtError(
            f"row {first.number}, {_quote(','.join(cells))}, may be data or the header that pandas "
            "writes. Name the columns, or write its first number as 0.0 if it is data"
        )


def _read_numbers(rows: list[_Row], indices: Sequence[int], delimiter: str) -> Floats:
    """Read cells with decimal points or commas. The other cells settle one such as 1.234."""
    if delimiter != ";":
        with suppress(ValueError):  # Most tables have only plain numbers.
            return np.array([[float(row.cells[index]) for index in indices] for row in rows])
    cells = [(row, index, _plain(row.cells[index])) for row in rows for index in indices]
    certain = "".join(cell for *_, cell in cells if not _MAY_BE_THOUSANDS.fullmatch(cell))
    marks = "".join(mark for mark in ".," if mark in certain)
    decimal = marks or ("," if delimiter == ";" else ".")
    numbers = []
    for row, index, cell in cells:
        if (number := _to_float(cell)) is None:
            fault = f"is {_quote(row.cells[index])}, not a number" if cell else "is empty"
            raise ValueError(f"row {row.number}, column {index + 1} {fault}")
        if cell[-4:-3] != decimal and _MAY_BE_THOUSANDS.fullmatch(cell):
            number = float(cell[:-4] + cell[-3:])
            if len(marks) != 1:
                raise (ValueError if delimiter == " " else _DoubtError)(
                    f"row {row.number} has {cell}, which may have decimals or thousands. "
                    f"Write {cell}0 or {number:g}"
                )
        numbers.append(number)
    return np.reshape(numbers, (len(rows), len(indices)))


def _plain(cell: str) -> str:
    """Drop a number's separators of thousands, where they can be nothing else."""
    return _THOUSANDS_MARK.sub("", cell).replace("\N{MINUS SIGN}", "-")


def _to_float(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _quote(text: str) -> str:
    return repr(text[:_MAX_QUOTED] + "…" * (len(text) > _MAX_QUOTED))
