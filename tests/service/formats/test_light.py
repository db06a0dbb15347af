"""`linear_light` and `colorspace`."""

import io

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp_kernels as gk
from tests.service.formats import awkward
from tests.service.formats.files import noise, pil_file, png_file, png_pixels, tiff_file
from tests.service.formats.pictures import (
    adobe_rgb,
    display_p3,
    in_srgb,
    levels_of,
    light_of,
    smooth,
    uneven_profile,
)
from tests.service.forms import assert_problem, post, result_of

STRIPES = np.tile(np.uint8([0, 255]), (8, 8))[..., None].repeat(3, 2)
PHOTO = noise((24, 32, 3))
PROFILES = {"p3": display_p3(), "adobe": adobe_rgb(), "uneven": uneven_profile()}
BOTH = {"colorspace": "srgb", "linear_light": True}
SHIFT = {"matrix": "1,0,0.3,0,1,0.1", "padding": "border", "channels": "2,0"}
HALVE = {"scale": 0.5, "mode": "area", "linear_light": True}


def halved(values):
    return values.reshape(len(values) // 2, 2, -1, 2, values.shape[2]).mean(axis=(1, 3))


def values_of(server, route, **fields):
    return result_of(post(server, route, format="npy", **fields))


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("resize", {"scale": 0.25}),
        ("transform", {"matrix": "1,0,0.5,0,1,0"}),
        ("warp", {"flow": np.full((8, 16, 2), (0.5, 0), np.float32)}),
        ("splat", {"flow": np.full((8, 16, 2), (0.5, 0), np.float32)}),
        ("chain", {"steps": '[{"op": "transform", "flip": "x"}, {"op": "resize", "scale": 0.5}]'}),
    ],
)
def test_stripes_blend_to_half_their_light(server, route, fields):
    plain, light = (
        values_of(server, route, image=png_file(STRIPES), linear_light=is_on, **fields)[1, 1:3]
        for is_on in (False, True)
    )
    assert_allclose(plain, 127.5, atol=0.5)
    assert_array_equal(light, 188)


def test_a_star_field_keeps_its_light(server):
    sky = np.where(noise((64, 64, 1)) > 250, 255, 0).astype(np.uint8)
    plain, light = (
        light_of(
            values_of(server, "resize", image=sky, scale=0.25, linear_light=is_on) / 255
        ).mean()
        for is_on in (False, True)
    )
    assert light == pytest.approx(sky.mean() / 255, rel=0.02)
    assert plain < light / 5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_light_is_averaged_as_the_formula_says(server, dtype, layout):
    image, white = noise((22, 14, 4), dtype), 1 if dtype == np.float32 else np.iinfo(dtype).max
    colours = levels_of(halved(light_of(image[..., :3] / white))) * white
    expected = np.dstack([colours, halved(image.astype(float))[..., 3]])
    for channels in 3, 4:
        sent = image[..., :channels].transpose(["HWC".index(axis) for axis in layout])
        result = values_of(server, "resize", image=sent, out_layout="HWC", **HALVE)
        atol = {1: 2e-5, 255: 0.53, 65535: 0.75}[white]
        assert_allclose(result, expected[..., :channels], atol=atol)
    tensor = torch.from_numpy(image).permute(2, 0, 1)[None]
    assert_allclose(gk.resize(tensor, **HALVE)[0].permute(1, 2, 0), expected, atol=atol)


@pytest.mark.parametrize("profile", [None, *PROFILES.values()])
def test_a_copy_in_light_changes_no_level(server, profile):
    ramp = np.arange(255 * 3, dtype=np.uint16).astype(np.uint8).reshape(1, 255, 3)
    file = pil_file(ramp, "PNG", icc_profile=profile)
    assert_array_equal(values_of(server, "resize", image=file, scale=1, linear_light=True), ramp)


