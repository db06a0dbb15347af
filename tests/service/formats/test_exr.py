"""OpenEXR is read and written, and an ST map drives `remap`."""

import numpy as np
import OpenEXR
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp_kernels as gk
from gridwarp import Client, InvalidInputError, UnsupportedFormatError
from tests.service.formats.files import noise, png_file, png_pixels, read_pixels, tiff_file
from tests.service.formats.pictures import (
    exr_file,
    exr_of_parts,
    levels_of,
    light_of,
    read_exr,
    st_map,
)
from tests.service.forms import assert_problem, post, result_of, store

LIGHT, PHOTO = noise((12, 17, 4), np.float32), noise((12, 17, 3))
ACES_CG = (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)


def copied(server, file, **options):
    reply = post(server, "resize", image=file, scale=1, **options)
    assert reply.is_success, reply.text
    return reply.content


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", ["Y", "RGB", "RGBA"])
def test_an_exr_comes_back_as_it_was(server, dtype, name):
    values = (LIGHT[..., : len(name)].squeeze() * 40 - 2).astype(dtype)
    file = exr_file({name: values}, chromaticities=ACES_CG, pixelAspectRatio=2.0)
    header, channels = read_exr(copied(server, file))
    assert_array_equal(channels.pop(name), values, strict=True)
    assert not channels
    assert_allclose([*header["chromaticities"], header["pixelAspectRatio"]], [*ACES_CG, 2], 1e-6)


def test_tiles_are_read():
    tiles = OpenEXR.TileDescription()
    tiles.xSize = tiles.ySize = 8
    file = exr_file({"RGBA": LIGHT}, type=OpenEXR.tiledimage, tiles=tiles)
    assert_array_equal(read_pixels(file), LIGHT)


def test_a_data_window_stays_in_its_place(server):
    windows = {"dataWindow": ((14, 26), (30, 37)), "displayWindow": ((10, 20), (49, 49))}
    file, whole = exr_file({"RGBA": LIGHT}, **windows), np.zeros((30, 40, 4), np.float32)
    whole[6:18, 4:21] = LIGHT
    assert_array_equal(read_pixels(file), whole)
    moved = post(server, "transform", image=file, matrix="1,0,3,0,1,-2").content
    header, channels = read_exr(moved)
    assert np.ravel(header["displayWindow"]).tolist() == [0, 0, 39, 29]
    assert np.ravel(header["dataWindow"]).tolist() == [7, 4, 23, 15]
    assert_array_equal(channels["RGBA"], LIGHT)


@pytest.mark.parametrize("is_stored", [False, True])
def test_overscan_is_out_of_sight_until_a_map_reaches_it(server, is_stored):
    windows = {"dataWindow": ((-3, -2), (13, 9)), "displayWindow": ((0, 0), (9, 7))}
    file = exr_file({"RGBA": LIGHT}, **windows)
    assert_array_equal(read_pixels(file), LIGHT[2:10, 3:13])
    map = st_map(8, 10) + np.float32([-3 / 10, 2 / 8])
    how = {"field_id": store(server, map, map_units="st")} if is_stored else {"map": map}
    reply = post(server, "remap", image=file, map_units="st", format="npy", **how)
    assert_allclose(result_of(reply), LIGHT[:8, :10], atol=1e-5)


def test_every_layer_is_kept_and_a_key_picks_one(server):
    normals = {f"normal.{axis}": LIGHT[..., index] + 1 for index, axis in enumerate("XYZ")}
    file = exr_file({"RGBA": LIGHT, "Z": LIGHT[..., 0] * 99, **normals})
    before, after = (read_exr(each)[1] for each in (file, copied(server, file)))
    assert before.keys() == after.keys()
    assert_array_equal(np.dstack([*after.values()]), np.dstack([*before.values()]))
    assert_array_equal(read_pixels(file, image_key="rgba"), LIGHT)
    assert_array_equal(read_pixels(file, image_key="normal"), LIGHT[..., :3] + 1)
    assert_array_equal(read_pixels(file, image_key="Z")[..., 0], LIGHT[..., 0] * 99)
    with pytest.raises(InvalidInputError, match="'rgba', 'Z', 'normal'"):
        read_pixels(file, image_key="beauty")


def test_a_later_part_is_a_layer():
    file = exr_of_parts(left={"RGBA": LIGHT}, right={"RGBA": LIGHT * 2})
    assert_array_equal(read_pixels(file), np.dstack([LIGHT, LIGHT * 2]))
    assert_array_equal(read_pixels(file, image_key="right"), LIGHT * 2)


