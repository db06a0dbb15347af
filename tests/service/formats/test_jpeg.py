import io

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError
from tests.service.formats.files import noise, pil_file, read_pixels

BASELINE = pil_file(noise((64, 64, 3)), "JPEG", restart_marker_rows=1)
TABLES, SCAN, RESTART, END = b"\xff\xdb", b"\xff\xda", b"\xff\xd1", b"\xff\xd9"
SLIPS = {
    "zeros before the end": lambda file: file[:-2] + bytes(40) + END,
    "text before the end": lambda file: file[:-2] + b"?" * 40 + END,
    "zeros before a restart": lambda file: file.replace(RESTART, bytes(40) + RESTART),
    "bytes between segments": lambda file: file.replace(TABLES, b"??" + TABLES, 1),
    "unknown JFIF version": lambda file: file.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
    "zeroed scan parameters": lambda file: file.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
    "no end marker": lambda file: file[:-2],
}


@pytest.mark.parametrize("shape", [(33, 47), (33, 47, 3)])
@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}]
)
def test_jpeg_decodes_as_pillow_does(shape, options):
    content = pil_file(noise(shape), "JPEG", **options)
    expected = np.atleast_3d(Image.open(io.BytesIO(content)))
    assert_array_equal(read_pixels(content), expected, strict=True)


def test_jpeg_may_have_data_after_its_end():
    content = pil_file(noise((16, 16, 3)), "JPEG")
    assert_array_equal(read_pixels(content + b"a phone's video clip"), read_pixels(content))


@pytest.mark.parametrize("slip", SLIPS)
def test_slip_that_loses_no_pixels_is_overlooked(slip):
    assert SLIPS[slip](BASELINE) != BASELINE
    assert_array_equal(read_pixels(SLIPS[slip](BASELINE)), read_pixels(BASELINE))


@pytest.mark.parametrize("slip", [None, *SLIPS])
@pytest.mark.parametrize("length", [len(BASELINE) - 300, BASELINE.rindex(b"\xff\xd2")])
def test_slip_does_not_hide_missing_pixels(slip, length):
    content = BASELINE[:length] + END
    with pytest.raises(InvalidInputError, match="damaged JPEG"):
        read_pixels(SLIPS[slip](content) if slip else content)


def test_progressive_jpeg_needs_its_last_scan_but_not_its_end():
    content = pil_file(noise((64, 64, 3)), "JPEG", progressive=True)
    assert_array_equal(read_pixels(content[:-2]), read_pixels(content))
    with pytest.raises(InvalidInputError, match="before its last scan"):
        read_pixels(content[: content.rindex(SCAN)])


def test_deep_jpeg_is_read():
    ramp = np.arange(4096, step=16, dtype=np.uint16).reshape(16, 16)
    content = imagecodecs.jpeg8_encode(ramp, 100, bitspersample=12)
    np.testing.assert_allclose(read_pixels(content)[..., 0], ramp, atol=2)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("profile", [None, b"no profile at all"])
def test_cmyk_becomes_rgb(format, profile):
    inks = Image.new("CMYK", (8, 8), (255, 0, 51, 51))
    pixels = read_pixels(pil_file(inks, format, icc_profile=profile))
    assert_array_equal(pixels, np.full((8, 8, 3), (0, 204, 163), np.uint8), strict=True)
