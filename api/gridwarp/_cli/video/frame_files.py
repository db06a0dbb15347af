"""Write a clip's results into a folder, or stack them in one tensor file as they come."""

import json
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

from gridwarp._cli.output import Inputs, write_file
from gridwarp._cli.video.calls import changing_size
from gridwarp._cli.video.tracks import blaming_the_output
from gridwarp._results.saving import draft_for, target_of
from gridwarp.contract import npy
from gridwarp.contract.calls import File
from gridwarp.contract.errors import InvalidInputError


def check_folder(folder: Path, count: int, suffix: str) -> None:
    """Refuse a folder in which the end of a longer clip would be taken for the end of this one."""
    if (later := _frame_path(folder, count, suffix)).exists():
        detail = f"{later} is left from a longer clip. Empty the folder, or give -o another."
        raise InvalidInputError(detail, code="unwritable_result")


def write_folder(frames: Iterable[File], folder: Path, inputs: Inputs) -> None:
    for number, file in enumerate(frames):
        inputs.protect_from(path := _frame_path(folder, number, file.suffix))
        target_of(folder).mkdir(parents=True, exist_ok=True)
        write_file(path, file.content)


def write_tensor(frames: Iterator[File], count: int, path: Path, format: str, has_n: bool) -> None:
    """Stack `count` npy files, or safetensors for that format. `has_n` if each has an N axis."""
    with ExitStack() as stack:
        with blaming_the_output(path):
            file: IO[bytes] = stack.enter_context(stack.enter_context(draft_for(path)).open("wb"))
            if format == "npz":
                archive = stack.enter_context(zipfile.ZipFile(file, "w"))
                file = stack.enter_context(archive.open("image.npy", "w", force_zip64=True))
        first = _split(next(frames))
        header, written = _header(format, first[0], (count, *first[1][has_n:]), len(first[2])), 0
        for written, (dtype, shape, values) in enumerate(chain([first], map(_split, frames)), 1):
            if (dtype, shape) != first[:2]:
                raise changing_size()
            with blaming_the_output(path):
                file.writelines([header, values] if written == 1 else [values])
        if written != count:
            detail = f"The video lists {count} frames, and {written} of them can be decoded."
            raise InvalidInputError(detail, code="damaged_file")
        with blaming_the_output(path):
            stack.close()


def _frame_path(folder: Path, number: int, suffix: str) -> Path:
    return folder / f"{number:06}{suffix}"


def _split(file: File) -> tuple[Any, tuple[int, ...], memoryview]:
    """Give a tensor's dtype as its format names it, its shape, and its values."""
    if file.format == "npy":
        header = npy.read_header(content := file.content)
        return header.dtype, header.shape, memoryview(content)[header.length :]
    import safetensors

    [(_, entry)] = safetensors.deserialize(file.content)  # type: ignore[no-untyped-call]
    return entry["dtype"], tuple(entry["shape"]), memoryview(entry["data"])


def _header(format: str, dtype: Any, shape: tuple[int, ...], frame_bytes: int) -> bytes:
    if format != "safetensors":
        return npy.header_for(dtype, shape)
    # Its library writes only what is in memory all at once.
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, shape[0] * frame_bytes]}
    text = json.dumps({"image": entry}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text
