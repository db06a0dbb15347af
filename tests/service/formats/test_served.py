"""Real and generated files, through a running server."""

import io
import re
from pathlib import Path

import numpy as np
import png
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from tests.service.formats.files import (
    exif_block,
    flo_file,
    hdf5_file,
    kitti_file,
    noise,
    pil_file,
    png_file,
    png_pixels,
    tiff_file,
)
from tests.service.forms import assert_problem, load, post

DATA = Path(__file__).parents[4] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")

TURNED = pil_file(noise((6, 10, 3)), "PNG", exif=exif_block(6))


def still(height, width):
    return np.zeros((height, width, 2), np.float32)


def warp(server, **fields):
    return post(server, "warp", **fields).raise_for_status().content


def visible_samples(content):
    """H×W×C over the whole range of its dtype, by pypng, with hidden colour cleared."""
    info, pixels = png.Reader(bytes=content).read()[3], png_pixels(content)
    if info["planes"] == 1 and not info["greyscale"]:
        pixels = np.uint8(info["palette"])[pixels[..., 0]]
    else:
        white = np.iinfo(pixels.dtype).max
        opaque = (pixels != info.get("transparent", -1)).any(axis=2)
        pixels = pixels * (white // (2 ** info["bitdepth"] - 1))
        if "transparent" in info:
            pixels = np.dstack([pixels, opaque * pixels.dtype.type(white)])
    return pixels * (pixels[..., -1:] > 0) if pixels.shape[2] in (2, 4) else pixels


@needs_data
@pytest.mark.parametrize(
    ("folder", "first", "second", "flow", "figure"),
    [
        ("middlebury_rubberwhale", "frame10", "frame11", "flow10.flo", 1.402),
        ("middlebury_rubberwhale", "frame10", "frame11", "flow10_derived.pfm", 1.402),
        ("sintel_alley_1", "frame_0002", "frame_0003", "frame_0002.flo", 1.910),
        ("kitti", "frame1", "frame2", "flow_gt.png", 16.396),
        ("middlebury_teddy_stereo", "im0", "im1", "disp0GT.pfm", 4.333),
    ],
)
def test_real_pair_gives_its_figure(server, folder, first, second, flow, figure):
    def pixels(name, mode):
        return np.asarray(Image.open(DATA / folder / f"{name}.png").convert(mode))

    files = {"image": f"{second}.png", "flow": flow}
    fields = {part: (DATA / folder / name).read_bytes() for part, name in files.items()}
    disparity = "left" if "stereo" in folder else ""
    result = load(
        warp(server, **fields, disparity=disparity, precision="fp32", format="npz", mask=1)
    )
    counted = result["mask"]
    if "sintel" in folder:
        counted &= pixels("occlusions_0002", "L") == 0
    if "stereo" in folder:
        counted &= pixels("mask0nocc", "L") == 255
    error = np.abs(result["image"].astype(np.float64) - pixels(first, "RGB"))[counted].mean()
    assert round(error, 3) == figure


@needs_data
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.lengthy
def test_pngsuite_survives_a_zero_flow(server, mode):
    paths = sorted((DATA / "pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        expected = visible_samples(path.read_bytes())
        result = warp(server, image=path.read_bytes(), flow=still(*expected.shape[:2]), mode=mode)
        assert_array_equal(visible_samples(result), expected, err_msg=path.name, strict=True)


@needs_data
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photo_comes_out_upright(server, orientation):
    path = DATA / f"exif_orientation/Landscape_{orientation}.jpg"
    reply = post(server, "resize", image=path.read_bytes(), scale=1, mode="nearest", format="npy")
    upright = load(reply.raise_for_status().content)
    assert upright.shape == (1200, 1800, 3)
    assert np.array_equal(upright, ImageOps.exif_transpose(Image.open(path)))
    assert reply.headers.get("x-exif-orientation", "1") == str(orientation)


@pytest.mark.parametrize(
    ("applied", "fits", "cure"),
    [(True, (10, 6), "only as stored.*`exif_orientation=false`"), (False, (6, 10), "once upright")],
)
def test_flow_that_fits_the_other_orientation_is_told_so(server, applied, fits, cure):
    reply = post(server, "warp", image=TURNED, flow=still(*fits), exif_orientation=applied)
    assert png_pixels(reply.content).shape[:2] == fits
    assert reply.headers.get("x-exif-orientation") == ("6" if applied else None)
    reply = post(server, "warp", image=TURNED, flow=still(*fits[::-1]), exif_orientation=applied)
    assert_problem(reply, 422, "size_mismatch")
    assert re.search(cure, reply.json()["detail"])


@pytest.mark.parametrize(("premultiply", "edge"), [(True, [200, 0, 0]), (False, [100, 100, 0])])
def test_hidden_colour_leaves_no_halo(server, premultiply, edge):
    image = png_file(np.uint8([[[200, 0, 0, 254], [0, 200, 0, 0]]]))
    flow = np.float32([[[0.5, 0], [0, 0]]])
    result = png_pixels(warp(server, image=image, flow=flow, premultiply=premultiply))
    assert result.tolist() == [[[*edge, 127], [0, 200, 0, 0]]]


def test_tensor_channels_are_plain_data(server):
    image = np.uint8([[[200, 0, 0, 254], [0, 200, 0, 0]]])
    flow = np.float32([[[0.5, 0], [0, 0]]])
    result = load(warp(server, image=image, flow=flow, layout="HWC"))
    assert result[0, 0].tolist() == [100, 100, 0, 127]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_faintest_alpha_survives_a_zero_flow(server, mode, dtype):
    pixels = noise((9, 11, 4), dtype)
    pixels[::2, :, 3] = 1
    result = warp(server, image=png_file(pixels), flow=still(9, 11), mode=mode)
    assert_array_equal(png_pixels(result), pixels, strict=True)


@pytest.mark.parametrize("write", [kitti_file, flo_file, lambda flow: hdf5_file(flow=flow)])
def test_unknown_vector_gives_fill_and_a_false_mask(server, write):
    pixels, flow = noise((5, 7, 4)), still(5, 7)
    flow[2, 3] = np.nan
    fields = {"fill": "10,20,30,40", "format": "npz", "mask": True}
    result = load(warp(server, image=png_file(pixels), flow=write(flow), **fields))
    pixels[2, 3] = 10, 20, 30, 40
    assert_array_equal(result["image"], pixels, strict=True)
    assert_array_equal(result["mask"], np.isfinite(flow[..., 0]))


def test_label_map_keeps_its_indices_and_palette(server):
    palette = [(1, 2, 3, 0), (9, 9, 9, 255), (9, 9, 9, 255)]  # Equal colours, different labels.
    image = png_file(np.uint8([[[0], [1], [2]]]), greyscale=False, palette=palette, bitdepth=2)
    fields = {"image": image, "flow": still(1, 3) + np.float32([1, 0]), "mode": "nearest"}
    result = warp(server, **fields, padding="constant", fill=255)
    assert png_pixels(result).ravel().tolist() == [1, 2, 255]
    assert png.Reader(bytes=result).read()[3]["palette"][:3] == palette
    assert load(warp(server, **fields, format="npy")).tolist() == [[1, 2, 0]]
    as_tiff = Image.open(io.BytesIO(warp(server, **fields, format="tiff")))
    assert (np.asarray(as_tiff).tolist(), as_tiff.getpalette()[:4]) == ([[1, 2, 0]], [1, 2, 3, 9])
    assert png_pixels(warp(server, **fields, mask=True)).shape == (1, 3, 4)


def test_splat_mixes_a_palettes_colours_and_not_its_indices(server):
    palette = [(0, 0, 0), (255, 255, 255), (100, 50, 0)]
    image = png_file(np.uint8([[[0], [2]]]), greyscale=False, palette=palette)
    reply = post(server, "splat", image=image, flow=np.float32([[[1, 0], [0, 0]]]), mode="nearest")
    assert png_pixels(reply.content)[0, 1].tolist() == [50, 25, 0]


def test_tiff_pages_are_warped_as_a_volume(server):
    volume = noise((5, 6, 7), np.uint16)
    flow = np.zeros((5, 6, 7, 3), np.float32) + np.float32([0, 0, 1])
    result = warp(server, image=tiff_file(volume), flow=flow, padding="wrap")
    assert_array_equal(tifffile.imread(io.BytesIO(result)), np.roll(volume, -1, 0), strict=True)


@pytest.mark.parametrize(
    ("source", "written"),
    [("WEBP", "webp"), ("TIFF", "tiff"), ("GIF", "png"), ("BMP", "png"), ("AVIF", "png")],
)
def test_result_has_the_images_format_where_that_is_written(server, source, written):
    image = pil_file(noise((5, 7, 3)), source)
    reply = post(server, "warp", image=image, flow=still(5, 7))
    assert reply.headers["content-type"] == f"image/{written}"
    expected = Image.open(io.BytesIO(image)).convert("RGB")
    assert_array_equal(Image.open(io.BytesIO(reply.content)), expected)


def test_options_as_a_browser_sends_them(server):
    typed = {"Mode": " Linear ", "padding_mode": "CIRCULAR", "fill": "", "mask": "No"}
    image = noise((5, 7))
    reply = post(server, "transform", image=image, matrix="[[1, 0, 2], [0, 1, 0]]", **typed)
    assert_array_equal(load(reply.raise_for_status().content), np.roll(image, 2, 1))
    reply = post(server, "warp", image=image, flow=still(5, 7), pading="wrap")
    assert_problem(reply, 422, "unknown_field", "Did you mean `padding`?")


def test_stored_field_is_read_as_an_uploaded_one(server):
    image = noise((2, 2))
    for flow in (still(2, 2), kitti_file(still(2, 2))):
        stored = post(server, "fields", field=flow).raise_for_status().json()
        assert_array_equal(load(warp(server, image=image, field_id=stored["id"])), image)


def test_flow_view(server):
    flow = np.float32([[[2, 0], [1, 0], [np.nan, 0]]])
    reply = post(server, "flow-view", flow=kitti_file(flow))
    assert reply.headers["content-type"] == "image/png"
    assert png_pixels(reply.content).tolist() == [[[255, 0, 0], [255, 128, 128], [0, 0, 0]]]
