"""A program that reads an HDF5 file from stdin, within limits on its time and memory.

`_hdf5_reader.py BYTES` lists the file's arrays as JSON, and `_hdf5_reader.py BYTES INDEX` writes
one array's values. BYTES is the size of the file plus that of the array.
"""

import contextlib
import io
import json
import resource
import sys

import h5py


def main(nbytes: int, index: int | None = None) -> None:
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: 5 + nbytes // 10_000_000,
        resource.RLIMIT_DATA: 2**29 + 4 * nbytes,
    }
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # A stricter limit is in force already.
            resource.setrlimit(kind, (limit, limit))

    with h5py.File(io.BytesIO(sys.stdin.buffer.read())) as file:
        arrays = _arrays(file)
        if index is None:
            json.dump([(a.name.lstrip("/"), a.dtype.name, a.shape) for a in arrays], sys.stdout)
        else:
            array = arrays[index]
            sys.stdout.buffer.write(array[...].astype(array.dtype.name, copy=False).data)


def _arrays(file: h5py.File) -> list[h5py.Dataset]:
    """The numeric datasets that lie in the file itself; none may lead to another on this host."""
    found: list[object] = []
    file.visititems(lambda _, item: found.append(item))  # Follows hard links only.
    return [
        item
        for item in found
        if isinstance(item, h5py.Dataset)
        and not (item.is_virtual or item.external)
        and item.dtype.kind in "biuf"
        and item.shape
    ]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
