"""HEIC is read, and AVIF is written."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from gridwarp import Client, InvalidInputError
from tests.service.formats import awkward
from tests.service.formats.files import exif_block, noise, pil_file, png_file, read_pixels
from tests.service.formats.pictures import display_p3, heic_file, in_srgb, smooth
from tests.service.forms import assert_problem, post, result_of

PHOTO = np.rint(smooth() * 255).astype(np.uint8)
DEEP = np.rint(smooth() * 1023).astype(np.uint16)


@pytest.mark.parametrize("shape", [(21, 35, 3), (16, 16, 4)])
def test_a_heic_has_its_own_pixels(shape):
    assert_array_equal(read_pixels(heic_file(noise(shape))), noise(shape))


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_heic_is_turned_once(server, orientation):
    upright = ImageOps.exif_transpose(
        Image.open(io.BytesIO(pil_file(PHOTO, "PNG", exif=exif_block(orientation))))
    )
    file = heic_file(PHOTO, exif=exif_block(orientation))
    assert b"irot" in file or b"imir" in file
    result = Image.open(io.BytesIO(post(server, "resize", image=file, scale=1).content))
    assert (result.format, dict(result.getexif())) == ("PNG", {})
    assert_array_equal(result, upright)


def test_a_heic_keeps_ten_bits_and_its_profile(server):
    file = heic_file(DEEP << 6, icc_profile=display_p3())
    assert_array_equal(result_of(post(server, "resize", image=file, scale=1, format="npy")), DEEP)
    png = post(server, "resize", image=file, scale=1).content
    assert_array_equal(imagecodecs.png_decode(png), np.rint(DEEP / 1023 * 65535))
    assert Image.open(io.BytesIO(png)).info["icc_profile"][128:] == display_p3()[128:]


def test_a_heic_in_display_p3_becomes_srgb(server):
    file = heic_file(PHOTO, icc_profile=display_p3())
    reply = post(server, "resize", image=file, scale=1, colorspace="srgb", format="npy")
    assert_allclose(result_of(reply), in_srgb(PHOTO, display_p3()), atol=1)


def test_a_heic_tagged_as_hdr_stays_so(server):
    file = heic_file(DEEP << 6, color_primaries=9, transfer_characteristics=18)
    assert b"cICP\x09\x12\0\1" in post(server, "resize", image=file, scale=1).content


def test_a_heic_may_not_hold_far_more_than_it_says():
    file = heic_file(np.zeros((2304, 2304), np.uint8), quality=10)
    at = file.index(b"ispe") + 8
    with pytest.raises(InvalidInputError, match="damaged HEIC"):
        read_pixels(file[:at] + struct.pack(">II", 64, 64) + file[at + 8 :])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_avif_is_written(server, channels):
    pixels = np.dstack([PHOTO, PHOTO[..., 0]])[..., :channels]
    reply = post(server, "resize", image=png_file(pixels), scale=1, format="avif")
    assert reply.headers["content-type"] == "image/avif"
    mode = ["L", "LA", "RGB", "RGBA"][channels - 1]
    written = np.atleast_3d(Image.open(io.BytesIO(reply.content)).convert(mode))
    assert abs(written - pixels.astype(int)).mean() < 1.5


def test_avif_follows_quality_and_keeps_a_profile(server):
    file = pil_file(noise((32, 32, 3)), "PNG", icc_profile=display_p3())
    fine, coarse = (
        post(server, "resize", image=file, scale=1, format="avif", quality=quality).content
        for quality in (90, 20)
    )
    assert len(coarse) < len(fine)
    assert Image.open(io.BytesIO(fine)).info["icc_profile"][128:] == display_p3()[128:]


def test_avif_keeps_hdr_in_ten_bits(server):
    file = awkward.png_with_chunks(PHOTO, cICP=bytes([9, 16, 0, 1]))
    deep = imagecodecs.avif_encode(DEEP, 100, bitspersample=10, primaries=9, transfer=16)
    for image, pixels in ((file, PHOTO), (deep, DEEP)):
        how = {"format": "avif", "subsampling": 444}
        written = post(server, "resize", image=image, scale=1, **how).content
        assert b"nclx\0\x09\0\x10" in written
        assert abs(imagecodecs.avif_decode(written) - pixels.astype(int)).mean() < 2.5


def test_the_sdk_reads_and_saves_avif(server, tmp_path):
    file = heic_file(DEEP << 6)
    with Client(server.url) as client:
        deep = client.resize(file, scale=1, format="avif")
        client.resize(file, scale=1).save(tmp_path / "saved.avif")
    assert abs(deep.numpy() / 65535 - DEEP / 1023).mean() < 0.004
    assert (tmp_path / "saved.avif").read_bytes() == deep.content


@pytest.mark.parametrize(("channels", "kept"), [(2, "0"), (4, "0,1,2")])
def test_alpha_asked_for_as_jpeg_is_told_what_holds_it(server, channels, kept):
    file = png_file(noise((8, 8, channels)))
    refusal = post(server, "resize", image=file, scale=1, format="jpeg")
    assert_problem(refusal, 422, "unwritable_result", "PNG or WebP", f"`channels={kept}`")
    assert "npy" not in refusal.text
    assert post(server, "resize", image=file, scale=1, format="jpeg", channels=kept).is_success
