"""HDF5, which is what a .flo5 file is.

libhdf5 can crash, spin or exhaust memory on a damaged file, so it runs in a process of its own.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats._format import (
    DEFLATE_MAX_RATIO,
    Encoded,
    Entries,
    FileFormat,
    damaged,
    filled_by,
    not_read,
    unsupported,
)

_READER = Path(__file__).with_name("_hdf5_reader.py")
_READER_ENVIRONMENT = {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}


def entries(data: memoryview, part: str) -> Entries:
    listing = json.loads(_run_reader(data, part, 0))
    return {
        name: partial(_probe, data, index, np.dtype(dtype), tuple(shape), part)
        for index, (name, dtype, shape) in enumerate(listing)
    }


def _probe(
    data: memoryview, index: int, dtype: np.dtype[Any], shape: tuple[int, ...], part: str
) -> Encoded:
    def fill(out: NDArray[Any]) -> None:
        values = _run_reader(data, part, out.nbytes, str(index))
        out[...] = np.frombuffer(values, dtype).reshape(shape)

    encoded = filled_by(fill, "hdf5", dtype, shape)
    if dtype.itemsize > 8:
        raise unsupported(part, f"an array of {dtype}", "Send floats of up to 64 bits")
    if encoded.nbytes > len(data) * DEFLATE_MAX_RATIO:
        raise damaged(part, "HDF5", f"it is too short to hold {encoded.nbytes:,} bytes")
    return encoded


def _run_reader(data: memoryview, part: str, nbytes: int, *index: str) -> bytes:
    # -P keeps this folder, whose modules are named after formats, off the reader's path.
    command = [sys.executable, "-P", str(_READER), str(len(data) + nbytes), *index]
    # The server's settings include its keys, which a library that misreads must not find.
    env = {name: value for name, value in os.environ.items() if "GRIDWARP_" not in name.upper()}
    reader = subprocess.run(command, input=data, capture_output=True, env=env | _READER_ENVIRONMENT)
    if reader.returncode != 0:
        complaint = reader.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if (reason := complaint.removeprefix("NotImplementedError: ")) != complaint:
            raise not_read(part, "HDF5", reason)
        raise damaged(part, "HDF5", complaint or "the HDF5 library gave up on it")
    return reader.stdout


FORMAT = FileFormat(
    "HDF5 (.flo5)", rb"\x89HDF\r\n\x1a\n", entries, holds_fields=True, subprocess_bytes=64 * 2**20
)