def test_what_is_not_read_is_named():
    file = exr_file({"RGB": LIGHT[..., :3]})
    with pytest.raises(UnsupportedFormatError, match="deep"):
        read_pixels(file[:5] + b"\x08" + file[6:])
    with pytest.raises(InvalidInputError, match="damaged OpenEXR"):
        read_pixels(file[:-9])


def test_an_exr_is_sized_from_its_header(server):
    file = exr_file({"Y": LIGHT[..., 0]})
    for window in b"dataWindow", b"displayWindow":
        at = file.index(window) + len(window + b"\0box2i\0") + 12
        huge = file[:at] + np.int32([2**20, 2**20]).tobytes() + file[at + 8 :]
        assert post(server, "resize", image=huge, width=8).status_code == 413


def test_a_picture_becomes_premultiplied_light_and_comes_back(server):
    pixels = np.dstack([PHOTO, noise((12, 17)) | 1])
    file, shares = copied(server, png_file(pixels), format="exr", precision="fp32"), pixels / 255
    expected = np.dstack([light_of(shares[..., :3]) * shares[..., 3:], shares[..., 3]])
    assert_allclose(read_exr(file)[1]["RGBA"], expected, atol=1e-6)
    assert_array_equal(png_pixels(copied(server, file, format="png", colorspace="srgb")), pixels)
    refusal = post(server, "resize", image=file, scale=1, format="png")
    assert_problem(refusal, 422, "range_required", "`colorspace=srgb`")
    stretched = png_pixels(copied(server, file, format="png", range="0,2"))
    assert_allclose(stretched[..., :3], light_of(shares[..., :3]) * 127.5, atol=0.51)
    assert_array_equal(stretched[..., 3], pixels[..., 3])


def test_chromaticities_count_on_the_way_to_srgb(server):
    # The published matrix from ACEScg to linear sRGB.
    matrix = [[1.705, -0.6218, -0.0833], [-0.1303, 1.1408, -0.0105], [-0.024, -0.129, 1.153]]
    values = LIGHT[..., :3] * 0.2 + 0.2
    file = exr_file({"RGB": values}, chromaticities=ACES_CG)
    shown = png_pixels(copied(server, file, format="png", colorspace="srgb"))
    assert_allclose(shown, 255 * levels_of(values @ np.transpose(matrix)), atol=0.7)


def test_sixteen_untagged_bits_may_be_data(server):
    depth = noise((12, 17, 1), np.uint16)
    refusal = post(server, "resize", image=png_file(depth), scale=1, format="exr")
    assert_problem(refusal, 422, "unwritable_result", "`linear_light=true`", "`std=1`")
    kept = read_exr(copied(server, png_file(depth), format="exr", std=1))[1]["Y"]
    assert_array_equal(kept, depth[..., 0])
    shown = read_exr(copied(server, png_file(depth), format="exr", linear_light=True))[1]["Y"]
    assert_allclose(shown, light_of(depth[..., 0] / 65535), atol=1e-5)


def test_a_tiff_says_that_its_floats_are_premultiplied(server):
    tiff = copied(server, exr_file({"RGBA": LIGHT}), format="tiff")
    assert_array_equal(read_exr(copied(server, tiff, format="exr"))[1]["RGBA"], LIGHT)


def test_a_mask_becomes_alpha(server):
    file = exr_file({"RGB": LIGHT[..., :3]})
    reply = post(server, "transform", image=file, matrix="1,0,2,0,1,0", mask=True)
    result = read_exr(reply.content)[1]["RGBA"]
    assert_array_equal(result[:, 2:, :3], LIGHT[:, :-2, :3])
    assert_array_equal(result[0, :, 3], np.arange(17) >= 2)


def test_premultiplied_layers_are_laid_as_such(server):
    top, under = (
        np.dstack([each[..., :3] * each[..., 3:], each[..., 3]]) for each in (LIGHT, LIGHT[::-1])
    )
    image, onto = (exr_file({"RGBA": each}) for each in (top, under))
    reply = post(server, "transform", image=image, onto=onto, matrix="1,0,0,0,1,0")
    assert_allclose(read_exr(reply.content)[1]["RGBA"], top + under * (1 - top[..., 3:]), atol=1e-5)


