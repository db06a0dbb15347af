"""Read a file of jobs: each line is a JSON object with an op, its files, options and output."""

import io
import json
import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gridwarp._cli.chains import is_file_name, is_json, take_files_from_steps
from gridwarp._cli.datasets.locations import Location
from gridwarp._client.mapping import FAULTS
from gridwarp._client.preparing import op_named
from gridwarp.contract.errors import InvalidInputError, TooLargeError
from gridwarp.contract.ops import ALL_OPS, CAMERA_PARTS, Op

MAX_LINE_LENGTH = 2**24

_OPS = {op.route.replace("-", "_"): op for op in ALL_OPS if op.has_results}
_PARTS = {part for op in _OPS.values() for part in op.parts}


class Job(NamedTuple):
    """One line, whose op, output and options are still to be checked."""

    op_name: Any
    arguments: dict[str, Any]
    """The call's parts and options, with a `Location` for each file."""
    inputs: list[Location]
    output: Location | None
    fault: Exception | None
    """Why one of its members could not be read."""

    @property
    def op(self) -> Op:
        return op_named(self.op_name, _OPS)

    def check(self) -> Location:
        """Refuse a job that has a fault, or lacks its op or output. Give the output."""
        if self.fault:
            raise self.fault
        if self.op_name is None or self.output is None:
            raise InvalidInputError('It needs an "op", and an "output" that names a file.')
        if "store" in self.arguments and self.op.gives == "flow":
            raise InvalidInputError('A line writes a file. Leave "store" out.')
        if missing := [part for part in self.op.required_parts if part not in self.arguments]:
            raise InvalidInputError(f'"{missing[0]}" is missing. Give its file.')
        if self.op.gives == "targets" and "steps" not in self.arguments:
            raise InvalidInputError('"steps" is missing. Give a list, or the file that has one.')
        return self.output


def locate_jobs(name: str) -> tuple[Location, str]:
    """Give the file's location, and the folder that its paths count from. A pipe has none."""
    file = Location.of(name, str(Path.cwd()))
    return file, file.folder if file.is_url or Path(file).is_file() else str(Path.cwd())


def read_jobs(name: str) -> Iterator[tuple[int, Job | Exception]]:
    """Yield the number of each line that is not blank, with its job or why it is none."""
    file, folder = locate_jobs(name)
    read_steps = lru_cache(maxsize=16)(Location.read)
    with file.open() as raw:
        stream = io.BufferedReader(raw)  # type: ignore[type-var]
        text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "replace")
        for number, line in enumerate(_lines(text), 1):
            if line.strip():
                try:
                    yield number, _parse(line, folder, read_steps)
                except FAULTS as fault:
                    yield number, fault


def _lines(text: io.TextIOBase) -> Iterator[str]:
    """Yield each line, but of one that is too long only the start."""
    while line := text.readline(MAX_LINE_LENGTH + 1):
        rest = line
        while len(rest) > MAX_LINE_LENGTH and not rest.endswith("\n"):
            rest = text.readline(MAX_LINE_LENGTH + 1)
        yield line


def _parse(line: str, folder: str, read_steps: Callable[[Location], bytes]) -> Job:
    # A table that is saved as JSON has a null for each option that only other rows use.
    given = {name: value for name, value in _as_object(line).items() if value is not None}
    op, output, inputs = given.pop("op", None), given.pop("output", None), []

    def locate(name: str, base: str = folder) -> Location:
        if "\0" in name or not name or not _is_encodable(name):
            raise InvalidInputError(f"{name[:80]!r} is no file's name.")
        if "\N{REPLACEMENT CHARACTER}" in name:
            raise InvalidInputError(f"The name {name[:80]!r} is damaged. Save the file as UTF-8.")
        inputs.append(location := Location.of(name, base))
        return location

    def with_locations(name: str, value: Any) -> Any:
        if name in _PARTS and isinstance(value, list):
            return [with_locations(name, each) for each in value]
        if is_file_name(name, value, _PARTS):
            return locate(value)
        if name in _PARTS and not (name in CAMERA_PARTS and isinstance(value, dict | str)):
            raise InvalidInputError(f'"{name}" must name a file, or a list of files.')
        return value

    def with_steps(steps: Any) -> dict[str, Any]:
        base = folder
        if isinstance(steps, str) and not is_json(steps):
            steps, base = read_steps(file := locate(steps)), file.folder
        steps, files = take_files_from_steps(steps)
        return {"steps": steps} | {name: locate(each, base) for name, each in files.items()}

    arguments: dict[str, Any] = {}
    fault = None
    for name, value in given.items():
        try:
            arguments |= (
                with_steps(value) if name == "steps" else {name: with_locations(name, value)}
            )
        except FAULTS as error:  # The line's other files are still inputs, and must be protected.
            fault = fault or error
    read = list(inputs)
    try:
        return Job(op, arguments, read, locate(output) if isinstance(output, str) else None, fault)
    except FAULTS as error:
        return Job(op, arguments, read, None, fault or error)


def _as_object(line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE_LENGTH:
        raise TooLargeError(f"It is longer than {MAX_LINE_LENGTH:,} characters.")
    try:
        given = json.loads(line, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"It is not JSON: {error.msg}, at column {error.pos + 1}."
        ) from None
    except (RecursionError, ValueError):
        raise InvalidInputError("It is nested too deeply, or has too long a number.") from None
    if not isinstance(given, dict):
        raise InvalidInputError('It is no object. Give one call a line, as in {"op": ...}.')
    return given


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise InvalidInputError(f"{name[:80]!r} is given twice. Keep one.")
        members[name] = value
    return members


def _is_encodable(name: str) -> bool:
    try:
        return bool(os.fsencode(name))
    except UnicodeError:
        return False
