"""TIFFs with old-style JPEG, or with spare bytes in their last strip, compared with libtiff."""

import io
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import gridwarp
from tests.service.formats import awkward
from tests.service.formats.awkward import old_jpeg_tiff, spare_strip_tiff
from tests.service.formats.files import noise, pil_file, read_image, read_pixels, tiff_file

PHOTO = cv2.resize(noise((3, 4, 3)), (45, 37), interpolation=cv2.INTER_CUBIC)
GREY = PHOTO[..., 0].copy()
OLD_LAYOUTS = [("whole", None), ("header", None), ("header", 16), ("tables", None), ("tables", 16)]
SPARE = {
    "rows": {"rows": 16, "spare_rows": 11},
    "rows of an only strip": {"rows": 200, "spare_rows": 163},
    "zeros": {"rows": 16, "spare_bytes": bytes(3)},
    "junk": {"rows": 16, "spare_bytes": b"\xa5spare\xff\xfe" * 5},
}


def libtiffs(file):
    return imagecodecs.tiff_decode(file, asrgb=True)[..., :3]


def strips_of(file):
    with tifffile.TiffFile(io.BytesIO(file)) as opened:
        return list(opened.pages.first.dataoffsets), list(opened.pages.first.databytecounts)


def assert_damaged(file, words):
    with pytest.raises(gridwarp.InvalidInputError, match=f"damaged TIFF.*{words}"):
        read_pixels(file)


@pytest.mark.parametrize(("flavour", "rows"), OLD_LAYOUTS)
@pytest.mark.parametrize("sampling", [(1, 1), (2, 1), (2, 2)])
def test_old_jpeg_in_colour_is_pillows(flavour, rows, sampling):
    file = old_jpeg_tiff(PHOTO, flavour, sampling, rows)
    assert_array_equal(read_pixels(file), Image.open(io.BytesIO(file)).convert("RGB"))
    assert np.abs(read_pixels(file) - PHOTO.astype(int)).mean() < 5


@pytest.mark.parametrize(("flavour", "rows"), OLD_LAYOUTS)
@pytest.mark.parametrize("tags", [{}, {"t277": None}, {"t262": 0}], ids=str)
def test_old_jpeg_in_grey_is_its_jpeg(flavour, rows, tags):
    expected = np.atleast_3d(Image.open(io.BytesIO(pil_file(GREY, "JPEG", quality=90))))
    found = read_pixels(old_jpeg_tiff(GREY, flavour, rows=rows, **tags))
    assert_array_equal(found, ~expected if "t262" in tags else expected, strict=True)


@pytest.mark.parametrize(
    "tags",
    [
        {"t273": None, "t278": None, "t279": None},
        {"t279": 0, "t514": None},
        {"t279": 99_999, "t514": 99_999},
        {"t262": 2},
        {"t530": [1, 1]},
        {"t284": 2},
        {"t274": 3},
    ],
    ids=str,
)
def test_old_jpeg_overlooks_the_tags_that_libtiff_does(tags):
    found = read_pixels(old_jpeg_tiff(PHOTO, "whole", **tags), exif_orientation=False)
    assert_array_equal(found, libtiffs(old_jpeg_tiff(PHOTO, "whole")))


@pytest.mark.parametrize("pixels", [PHOTO, GREY], ids=["colour", "grey"])
def test_old_jpeg_may_have_several_pages(pixels):
    one = old_jpeg_tiff(pixels, "tables", rows=16, t297=[0, 2])
    two = one[:-4] + len(one).to_bytes(4, "little") + one[int.from_bytes(one[4:8], "little") :]
    assert_array_equal(read_image(two), read_image(one).repeat(2, axis=0), strict=True)


def test_old_jpeg_has_its_own_black_and_white():
    file = old_jpeg_tiff(PHOTO, "tables", t532=[16, 235, 128, 240, 128, 240])
    assert_array_equal(read_pixels(file), libtiffs(file))
    assert read_pixels(file).std() > 1.05 * PHOTO.std()