def test_the_sdk_saves_the_file_that_the_server_would(server, tmp_path):
    files = exr_file({"RGBA": LIGHT, "Z": LIGHT[..., 0]}), png_file(PHOTO)
    with Client(server.url) as client:
        for file in files:
            served = client.resize(file, scale=2, format="exr")
            client.resize(file, scale=2).save(tmp_path / "saved.exr")
            assert (tmp_path / "saved.exr").read_bytes() == served.content
            assert_array_equal(served.numpy(), read_pixels(served.content))
        again = client.resize(client.resize(files[0], scale=1), scale=1, format="exr")
        assert read_exr(again.content)[1].keys() == {"RGBA", "Z"}
        client.resize(files[1], scale=1, format="exr").save(tmp_path / "light.png", range=(0, 1))
    assert Image.open(tmp_path / "light.png").info["gamma"] == 1


FLIPPED = np.dstack([st_map(12, 17)[::-1, ::-1], np.zeros((12, 17, 2), np.float32)])
ST_MAPS = {
    "exr": exr_file({"RGBA": FLIPPED}),
    "exr of two channels": exr_file({"R": FLIPPED[..., 0], "G": FLIPPED[..., 1]}),
    "tiff": tiff_file(FLIPPED[..., :3], photometric="rgb"),
    "tiff of two channels": tiff_file(FLIPPED[..., :2], planarconfig="contig"),
    "tiff of 16 bits": tiff_file(np.rint(FLIPPED[..., :3] * 65535).astype("u2"), photometric="rgb"),
    "png": png_file(np.rint(FLIPPED[..., :3] * 65535).astype(np.uint16)),
    "png with blue": png_file(np.rint(FLIPPED[..., :3] * 65535 + (0, 0, 1)).astype(np.uint16)),
}


@pytest.mark.parametrize("name", ST_MAPS)
def test_an_st_map_drives_remap_only_by_its_option(server, name):
    map, expected = ST_MAPS[name], PHOTO[::-1, ::-1]
    for how in {"map": map}, {"field_id": store(server, map, map_units="st")}:
        reply = post(server, "remap", image=PHOTO, map_units="st", **how)
        assert_array_equal(result_of(reply), expected)
    assert_array_equal(result_of(post(server, "remap", image=PHOTO, **how)), expected)
    assert "`map_units=st`" in post(server, "remap", image=PHOTO, map=map).json()["detail"]
    if (reply := post(server, "fields", field=map)).is_success:
        reply = post(server, "remap", image=PHOTO, field_id=reply.json()["id"])
    assert "`map_units=st`" in reply.json()["detail"]


def test_an_st_map_fits_an_image_of_any_size_and_in_a_chain(server):
    map, large = exr_file({"RGBA": FLIPPED}), PHOTO.repeat(3, 0).repeat(3, 1)
    steps = '[{"op": "remap", "map_units": "st"}, {"op": "transform", "flip": "xy"}]'
    reply = post(server, "chain", image=large, map=map, steps=steps, antialias=False)
    assert_array_equal(result_of(reply), PHOTO)
    image, st = torch.from_numpy(large).permute(2, 0, 1)[None], torch.from_numpy(st_map(12, 17))
    assert_array_equal(gk.remap(image, st[None], map_units="st")[0].permute(1, 2, 0), PHOTO)


def test_where_an_st_map_has_no_data_it_is_unknown(server):
    windows = {"dataWindow": ((5, 0), (16, 11)), "displayWindow": ((0, 0), (16, 11))}
    map = exr_file({"RGBA": FLIPPED[:, 5:]}, **windows)
    reply = post(server, "remap", image=PHOTO, map=map, map_units="st", fill=7, padding="border")
    assert_array_equal(result_of(reply), np.hstack([np.full((12, 5, 3), 7), PHOTO[::-1, 11::-1]]))


def test_a_map_in_pixels_is_still_one(server):
    y, x = np.mgrid[:12, :17].astype(np.float32)
    plain = tiff_file(np.dstack([x, y]), planarconfig="contig")
    assert_array_equal(result_of(post(server, "remap", image=PHOTO, map=plain)), PHOTO)
    rgb = exr_file({"RGB": np.dstack([x, y, x])})
    assert_array_equal(
        result_of(post(server, "remap", image=PHOTO, map=rgb, map_units="pixels")), PHOTO
    )


def test_only_remap_takes_an_st_map(server):
    id = store(server, ST_MAPS["exr"], map_units="st")
    assert_problem(post(server, "warp", image=PHOTO, field_id=id), 422, "invalid_option", "remap")
    reply = post(server, "grid-sample", image=PHOTO, grid=FLIPPED[..., :2], map_units="st")
    assert_problem(reply, 422, "invalid_option", "remap")