def test_an_odd_depth_has_its_own_white(server):
    file = tiff_file(STRIPES[..., 0] // 4, bitspersample=6)
    assert_array_equal(values_of(server, "resize", image=file, **HALVE), 46)


def test_sixteen_bits_are_copied_too(server):
    ramp = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    assert_array_equal(values_of(server, "resize", image=ramp, scale=1, linear_light=True), ramp)


@pytest.mark.parametrize(
    ("file", "level"),
    [
        (pil_file(STRIPES, "PNG", icc_profile=adobe_rgb()), 186),
        (awkward.png_with_chunks(STRIPES, gAMA=(100_000).to_bytes(4)), 128),
        (awkward.png_with_chunks(STRIPES, gAMA=(55_556).to_bytes(4)), 174),
        (awkward.png_with_chunks(STRIPES, cICP=bytes([9, 16, 0, 1])), 236),  # 5,000 cd/m² in PQ.
        (awkward.png_with_chunks(STRIPES, cICP=bytes([9, 18, 0, 1])), 222),
    ],
    ids=["adobe", "linear", "gamma 1.8", "pq", "hlg"],
)
def test_the_curve_is_the_files_own(server, file, level):
    assert_array_equal(values_of(server, "resize", image=file, **HALVE), level)


def test_light_is_weighed_by_alpha(server):
    pixels = noise((8, 8, 4))
    opacity = pixels[..., 3:] / 255
    light = halved(light_of(pixels[..., :3] / 255) * opacity) / halved(opacity)
    expected = np.dstack([levels_of(light), halved(opacity)]) * 255
    assert_allclose(
        values_of(server, "resize", image=png_file(pixels), **HALVE), expected, atol=0.51
    )


def test_layers_are_blended_as_light(server):
    white, black = np.full((4, 4, 4), (255, 255, 255, 128), np.uint8), np.zeros((4, 8, 3), np.uint8)
    black[:, 4:] = PHOTO[:4, :4]
    how = {"matrix": np.eye(3), "linear_light": True}
    result = values_of(server, "transform", image=png_file(white), onto=png_file(black), **how)
    assert_array_equal(result, np.hstack([np.full((4, 4, 3), 188), PHOTO[:4, :4]]))
    image, onto = (torch.from_numpy(each).permute(2, 0, 1)[None] for each in (white, black))
    assert_array_equal(gk.transform(image, onto=onto, **how)[0].permute(1, 2, 0), result)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_librarys_tables_agree_with_its_formula(order, channels):
    image = torch.from_numpy(noise((2, channels, 9, 11))).contiguous(memory_format=order)
    flow, how = torch.full((1, 9, 11, 2), 1.3), {"fill": 114, "mask": True, "linear_light": True}
    steps = [{"op": "transform", "rotate": 9}, {"op": "resize", "width": 7}]
    for op, operand in (gk.warp, flow), (gk.splat, flow), (gk.resize, 5), (gk.chain, steps):
        result, mask = op(image, operand, **how)
        expected, expected_mask = op(image, operand, out_dtype=torch.float32, **how)
        assert result.is_contiguous(memory_format=order)
        assert_allclose(result, expected, atol=0.55)
        assert_array_equal(mask, expected_mask)
    assert gk.resize(image[:1], (5, 5), boxes=np.empty((0, 4)), **how)[0].shape == (
        0,
        channels,
        5,
        5,
    )


def test_the_library_has_gradients_through_light():
    image = torch.from_numpy(noise((1, 3, 4, 4), np.float64) - 0.1).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: gk.resize(x, 3, linear_light=True), image)


@pytest.mark.parametrize("name", PROFILES)
def test_srgb_is_within_one_of_image_cms(server, name):
    pixels = noise((128, 128, 3))
    file, expected = (
        pil_file(pixels, "PNG", icc_profile=PROFILES[name]),
        in_srgb(pixels, PROFILES[name]),
    )
    assert abs(pixels - expected.astype(int)).max() > 20
    reply = post(server, "resize", image=file, scale=1, colorspace="srgb")
    assert_allclose(png_pixels(reply.content), expected, atol=1)
    assert "icc_profile" not in Image.open(io.BytesIO(reply.content)).info


