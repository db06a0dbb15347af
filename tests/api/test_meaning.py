"""A result is shown as its image was, or the call is refused with the name of the cure."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps

import gridwarp
from gridwarp_service.formats import _heif
from tests.service.formats.awkward import png_with_chunks
from tests.service.formats.files import exif_block, noise, pil_file, tiff_file
from tests.service.forms import assert_problem, post

PHOTO, PAGES = noise((8, 12, 3)), noise((6, 8, 12))
PLANES = PHOTO.transpose(2, 0, 1)
FORMATS = "png", "jpeg", "webp", "tiff"


def opened(file):
    return Image.open(io.BytesIO(file))


def refused(cure):
    return pytest.raises(gridwarp.InvalidInputError, match=cure)


def pages_file(pages):
    first, *others = map(Image.fromarray, pages)
    return pil_file(first, "TIFF", save_all=True, append_images=others)


@pytest.mark.parametrize("options", [{"width": 6}, {"scale": 0.5, "mode": "nearest"}])
@pytest.mark.parametrize("file", [pages_file(PAGES), tiff_file(PAGES)], ids=["Pillow", "tifffile"])
def test_unmarked_pages_are_not_blended(server, file, options):
    reply = post(server, "resize", image=file, **options)
    assert_problem(reply, 422, "ambiguous_layout", "`layout=NHW`")


@pytest.mark.parametrize(
    ("options", "pages"),
    [
        ({"scale": 0.5, "layout": "NHW"}, 6),
        ({"scale": 0.5, "layout": "DHW"}, 3),
        ({"scale": (0.5, 0.5, 0.5)}, 3),
        ({"depth": 3}, 3),
        ({"width": 6, "height": 4}, 6),
    ],
)
def test_a_call_may_say_what_pages_are(client, options, pages):
    assert client.resize(pages_file(PAGES), **options).numpy().shape == (pages, 4, 6)


@pytest.mark.parametrize("format", [None, "tiff"])
def test_pages_stay_unmarked_until_a_call_says_what_they_are(client, format):
    with refused("`layout=NHW`"):
        client.resize(client.resize(pages_file(PAGES), width=6, height=4, format=format), scale=0.5)
    volume = client.resize(pages_file(PAGES), scale=1, layout="DHW", format=format)
    assert client.resize(volume, scale=0.5).numpy().shape == (3, 4, 6)


@pytest.mark.parametrize(
    ("op", "operand"),
    [
        ("transform", np.eye(3)),
        ("warp", noise((8, 12, 2), "f")),
        ("remap", noise((3, 8, 12, 2), "f")),
        ("grid_sample", noise((3, 2, 8, 12), "f")),
    ],
    ids=range(4),
)
def test_what_may_be_meant_for_each_page_does_not_blend_them(client, op, operand):
    with refused("`layout=NHW`"):
        getattr(client, op)(pages_file(PAGES[:3]), operand)
    assert len(getattr(client, op)(pages_file(PAGES[:3]), operand, layout="NHW").numpy()) == 3


def test_vectors_of_three_components_say_that_pages_are_a_volume(client):
    flow = np.broadcast_to(np.float32([0, 0, 1]), (*PAGES.shape, 3))
    assert_array_equal(client.warp(pages_file(PAGES), flow).numpy()[:-1], PAGES[1:])


FILES = {
    "colour": pil_file(PHOTO, "PNG"),
    "grey": pil_file(PHOTO[..., 0], "JPEG"),
    "tiff": tiff_file(PHOTO),
    "planes": tiff_file(PLANES, photometric="rgb", planarconfig="separate"),
    "colour pages": pages_file([PHOTO] * 2),
}


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *(("colour", layout) for layout in ("CHW", "NCHW", "HW", "NHW", "DHW")),
        *(("tiff", layout) for layout in ("CHW", "NHW", "DHW")),
        ("grey", "DHW"),
        ("colour pages", "NCHW"),
    ],
)
def test_a_layout_that_contradicts_the_file_is_refused(server, kind, layout):
    reply = post(server, "resize", image=FILES[kind], scale=1, layout=layout)
    assert_problem(reply, 422, "invalid_layout", "`out_layout`")


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *(("grey", layout) for layout in ("HW", "HWC", "CHW", "NHW")),
        *(("planes", layout) for layout in ("CHW", "HWC")),
        ("colour", "NHWC"),
        ("tiff", "HWC"),
    ],
)
def test_a_layout_that_agrees_with_the_file_changes_nothing(client, kind, layout):
    plain = client.resize(FILES[kind], scale=2)
    assert client.resize(FILES[kind], scale=2, layout=layout).content == plain.content


def test_in_a_list_with_arrays_a_layout_is_for_those(client):
    many = 300  # More than one request takes.
    array, *pictures = client.resize([PLANES, *[FILES["colour"]] * many], scale=1, layout="CHW")
    assert_array_equal(array.numpy(), PLANES)
    assert_array_equal([each.numpy() for each in pictures], [PHOTO] * many)
    with refused(r"contradicts `image\[1\]`"):
        client.resize([FILES["grey"], FILES["colour"]], scale=1, layout="HW")


DYES = tiff_file(PAGES[:2], imagej=True)


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("as_pages", [False, True])
def test_a_data_channel_never_becomes_alpha(any_client, tmp_path, channels, as_pages):
    bands = PAGES[:channels]
    file = pages_file(bands) if as_pages else tiff_file(bands, imagej=True)
    how = {"scale": 1, "layout": "CHW" if as_pages else None}
    result = any_client.resize(file, **how)
    for attempt in (
        lambda: any_client.resize(file, format="png", **how),
        lambda: any_client.resize(file, format="webp", mask=True, **how),
        lambda: any_client.resize(any_client.resize(DYES, scale=1), scale=1, format="png"),
        lambda: result.save(tmp_path / "out.png"),
        result.pil,
    ):
        with refused("`format=tiff`"):
            attempt()
    assert "A" not in opened(result._repr_png_()).mode
    picked = any_client.resize(file, format="png", channels=list(range(channels)), **how)
    assert_array_equal(picked.numpy(), np.moveaxis(bands, 0, -1))


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_a_mask_is_no_data_channel(client, tmp_path, format):
    scan = pil_file(PHOTO, "TIFF", dpi=(300, 300))
    client.resize(scan, scale=1, mask=True, format=format).save(tmp_path / "out.webp")
    assert_array_equal(Image.open(tmp_path / "out.webp").convert("RGB"), PHOTO)


def test_a_pil_images_holes_stay_holes(client):
    heights = tiff_file(np.float32([[5, 5, 5, -9]] * 2), extratags=[(42113, "s", 0, "-9")])
    assert client.resize(opened(heights), scale=0.5).numpy().tolist() == [[5, 5]]


def test_an_arrays_fourth_channel_may_be_alpha(client):
    assert client.resize(noise((8, 12, 4)), scale=1, format="png").pil().mode == "RGBA"


def test_a_result_of_12_bits_keeps_its_values_and_its_white_in_the_next_call(client):
    levels = noise((8, 12, 3), np.uint16) >> 4
    result = client.resize(tiff_file(levels, bitspersample=12), scale=1)
    assert_array_equal(client.resize(result, scale=1).numpy(), levels, strict=True)
    assert_allclose(client.resize(result, scale=1, format="webp").numpy(), levels / 16.06, atol=0.6)


HDR = {
    "PQ": imagecodecs.avif_encode(PHOTO * np.uint16(4), bitspersample=10, primaries=9, transfer=16),
    "HLG": png_with_chunks(PHOTO, cICP=bytes([9, 18, 0, 1])),
}


@pytest.mark.parametrize("kind", HDR)
@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_hdr_goes_only_where_it_stays_hdr(client, tmp_path, kind, precision):
    result = client.resize(client.resize(HDR[kind], scale=1, precision=precision), scale=1)
    result.save(tmp_path / "out.png")
    assert b"cICP\x09" in (tmp_path / "out.png").read_bytes()
    for format in FORMATS[1:]:
        with refused("`format=png`"):
            client.resize(HDR[kind], scale=1, format=format)
        with refused("`format=png`"):
            result.save(tmp_path / f"out.{format}")
    with refused("PIL image"):
        result.pil()


def test_light_levels_stay_with_hdr(client):
    red, green, blue, rest = b"RRrr", b"GGgg", b"BBbb", bytes(range(12))
    chunks = {"mDCV": red + green + blue + rest, "cLLI": struct.pack(">II", 10**7, 4 * 10**6)}
    boxes = {b"mdcv": green + blue + red + rest, b"clli": struct.pack(">HH", 1000, 400)}
    file = png_with_chunks(PHOTO, cICP=bytes([9, 16, 0, 1]), **chunks)
    for written in (client.resize(file, scale=2).content, b"".join(_heif._light_chunks(boxes))):
        assert all(kind.encode() + content in written for kind, content in chunks.items())


def as_shown(image):
    """In sRGB, as a viewer that heeds the profile shows it."""
    profile, srgb = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(image, profile, srgb, 1, "RGB"))[0, 0]


def flat(*colour):
    return np.full((8, 8, len(colour)), colour, np.uint8).squeeze()


def camera_exif():
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    return exif.tobytes()


def bmp_with_profile(pixels, profile):
    height, width, _ = pixels.shape
    rows, start = pixels[::-1, :, ::-1].tobytes(), 14 + 124
    fields = 124, width, height, 1, 24, b"DEBM", 124 + len(rows), len(profile)
    header = struct.pack("<IiiHH40x4s52xII4x", *fields)
    return struct.pack("<2sI4xI", b"BM", start + len(rows), start) + header + rows + profile


GAMMA_1_8 = imagecodecs.cms_profile("gray", whitepoint=[0.3127, 0.329, 1], gamma=1.8)
ADOBE_PRIMARIES = struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
# With the sRGB colour of each, by the standards' own matrices and curves.
TAGGED = {
    "Display P3": (png_with_chunks(flat(200, 100, 50), cICP=bytes([12, 13, 0, 1])), (215, 93, 31)),
    "linear": (png_with_chunks(flat(55, 55, 55), gAMA=(100_000).to_bytes(4)), (128,) * 3),
    "grey gamma": (png_with_chunks(flat(128), gAMA=(55_556).to_bytes(4)), (146,) * 3),
    "grey profile": (pil_file(flat(128), "PNG", icc_profile=GAMMA_1_8), (146,) * 3),
    "Adobe RGB": (
        png_with_chunks(flat(200, 100, 50), gAMA=(45_471).to_bytes(4), cHRM=ADOBE_PRIMARIES),
        (227, 100, 42),
    ),
    "a camera's": (pil_file(flat(200, 100, 50), "JPEG", exif=camera_exif()), (227, 100, 42)),
    "BT.709": (imagecodecs.avif_encode(flat(128, 128, 128), primaries=1, transfer=1), (140,) * 3),
    "BMP": (
        bmp_with_profile(flat(200, 100, 50), imagecodecs.cms_profile("adobergb")),
        (227, 100, 42),
    ),
}


@pytest.mark.parametrize("kind", TAGGED)
def test_colours_look_the_same_in_every_format(client, kind):
    file, expected = TAGGED[kind]
    for format in FORMATS[1:]:
        result = client.resize(file, scale=1, format=format)
        assert_allclose(as_shown(opened(result.content)), expected, atol=2)
    assert_allclose(as_shown(client.resize(file, scale=1).pil()), expected, atol=2)


@pytest.mark.parametrize("kind", ["Display P3", "Adobe RGB"])
def test_colours_look_the_same_from_a_result_or_its_pil_image(client, kind):
    file, expected = TAGGED[kind]
    floats = client.resize(file, scale=1, precision="fp32")
    for image in (floats, floats.pil(), client.resize(file, scale=1)):
        assert_allclose(as_shown(client.resize(image, scale=1).pil()), expected, atol=2)


def test_a_pil_images_gamma_counts(client):
    file, expected = TAGGED["Adobe RGB"]
    assert_allclose(as_shown(client.resize(opened(file), scale=1).pil()), expected, atol=2)


@pytest.mark.parametrize(
    "chunks",
    [
        {"cICP": bytes([1, 13, 0, 1])},
        {"sRGB": b"\0", "gAMA": (100_000).to_bytes(4)},
        {"gAMA": (45_455).to_bytes(4)},
        {"gAMA": bytes(4), "cHRM": bytes(32), "cICP": b"\x09"},
        {"cHRM": (30_000).to_bytes(4) * 8},
    ],
    ids=range(5),
)
def test_tags_that_say_srgb_or_nothing_need_no_profile(client, chunks):
    result = client.resize(png_with_chunks(PHOTO, **chunks), scale=1, format="jpeg")
    assert "icc_profile" not in opened(result.content).info


TURNED = pil_file(flat(9, 9, 9).repeat(2, 1), "JPEG", exif=exif_block(6), dpi=(300, 300))


@pytest.mark.parametrize("format", [None, "npy", *FORMATS])
def test_a_pil_images_orientation_stays_on_its_result(any_client, tmp_path, format):
    first = any_client.resize(opened(TURNED), scale=0.5, format=format)
    for result in (first, any_client.resize(first, scale=1, format=format)):
        assert (result.numpy().shape, result.warnings) == ((4, 8, 3), [])
        assert (result.pil().size, result.pil().getexif()[274]) == ((8, 4), 6)
        for suffix in FORMATS:
            result.save(path := tmp_path / f"out.{suffix}")
            assert ImageOps.exif_transpose(Image.open(path)).size == (4, 8)
            assert_allclose(any_client.resize(path, scale=1).pil().info["dpi"], 150, atol=0.02)


@pytest.mark.parametrize("quality", [None, 90])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_webps_pixels_stay_as_they_are_under_an_orientation(client, channels, quality):
    image = opened(pil_file(noise((7, 9, channels)), "PNG", exif=exif_block(3)))
    result = client.resize(image, scale=1, format="webp", quality=quality)
    assert opened(result.content).getexif()[274] == 3
    assert_array_equal(opened(result.content), result.numpy(), strict=True)
    assert_array_equal(imagecodecs.webp_decode(result.content), result.numpy(), strict=True)


def test_an_orientation_that_was_applied_or_turned_off_is_gone(client):
    for image, options, size in (
        (TURNED, {}, (8, 16)),
        (ImageOps.exif_transpose(opened(TURNED)), {}, (8, 16)),
        (opened(TURNED), {"exif_orientation": False}, (16, 8)),
    ):
        shown = client.resize(image, scale=1, **options).pil()
        assert (shown.size, shown.getexif().get(274)) == (size, None)


def test_a_pil_image_is_not_turned_by_its_xmp(client):
    image = opened(pil_file(PHOTO, "JPEG", xmp=b"<tiff:Orientation>6</tiff:Orientation>"))
    shown = client.resize(image, scale=1).pil()
    assert (shown.size, shown.getexif()[274]) == ((12, 8), 6)
