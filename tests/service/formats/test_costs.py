"""Small files that stand for huge ones are refused before they take memory."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest

from gridwarp import InvalidInputError
from gridwarp.contract.options import TransformOptions
from tests.service.formats.files import noise, npy_file, pil_file, read_image, tiff_file

SIZE = [(256, 4, 1, 8), (258, 3, 1, 8), (262, 3, 1, 1)]
ONE_STRIP = [*SIZE, (257, 4, 1, 8), (273, 4, 1, 8), (278, 4, 1, 8), (279, 4, 1, 64)]


def tiff_of(values, entries):
    """A TIFF with `values` at byte 8. Each entry is a tag, a type, a count and a value."""
    directory = b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries))
    start = b"II*\0" + struct.pack("<I", 8 + len(values))
    return start + values + struct.pack("<H", len(entries)) + directory + bytes(4)


def strips_on_one_another(count=5000):
    strip = zlib.compress(bytes(8)).ljust(50_000, b"\0")
    tables = [(273, 4, count, 8 + len(strip)), (279, 4, count, 8 + len(strip) + 4 * count)]
    values = strip + struct.pack("<I", 8) * count + struct.pack("<I", len(strip)) * count
    return tiff_of(values, [*SIZE, (257, 4, 1, count), (259, 3, 1, 8), (278, 4, 1, 1), *tables])


def previews_on_one_another(count=5000):
    preview = struct.pack("<H", 1000) + struct.pack("<HHII", 256, 4, 1, 8) * 1000 + bytes(4)
    tag = 330, 4, count, 8 + len(preview)
    return tiff_of(preview + struct.pack("<I", 8) * count, [*ONE_STRIP, tag])


def strip_of_a_huge_jpeg():
    file = tiff_file(noise((16, 16, 3)), compression="jpeg")
    at = file.rindex(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", 20_000, 20_000) + file[at + 4 :]


def jpeg_of_many_scans():
    file = pil_file(np.zeros((64, 64), np.uint8), "JPEG", progressive=True)
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2] * 200 + file[-2:]


def ome(depth=2, content="<TiffData/>", before="", attributes=""):
    sizes = f'SizeX="8" SizeY="8" SizeZ="{depth}" SizeC="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYZCT" Type="uint8" {sizes}>{content}</Pixels>'
    xml = f'<?xml version="1.0"?>{before}<OME {attributes}><Image>{pixels}</Image></OME>'
    return tiff_file(noise((2, 8, 8)), description=xml, metadata=None, photometric="minisblack")


FILES = {
    "tags": (tiff_of(b"a" * 50_000, ONE_STRIP + [(270, 2, 50_000, 8)] * 2000), "tags overlap"),
    "previews": (previews_on_one_another(), "tags overlap"),
    "strips": (strips_on_one_another(), "strips or tiles overlap"),
    "frame": (strip_of_a_huge_jpeg(), "far larger than its strip"),
    "scans": (jpeg_of_many_scans(), "over 100 scans"),
    "depth": (ome(depth=10**7), "1,048,576 planes"),
    "planes": (ome(content='<TiffData IFD="0" PlaneCount="10000000"/>'), "1,048,576 planes"),
    "modulo": (ome(content='<ModuloAlongZ Start="0" End="1" Step="1e-7"/>'), "1,048,576 planes"),
    "entity": (ome(before='<!DOCTYPE OME [<!ENTITY a "b">]>'), "DOCTYPE"),
    "namespace": (ome(attributes=f'xmlns="{"x" * 9999}"'), "namespace"),
}


def assert_refused_cheaply(read, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInputError, match=cause):
            read()
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("file", "cause"), FILES.values(), ids=FILES)
def test_a_picture_that_claims_too_much(file, cause):
    assert_refused_cheaply(lambda: read_image(file), cause)


def test_such_a_file_is_read_while_it_claims_what_it_has():
    assert read_image(ome()).shape == (1, 1, 2, 8, 8)


def test_many_small_pages_may_share_a_palette():
    entries = [each for each in ONE_STRIP if each[0] != 262] + [(262, 3, 1, 3), (320, 3, 768, 8)]
    file = tiff_of(noise(768, np.uint16).tobytes(), entries)
    directory = file[8 + 1536 :]
    for _ in range(999):
        file = file[:-4] + struct.pack("<I", len(file)) + directory
    assert read_image(file).shape == (1, 3, 1000, 8, 8)


def test_a_matrix_of_records_that_take_no_bytes():
    matrix = npy_file(np.zeros(100_000, [(f"f{index}", "V0") for index in range(99)]))
    assert_refused_cheaply(lambda: TransformOptions.parse({"matrix": matrix}), "only numbers")
