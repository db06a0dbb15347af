"""Ordinary files that readers often get wrong. Each stands for its kind."""

import io

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import gridwarp
from tests.service.formats import awkward
from tests.service.formats.files import (
    exif_block,
    noise,
    npz_file,
    pil_file,
    png_file,
    png_pixels,
    read_field,
    read_image,
    read_pixels,
    tiff_file,
)
from tests.service.forms import assert_problem, post, store

PHOTO = cv2.resize(noise((6, 8, 3)), (64, 48), interpolation=cv2.INTER_CUBIC)
PAGES = noise((3, 8, 12))


def resized(server, image, **form):
    reply = post(
        server, "resize", image=image, **({"scale": 1} if "width" not in form else {}) | form
    )
    assert reply.status_code == 200, reply.text
    return reply


def series_of(reply):
    with tifffile.TiffFile(io.BytesIO(reply.content)) as file:
        return file.series[0].axes, file.asarray()


def pages_file(pages, **options):
    first, *others = map(Image.fromarray, pages)
    return pil_file(first, "TIFF", save_all=True, append_images=others, **options)


def test_a_fax_with_runs_of_no_length_is_libtiffs():
    # White 4 and black 4; then white 0 and black 4, which only lengthen that; then all white.
    file = awkward.fax("001 1011 011  001 00110101 011  1" + "  1 010 1" * 2, 1, 16)
    assert_array_equal(read_pixels(file)[..., 0], Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("compression", ["group4", "group3", "tiff_ccitt"])
def test_a_fax_that_codes_too_few_rows_is_damaged(compression):
    whole = pil_file(noise((2, 16), bool), "TIFF", compression=compression)
    with tifffile.TiffFile(io.BytesIO(whole)) as file:
        page = file.pages.first
        strip = whole[page.dataoffsets[0] :][: page.databytecounts[0]]
    read_pixels(awkward.plain_tiff(strip, 2, 16, t259=page.compression, t262=0))
    with pytest.raises(gridwarp.InvalidInputError, match="before its last row"):
        read_pixels(awkward.plain_tiff(strip, 8, 16, t259=page.compression, t262=0))


@pytest.mark.parametrize("compression", ["group4", "group3", "tiff_ccitt"])
def test_a_fax_whose_rows_are_too_long_is_damaged_unless_it_admits_to_noise(compression):
    whole = pil_file(np.arange(24) % 6 < np.full((4, 1), 3), "TIFF", compression=compression)
    with tifffile.TiffFile(io.BytesIO(whole)) as file:
        page = file.pages.first
        strip = whole[page.dataoffsets[0] :][: page.databytecounts[0]]
    with pytest.raises(gridwarp.InvalidInputError, match="garbled"):
        read_pixels(awkward.plain_tiff(strip, 1, 19, t259=page.compression, t262=0))
    noisy = awkward.plain_tiff(strip, 1, 19, t259=page.compression, t262=0, t327=2)
    assert read_pixels(noisy).shape == (1, 19, 1)


def test_a_12_bit_jpeg_that_lost_a_restart_interval_is_damaged():
    file = bytearray(pil_file(PHOTO, "JPEG", restart_marker_rows=1))
    start = file.index(b"\xff\xc0")
    file[start + 1], file[start + 4] = 0xC1, 12  # The same codes are a pale picture of 12 bits.
    assert read_pixels(bytes(file)).dtype == np.uint16
    with pytest.raises(gridwarp.InvalidInputError, match="damaged"):
        read_pixels(bytes(file).replace(b"\xff\xd0", b"\xff\xd4"))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_data_channels_stay_data(server, channels, dtype):
    dyes = np.zeros((channels, 2, 2), dtype)
    dyes[0, 0], dyes[-1, 1] = 100, 100
    file = tiff_file(dyes, imagej=True, metadata={"axes": "CYX"})
    _, halved = series_of(resized(server, resized(server, file).content, scale=0.5))
    assert halved.ravel()[[0, -1]].tolist() == [50, 50]
    _, masked = series_of(resized(server, file, mask=True))
    assert_array_equal(masked[..., :-1], np.moveaxis(dyes, 0, -1))


@pytest.mark.parametrize(
    "file",
    [
        pages_file(PAGES > 99, compression="group4"),
        pages_file(PAGES, tiffinfo={254: 2}),
        pages_file(np.stack([PAGES] * 3, axis=-1), tiffinfo={297: (0, 3)}),
        tiff_file(PAGES * np.uint16(9), imagej=True, metadata={"axes": "TYX"}),
    ],
    ids=["bilevel", "tagged", "numbered", "time-lapse"],
)
def test_a_document_or_a_time_lapse_stays_one(server, file):
    reply = resized(server, file, scale=0.5)
    axes, frames = series_of(reply)
    assert (axes[:3], frames.shape[:3]) == ("TYX", (3, 4, 6))
    assert len(read_image(reply.content)) == 3


@pytest.mark.parametrize("format", ["png", "tiff", "npy"])
def test_a_bilevel_image_keeps_its_lines(server, format):
    ruled = np.arange(64)[:, None] % 8 != np.zeros(64)
    files = pil_file(ruled, "TIFF", compression="group4"), pil_file(ruled, "PNG")
    tiffs, pngs = (resized(server, each, scale=0.25, format=format).content for each in files)
    assert_array_equal(read_image(tiffs), read_image(pngs), strict=True)
    assert 0 < read_image(tiffs).min() < 255


@pytest.mark.parametrize("bits", [6, 10, 12, 14])
def test_white_stays_white_at_any_depth(server, bits):
    levels = np.array([[0, 1, 2**bits // 2, 2**bits - 1]], np.uint16 if bits > 8 else np.uint8)
    files = [tiff_file(levels, bitspersample=bits)]
    if bits in (10, 12):
        files.append(imagecodecs.avif_encode(levels, 100, bitspersample=bits))
        files.append(imagecodecs.jpeg8_encode(levels, lossless=True, bitspersample=bits))
    for file in files:
        assert (
            read_image(resized(server, file, format="npy").content)[0, 0].tolist()
            == levels.tolist()
        )
        for format in ("png", "tiff", "webp"):
            found = read_image(resized(server, file, format=format).content)[0, 0]
            top = 255 if bits < 8 or format == "webp" else 65535
            assert_array_equal(found, np.rint(levels * (top / (2**bits - 1))))


def test_labels_stay_indices_through_tiff(server):
    file = pil_file(labels := Image.fromarray(PHOTO).quantize(5), "PNG")
    for _ in range(2):
        file = resized(server, file, mode="nearest", format="tiff").content
    assert_array_equal(tifffile.imread(io.BytesIO(file)), labels)
    assert_array_equal(read_pixels(file), labels.convert("RGB"))


@pytest.mark.parametrize("nodata", [None, 7])
def test_a_sparse_tiffs_absent_tiles_are_blank(nodata):
    tiles = (PHOTO[:16, :16, 0] if index in (0, 2) else None for index in range(10_000))
    tags = [(42113, "s", 0, str(nodata))] if nodata else None
    file = tiff_file(tiles, shape=(1600, 1600), dtype="u1", tile=(16, 16), extratags=tags)
    expected = np.full((1600, 1600), nodata or 0)
    expected[:16, :16] = expected[:16, 32:48] = PHOTO[:16, :16, 0]
    assert_array_equal(read_pixels(file)[..., 0], expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_ycbcr_is_rgb(compression, orientation):
    luma = Image.fromarray(PHOTO).convert("YCbCr")
    file = pil_file(luma, "TIFF", compression=compression, tiffinfo={274: orientation})
    assert_allclose(read_pixels(file, exif_orientation=False), PHOTO, atol=3)


def test_ycbcr_with_thinned_chroma_is_pillows_and_damage_is_found():
    strip = imagecodecs.zlib_encode(noise(8 * 8 * 3 // 2).tobytes())
    tags = {"t258": 8, "t259": 8, "t262": 6, "t277": 3, "t530": (2, 2)}
    file = awkward.plain_tiff(strip, 8, 8, **tags)
    assert_array_equal(read_pixels(file), Image.open(io.BytesIO(file)).convert("RGB"))
    with pytest.raises(gridwarp.InvalidInputError, match="damaged"):
        read_pixels(awkward.plain_tiff(strip, 16, 8, **tags))


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_wide_labels_come_back_as_they_were(server, dtype):
    labels = (noise((5, 6), dtype) // 2 + 2**30).astype(dtype)
    _, found = series_of(resized(server, tiff_file(labels), mode="nearest"))
    assert_array_equal(found, labels, strict=True)
    step = np.array([[0, 0, 2**32 - 1, 2**32 - 1]], dtype)
    _, steep = series_of(resized(server, tiff_file(step), mode="lanczos", width=16, height=1))
    assert steep[0, :6].max() < 2**28 < 2**31 < steep[0, -6:].min()


@pytest.mark.parametrize(
    ("mode", "samplings"),
    [
        ("RGB", b"\x31\x11\x11"),
        ("RGB", b"\x42\x11\x11"),
        ("RGB", b"\x11\x22\x22"),
        ("RGB", b"\x22\x21\x12"),
        ("L", b"\x33"),
        ("CMYK", b"\x22\x11\x11\x11"),
    ],
)
def test_any_sampling_of_a_jpeg_is_pillows(mode, samplings):
    file = awkward.resampled_jpeg(PHOTO.repeat(3, 0).repeat(3, 1), samplings, mode)
    expected = Image.open(io.BytesIO(file)).convert("L" if mode == "L" else "RGB")
    assert_array_equal(read_pixels(file), np.atleast_3d(expected))
    with pytest.raises(gridwarp.InvalidInputError, match="before its last pixels"):
        read_pixels(file[: file.index(b"\xff\xda") + 99])


@pytest.mark.parametrize(
    ("file", "named"),
    [
        (awkward.resampled_jpeg(PHOTO, b"\x31\x21\x11"), "3×1, 2×1"),
        (pil_file(PHOTO, "JPEG").replace(b"\xff\xc0", b"\xff\xc5"), "hierarchical"),
        (tiff_file(PHOTO, compression="webp"), "WEBP"),
        (tiff_file(PHOTO, photometric="cielab"), "CIELAB"),
        (pil_file(PHOTO, "BMP")[:30] + b"\4" + pil_file(PHOTO, "BMP")[31:], "compression"),
    ],
    ids=range(5),
)
def test_a_sound_file_is_not_called_damaged(file, named):
    with pytest.raises(gridwarp.UnsupportedFormatError, match=named):
        read_pixels(file)


@pytest.mark.parametrize(("bits", "channels"), [(8, 3), (10, 3), (12, 4), (10, 2)])
def test_an_avif_keeps_its_depth_and_its_colour_tags(server, bits, channels):
    pixels = noise((6, 8, channels), np.uint16) >> 16 - bits
    pixels = pixels.astype(np.uint8) if bits == 8 else pixels
    file = imagecodecs.avif_encode(pixels, 100, bitspersample=bits, primaries=9, transfer=16)
    png = resized(server, file).content
    assert b"cICP\x09\x10\0\1" in png
    found = png_pixels(png)[..., [0, -1]] / (255 if bits == 8 else 65535)
    assert_allclose(found, pixels[..., [0, -1]] / (2**bits - 1), atol=1e-5)


def test_a_grey_avif_is_read_as_grey():
    grey = noise((6, 8, 1))
    assert_array_equal(read_pixels(imagecodecs.avif_encode(grey, 100)), grey, strict=True)


@pytest.mark.parametrize("photo", [PHOTO, PHOTO[..., :1].copy()], ids=["colour", "grey"])
@pytest.mark.parametrize("bits", [8, 10])
def test_an_avifs_crop_box_is_taken(bits, photo):
    pixels = photo if bits == 8 else photo * np.uint16(4)
    file = awkward.cropped_avif(pixels, 6, 2, 31, 20, bitspersample=bits)
    assert_array_equal(read_pixels(file), pixels[2:22, 6:37])


@pytest.mark.parametrize(
    ("masks", "word", "pixel"),
    [
        ((0x7C00, 0x3E0, 0x1F, 0x8000), np.uint16(0x7C00), [255, 0, 0, 0]),
        ((0xF00, 0xF0, 0xF, 0xF000), np.uint16(0x810F), [17, 0, 255, 136]),
        ((0xF00, 0xF0, 0xF, 0), np.uint16(0x810F), [17, 0, 255]),
        ((0x3FF << 20, 0x3FF << 10, 0x3FF, 3 << 30), np.uint32(1 << 30 | 0x3FF), [0, 0, 255, 85]),
    ],
)
def test_a_bmps_channels_may_lie_at_any_bits(masks, word, pixel):
    words = np.array([[word] * 2, [0] * 2], word.dtype)
    assert read_pixels(awkward.bit_field_bmp(words, masks))[:, 0].tolist() == [
        pixel,
        [0] * len(pixel),
    ]


TURNED = {
    "hex": awkward.png_with_text(
        PHOTO, "Raw profile type exif", awkward.raw_profile(6), kind=b"tEXt"
    ),
    "deflated hex": awkward.png_with_text(
        PHOTO, "Raw profile type exif", awkward.raw_profile(8), kind=b"zTXt"
    ),
    "PNG's XMP": awkward.png_with_text(PHOTO, "XML:com.adobe.xmp", awkward.XMP, kind=b"iTXt"),
    "JPEG's XMP": pil_file(PHOTO, "JPEG", xmp=b"<tiff:Orientation>5</tiff:Orientation>"),
    "WebP's XMP": pil_file(PHOTO, "WEBP", xmp=awkward.XMP),
    "TIFF's XMP": pil_file(PHOTO, "TIFF", tiffinfo={700: awkward.XMP}, compression="tiff_lzw"),
    "EXIF before XMP": pil_file(PHOTO, "JPEG", xmp=awkward.XMP, exif=exif_block(3)),
}


@pytest.mark.parametrize("kind", TURNED)
def test_an_orientation_outside_exif_counts(kind):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(TURNED[kind])))
    assert_array_equal(read_pixels(TURNED[kind]), upright)
    assert not np.array_equal(read_pixels(TURNED[kind], exif_orientation=False), upright)


def test_a_png_with_no_known_vector_is_no_flow(server):
    st_map = noise((48, 64, 3), np.uint16) * np.uint16([1, 1, 0])
    reply = post(server, "warp", image=PHOTO, flow=png_file(st_map))
    assert_problem(reply, 415, "unsupported_format")
    assert "no vector is known" in reply.text


@pytest.mark.parametrize(
    ("names", "key"),
    [
        (["map1", "map2"], None),
        (["arr_0", "arr_1"], None),
        (["L_map1", "L_map2", "R_map1"], "L_map1"),
    ],
)
def test_opencvs_fixed_point_maps_are_read_whole(names, key):
    exact = noise((5, 6, 2), np.float32) * 90 - 9
    pair = cv2.convertMaps(exact, None, cv2.CV_16SC2)
    file = npz_file(**dict(zip(names, pair * 2, strict=False)))
    assert_allclose(read_field(file, (48, 64), "map", field_key=key)[0], exact, atol=1 / 64)


SPARSE, VALID = noise((5, 6, 2), np.float32), noise((5, 6), bool)


@pytest.mark.parametrize(
    "arrays",
    [
        {"flow": SPARSE, "valid": VALID},
        {"flow": np.moveaxis(SPARSE, -1, 0), "valid_flow_mask": np.float32(VALID)[None]},
        {"flow": np.asfortranarray(SPARSE), "valid_mask": VALID[..., None] * np.uint8(255)},
        {"u": SPARSE[..., 0], "v": SPARSE[..., 1], "valid": VALID},
    ],
    ids=range(4),
)
def test_vectors_that_an_archive_calls_invalid_are_unknown(server, arrays):
    expected = np.where(VALID[..., None], SPARSE, np.nan)
    assert_array_equal(read_field(npz_file(**arrays), (5, 6))[0], expected, strict=True)
    image = PHOTO[:5, :6]
    stored = post(server, "warp", image=image, field_id=store(server, npz_file(**arrays)))
    assert stored.content == post(server, "warp", image=image, flow=expected).content


def test_a_valid_array_of_another_shape_is_refused_unless_the_flow_is_named():
    file = npz_file(flow=SPARSE, valid=VALID.T)
    with pytest.raises(gridwarp.InvalidInputError, match="`field_key`"):
        read_field(file, (5, 6))
    assert_array_equal(read_field(file, (5, 6), field_key="flow")[0], SPARSE)


@pytest.mark.parametrize("image_size", [(9, 9), (4, 2)])
def test_a_grids_vector_is_last(image_size):
    grid = noise((1, 2, 4, 2), np.float32)
    assert_array_equal(read_field(npz_file(grid=grid), image_size, "grid"), grid)
    first = read_field(npz_file(grid=grid), image_size, "grid", vector_axis="first")
    assert_array_equal(first, np.moveaxis(grid, 1, -1))
