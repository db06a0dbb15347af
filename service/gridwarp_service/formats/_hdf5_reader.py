"""A program that reads an HDF5 file from stdin, within limits on its time and memory.

`_hdf5_reader.py BYTES` lists the file's arrays as JSON, and `_hdf5_reader.py BYTES INDEX` writes
one array's values. BYTES is the size of the file plus that of the array.
"""

import contextlib
import io
import json
import math
import resource
import sys

import h5py
from h5py import h5z
from isal import isal_zlib

_CHECKSUM_BYTES = 4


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
            _check_chunks(array := arrays[index])
            sys.stdout.buffer.write(array[...].astype(array.dtype.name, copy=False).data)


def _arrays(file: h5py.File) -> list[h5py.Dataset]:
    """List the numeric datasets stored in the file itself. Others could read this host's files."""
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


def _check_chunks(array: h5py.Dataset) -> None:
    """Refuse a chunk that decompresses short. libhdf5 would pad it with uninitialised memory."""
    if not array.chunks:
        return
    settings, nbytes = array.id.get_create_plist(), math.prod(array.chunks) * array.dtype.itemsize
    filters = [settings.get_filter(index) for index in range(settings.get_nfilters())]

    def check(chunk: h5py.h5d.StoreInfo) -> None:
        skipped, content = array.id.read_direct_chunk(chunk.chunk_offset)
        for index, (code, _, _, name) in reversed(list(enumerate(filters))):
            if not skipped >> index & 1:
                content = _unfiltered(content, code, name, nbytes + _CHECKSUM_BYTES)
        if len(content) < nbytes:
            raise ValueError("one of its chunks ends early")

    array.id.chunk_iter(check)


def _unfiltered(content: bytes, code: int, name: bytes, most: int) -> bytes:
    """Undo one filter's effect on a chunk's length. The bytes may stay shuffled."""
    match code:
        case h5z.FILTER_SHUFFLE:
            return content
        case h5z.FILTER_FLETCHER32:
            return content[:-_CHECKSUM_BYTES]
        case h5z.FILTER_DEFLATE:
            return isal_zlib.decompressobj().decompress(content, most)
        case h5z.FILTER_LZF:
            import imagecodecs

            return bytes(imagecodecs.lzf_decode(content, out=most))
    raise NotImplementedError(f"its filter is {name.decode(errors='replace')}, not gzip or LZF")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
