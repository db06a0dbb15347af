import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from gridwarp import UnsupportedFormatError
from tests.service.formats.files import exif_block, noise, pil_file, png_file, read_pixels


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


@pytest.mark.parametrize(
    ("format", "channels"),
    [("WEBP", 3), ("WEBP", 4), ("BMP", 1), ("BMP", 3), ("GIF", 1), ("GIF", 3)],
)
def test_lossless_picture(format, channels):
    pixels = noise((7, 5, channels))
    content = pil_file(pixels.squeeze(), format, lossless=True, exact=True, optimize=False)
    assert_array_equal(read_pixels(content), pixels, strict=True)


@pytest.mark.parametrize("format", ["WEBP", "AVIF"])
@pytest.mark.parametrize("colour", [(200, 30, 90), (200, 30, 90, 128)])
def test_lossy_picture(format, colour):
    pixels = np.full((16, 24, len(colour)), colour, np.uint8)
    read = read_pixels(pil_file(pixels, format, quality=100))
    assert read.shape == pixels.shape
    assert np.abs(read.astype(int) - pixels).max() <= 2


def test_transparent_gif():
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([9, 8, 7, 1, 2, 3])
    pixels = read_pixels(pil_file(image, "GIF", transparency=1))
    assert pixels.tolist() == [[[9, 8, 7, 255], [1, 2, 3, 0]]]


def test_an_animated_avif_is_refused():
    frames = [Image.new("L", (4, 4), shade) for shade in (0, 255)]
    content = pil_file(frames[0], "AVIF", save_all=True, append_images=frames[1:])
    with pytest.raises(UnsupportedFormatError, match="`image` is an animated AVIF"):
        read_pixels(content)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(format, orientation):
    content = pil_file(noise((6, 10, 3)), format, exif=exif_block(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert upright.size == ((6, 10) if orientation > 4 else (10, 6))
    assert_array_equal(read_pixels(content), upright)
    as_stored = read_pixels(pil_file(noise((6, 10, 3)), format))
    assert_array_equal(read_pixels(content, exif_orientation=False), as_stored)


@pytest.mark.parametrize("block", [exif_block(0), exif_block(9), exif_block(6)[:20]])
def test_broken_orientation_leaves_the_picture_alone(block):
    assert_array_equal(
        read_pixels(pil_file(noise((6, 10, 3)), "PNG", exif=block)), noise((6, 10, 3))
    )
