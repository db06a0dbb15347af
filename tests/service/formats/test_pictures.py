import io
from pathlib import Path

import imagecodecs
import numpy as np
import png
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError, UnsupportedFormatError
from tests.service.formats.files import noise, pil_file, png_file, png_pixels, read_pixels

PNGSUITE = Path(__file__).parents[4] / "shared/data/pngsuite"


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_depth_and_channels(dtype, channels, interlace):
    pixels = noise((7, 5, channels), dtype)
    assert_array_equal(read_pixels(png_file(pixels, interlace=interlace)), pixels, strict=True)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3, 1), (3, 1, 3), (1, 1, 4)])
def test_png_with_one_pixel_sides(shape):
    assert_array_equal(read_pixels(png_file(noise(shape))), noise(shape), strict=True)


@pytest.mark.parametrize(("depth", "step"), [(1, 255), (2, 85), (4, 17)])
def test_shallow_grey_png_spans_black_to_white(depth, step):
    levels = noise((7, 5, 1)) >> (8 - depth)
    assert_array_equal(read_pixels(png_file(levels, bitdepth=depth)), levels * step)


@pytest.mark.parametrize("channels", [3, 4])
def test_palette_png_gives_its_colours(channels):
    palette, indices = noise((256, channels)), noise((7, 5, 1))
    content = png_file(indices, greyscale=False, palette=[tuple(row) for row in palette.tolist()])
    assert_array_equal(read_pixels(content), palette[indices[..., 0]])


def test_transparent_colour_becomes_alpha():
    content = png_file(np.uint8([[[9], [10]]]), transparent=9)
    assert read_pixels(content).tolist() == [[[9, 0], [10, 255]]]


@pytest.mark.skipif(not PNGSUITE.is_dir(), reason="PngSuite is not in ../shared/data")
def test_pngsuite_agrees_with_an_independent_decoder():
    paths = sorted(PNGSUITE.glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        content = path.read_bytes()
        info = png.Reader(bytes=content).read()[3]
        expected = png_pixels(content)
        if info["planes"] == 1 and not info["greyscale"]:
            expected = np.uint8(info["palette"])[expected[..., 0]]
        else:
            white = np.iinfo(expected.dtype).max
            opaque = (expected != info.get("transparent", -1)).any(axis=2)
            expected = expected * (white // (2 ** info["bitdepth"] - 1))
            if "transparent" in info:
                expected = np.dstack([expected, opaque * white])
        assert_array_equal(read_pixels(content), expected, err_msg=path.name)


def test_animated_png_is_refused():
    frames = [Image.new("L", (4, 4), shade) for shade in (0, 255)]
    content = pil_file(frames[0], "PNG", save_all=True, append_images=frames[1:])
    with pytest.raises(UnsupportedFormatError, match="`image` is an animated PNG"):
        read_pixels(content)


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


def test_jpeg_that_is_cut_short_but_properly_closed_is_refused():
    content = pil_file(noise((64, 64, 3)), "JPEG")
    with pytest.raises(InvalidInputError, match="damaged JPEG"):
        read_pixels(content[: len(content) // 2] + b"\xff\xd9")


def test_jpeg_may_be_padded_with_zeros_only():
    content = pil_file(noise((16, 16, 3)), "JPEG")
    scan, end = content[:-2], content[-2:]
    assert_array_equal(read_pixels(scan + bytes(40) + end), read_pixels(content))
    with pytest.raises(InvalidInputError, match="damaged JPEG"):
        read_pixels(scan + b"?" * 40 + end)


def test_deep_jpeg_is_refused():
    content = imagecodecs.jpeg8_encode(noise((16, 16), np.uint16) >> 4, bitspersample=12)
    with pytest.raises(UnsupportedFormatError, match="8-bit JPEG"):
        read_pixels(content)


def test_cmyk_jpeg_is_refused():
    with pytest.raises(UnsupportedFormatError, match=r"CMYK.*Convert it to RGB"):
        read_pixels(pil_file(Image.new("CMYK", (8, 8)), "JPEG"))