@pytest.mark.parametrize("pixels", [PHOTO, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize(("flavour", "rows"), OLD_LAYOUTS)
def test_old_jpeg_that_is_cut_short_is_damaged(pixels, flavour, rows):
    _, lengths = strips_of(old_jpeg_tiff(pixels, flavour, rows=rows))
    lengths[-1] -= 20
    cut = {"t279": lengths} | ({"t514": lengths} if flavour == "whole" else {})
    assert_damaged(old_jpeg_tiff(pixels, flavour, rows=rows, **cut), "cut short")


def test_old_jpeg_that_lost_a_restart_marker_is_damaged():
    file = old_jpeg_tiff(PHOTO, "whole", rows=16, t278=37)
    assert_array_equal(read_pixels(file), libtiffs(file))
    assert_damaged(file.replace(b"\xff\xd1", b"\xff\xd4"), "garbled")


def test_old_jpeg_is_sized_from_its_header():
    assert_damaged(old_jpeg_tiff(GREY, "tables", t256=9000, t257=9000, t278=9000), "too short")


@pytest.mark.parametrize(
    ("tags", "named"),
    [({"t512": 14}, "lossless"), ({"t258": [12] * 3}, "8 bits"), ({"t284": 2}, "separate planes")],
)
def test_other_old_jpeg_is_refused_by_name(tags, named):
    with pytest.raises(gridwarp.UnsupportedFormatError, match=named):
        read_pixels(old_jpeg_tiff(PHOTO, "tables", rows=16, **tags))


@pytest.mark.parametrize("spare", SPARE)
@pytest.mark.parametrize("compression", awkward.STRIP_ENCODERS)
def test_what_the_last_strip_has_to_spare_is_passed_over(compression, spare):
    kinds = [PHOTO, GREY] + [GREY * np.uint16(99), GREY > 99] * (compression != 7)
    for pixels in kinds:
        file = spare_strip_tiff(pixels, compression=compression, **SPARE[spare])
        expected = np.asarray(Image.open(io.BytesIO(file))) if compression == 7 else pixels
        assert_array_equal(read_pixels(file), np.atleast_3d(expected), strict=True)


@pytest.mark.parametrize("spare", SPARE)
@pytest.mark.parametrize("compression", [5, 8, 32773, 34925, 50000])
def test_ycbcr_with_a_spare_strip_is_as_without(compression, spare):
    tags = {"t262": 6, "t530": [1, 1]}
    file = spare_strip_tiff(PHOTO, compression=compression, **SPARE[spare], **tags)
    assert_array_equal(read_pixels(file), libtiffs(spare_strip_tiff(PHOTO, 16, 1, **tags)))


@pytest.mark.parametrize("tags", [{}, {"t262": 6, "t530": [1, 1]}], ids=["rgb", "ycbcr"])
def test_a_plain_last_strip_may_claim_bytes_beyond_the_file(tags):
    file = spare_strip_tiff(PHOTO, 16, 1, t279=[16 * 45 * 3] * 3, **tags)
    assert sum(each[-1] for each in strips_of(file)) > len(file)
    assert_array_equal(read_pixels(file), libtiffs(spare_strip_tiff(PHOTO, 16, 1, **tags)))
    assert_damaged(spare_strip_tiff(PHOTO, 16, 1, t257=48, t279=[16 * 45 * 3] * 3), "missing")


@pytest.mark.parametrize("options", [{"byteorder": ">"}, {"bigtiff": True}], ids=str)
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_each_plane_of_each_page_may_have_spare_rows(dtype, options):
    values = noise((2, 3, 8, 5), dtype)
    how = {"compression": "zlib", "predictor": True, "rowsperstrip": 4, "metadata": None}
    file = io.BytesIO(tiff_file(values, photometric="rgb", planarconfig=2, **how, **options))
    with tifffile.TiffFile(file) as opened:
        for page in opened.pages:
            page.tags["ImageLength"].overwrite(6)
    assert_array_equal(read_image(file.getvalue(), layout="NCHW"), values[:, :, :6], strict=True)


def test_spare_rows_in_the_other_bit_order():
    strip = imagecodecs.bitorder_encode(imagecodecs.packbits_encode(GREY.tobytes()))
    file = awkward.plain_tiff(strip, 30, 45, t258=8, t259=32773, t262=1, t266=2)
    assert_array_equal(read_pixels(file)[..., 0], GREY[:30])


def test_a_fax_may_code_spare_rows():
    whole = pil_file(GREY > 99, "TIFF", compression="group4")
    [at], [length] = strips_of(whole)
    file = awkward.plain_tiff(whole[at : at + length] + bytes(9), 30, 45, t259=4, t262=1)
    assert_array_equal(read_pixels(file)[..., 0], GREY[:30] > 99)


def test_spare_rows_excuse_no_damage_and_no_cost():
    def deflated(strip):
        return awkward.plain_tiff(strip, 4, 4, t258=8, t259=8, t262=1)

    strip = zlib.compress(bytes(range(32)), 0)
    assert read_pixels(deflated(strip)).ravel().tolist() == list(range(16))
    assert_damaged(deflated(strip.replace(b"\5\6", b"\6\5")), "incorrect data check")
    assert_damaged(deflated(strip[:-9]), "cut short")
    assert_damaged(deflated(zlib.compress(bytes(2**23))), "far larger")
    assert_damaged(spare_strip_tiff(PHOTO, 16, 8, t262=6, t530=[2**25, 1]), "YCbCrSubSampling")
    for compression in (8, 32773, 34925, 50000):
        with pytest.raises(gridwarp.InvalidInputError, match="damaged"):
            read_pixels(spare_strip_tiff(GREY, 16, compression, t257=40))
