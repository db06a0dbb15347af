import io

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError, UnsupportedFormatError
from tests.service.formats.files import noise, pil_file, read_image, read_pixels, tiff_file

VOLUME = noise((5, 6, 7), np.uint16)


def appended(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for page in pages:
            writer.write(page, **options)
    return file.getvalue()


def by_pillow(pages):
    first, *rest = map(Image.fromarray, pages)
    return pil_file(first, "TIFF", save_all=True, append_images=rest)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"bigtiff": True}, {"tile": (16, 16)}, {"compression": "lzw"}],
    ids=str,
)
def test_samples_keep_their_dtype(dtype, options):
    pixels = noise((18, 7, 3), dtype)
    content = tiff_file(pixels, photometric="rgb", **options)
    assert_array_equal(read_pixels(content), pixels, strict=True)


def test_planes_are_channels():
    planes = noise((3, 6, 7))
    content = tiff_file(planes, photometric="rgb", planarconfig="separate")
    assert_array_equal(read_image(content), planes[None])


@pytest.mark.parametrize(
    ("mode", "seen_as", "compression"),
    [
        ("P", "RGB", "raw"),
        ("1", "1", "group4"),
        ("RGBA", "RGBA", "packbits"),
        ("RGB", "RGB", "jpeg"),
    ],
)
def test_reads_what_pillow_sees(mode, seen_as, compression):
    image = Image.fromarray(noise((16, 24, 3))).convert(mode)
    content = pil_file(image, "TIFF", compression=compression)
    expected = np.asarray(Image.open(io.BytesIO(content)).convert(seen_as))
    assert_array_equal(read_pixels(content), np.atleast_3d(expected))


def test_white_as_zero_is_inverted():
    content = tiff_file(np.uint8([[0, 55]]), photometric="miniswhite")
    assert read_pixels(content).ravel().tolist() == [255, 200]


def test_associated_alpha_is_not_multiplied_in_twice():
    content = tiff_file(
        np.uint8([[[51, 10, 0, 51]]]), photometric="rgb", extrasamples=["assocalpha"]
    )
    assert read_pixels(content).ravel().tolist() == [255, 50, 0, 51]


@pytest.mark.parametrize(
    "content",
    [
        tiff_file(VOLUME),
        tiff_file(VOLUME, imagej=True, metadata={"axes": "ZYX"}),
        tiff_file(VOLUME, ome=True, metadata={"axes": "ZYX"}),
        appended(*VOLUME),
        by_pillow(VOLUME),
    ],
    ids=["tifffile", "ImageJ", "OME", "appended", "Pillow"],
)
def test_pages_are_a_volume_unless_layout_says_otherwise(content):
    assert_array_equal(read_image(content), VOLUME[None, None], strict=True)
    assert_array_equal(read_image(content, layout="CHW"), VOLUME[None], strict=True)


def test_hyperstack_has_channels_and_depth():
    stack = noise((5, 2, 6, 7))
    content = tiff_file(stack, imagej=True, metadata={"axes": "ZCYX"})
    assert_array_equal(read_image(content), stack.transpose(1, 0, 2, 3)[None])


def test_preview_is_passed_over():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(VOLUME[0], metadata=None)
        writer.write(VOLUME[0, :2, :2], metadata=None, subfiletype=1)
    assert_array_equal(read_image(file.getvalue()), VOLUME[None, :1])


def test_doubtful_axes_are_refused_by_name():
    array = noise((6, 7, 2), np.float32)
    with pytest.raises(InvalidInputError, match="Set `layout`"):
        read_image(tiff_file(array))
    assert_array_equal(read_pixels(tiff_file(array), layout="HWC"), array)


def test_unequal_pages_are_refused():
    with pytest.raises(UnsupportedFormatError, match="pages differ"):
        read_image(by_pillow([noise((6, 7)), noise((7, 9))]))