@pytest.mark.parametrize("how", [{"colorspace": "srgb"}, {"linear_light": True}, BOTH])
@pytest.mark.parametrize("name", ["p3", "adobe"])
def test_the_worker_and_the_front_convert_alike(each_server, name, how):
    """Opaque pictures of 8 bits are converted by the one, and all others by the other."""
    opaque, with_alpha = (
        values_of(each_server, "transform", image=file, **SHIFT, **how)
        for pixels in (PHOTO, np.dstack([PHOTO, np.full_like(PHOTO[..., 0], 255)]))
        for file in [pil_file(pixels, "PNG", icc_profile=PROFILES[name])]
    )
    assert_allclose(opaque, with_alpha, atol=1)
    assert (opaque != with_alpha).mean() < 0.05


def test_a_model_gets_srgb_values(server):
    pixels = np.rint(smooth() * 120 + 70).astype(np.uint8)
    how = {"width": 20, "mean": 128, "std": 64, "channels": "2,1,0", "out_layout": "NCHW"}
    file = pil_file(pixels, "PNG", icc_profile=display_p3())
    result = values_of(server, "resize", image=file, colorspace="srgb", **how)
    expected = values_of(server, "resize", image=in_srgb(pixels, display_p3()), **how)
    assert_allclose(result, expected, atol=1 / 64)


def test_colour_tags_are_converted_as_a_profile_is(server):
    file = awkward.png_with_chunks(PHOTO, cICP=bytes([12, 13, 0, 1]))
    result = values_of(server, "resize", image=file, scale=1, colorspace="srgb")
    assert_allclose(result, in_srgb(PHOTO, display_p3()), atol=1)
    plain = values_of(server, "resize", image=png_file(PHOTO), scale=1, colorspace="srgb")
    assert_array_equal(plain, PHOTO)


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.parametrize("how", [{"colorspace": "srgb"}, {"linear_light": 1}, BOTH])
def test_fill_is_a_colour_of_the_result(server, name, how):
    for pixels, fill in (PHOTO, (250, 114, 3)), (noise((24, 32, 4)), (250, 114, 3, 200)):
        file = pil_file(pixels, "PNG", icc_profile=PROFILES[name])
        framing = {"width": 32, "height": 32, "fit": "pad", "fill": ",".join(map(str, fill))}
        assert_array_equal(values_of(server, "resize", image=file, **framing, **how)[0, 0], fill)


def test_each_layer_is_converted_from_its_own_profile(server):
    image, onto = (pil_file(PHOTO, "PNG", icc_profile=PROFILES[name]) for name in ("p3", "adobe"))
    how = {"matrix": "1,0,16,0,1,0", "colorspace": "srgb"}
    result = values_of(server, "transform", image=image, onto=onto, **how)
    halves = (in_srgb(PHOTO, PROFILES[name])[:, :16] for name in ("adobe", "p3"))
    assert_allclose(result, np.hstack([*halves]), atol=1)


HDR = awkward.png_with_chunks(PHOTO, cICP=bytes([9, 16, 0, 1]))


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("resize", {"image": np.float32(PHOTO)}, "floats from 0 to 1"),
        ("resize", {"image": np.int16(PHOTO)}, "int16"),
        ("resize", {"image": noise((6, 6, 5)), "layout": "HWC"}, "5 channels"),
        ("resize", {"image": PHOTO, "nodata": 0}, "`nodata`"),
        ("resize", {"image": PHOTO, "fill": 300, "boxes": "-1,0,5,5"}, "from 0 to 255"),
        ("resize", {"image": HDR, "colorspace": "srgb"}, "HDR"),
        ("resize/backward", {"image": PHOTO, "grad": np.float32(PHOTO)}, "gradients"),
    ],
)
def test_what_is_no_light_is_refused(server, route, fields, cause):
    reply = post(server, route, scale=1, linear_light=True, **fields)
    assert_problem(reply, 422, "invalid_option", cause)
