"""Each route gives what the kernel library gives, in the form that was asked for."""

import io
import re
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import gridwarp_kernels as kernels
from tests.service.forms import make_flow, make_image, picture, post, result_of, rubberwhale_error

IMAGE, FLOW = make_image(), make_flow()


def library(op, image, *fields, **options):
    planar = torch.from_numpy(image).permute(2, 0, 1)[None]
    result = getattr(kernels, op)(planar, *map(torch.from_numpy, fields), **options)
    return result[0].permute(1, 2, 0)


def test_rubberwhale_gives_the_known_error(server):
    error, backend = rubberwhale_error(server)
    assert (round(error, 3), backend) == (1.402, "cpu")


@pytest.mark.parametrize(
    ("form", "keywords"),
    [
        ({}, {}),
        ({"mode": "bicubic", "flow_scale": -0.5}, {"mode": "bicubic", "flow_scale": -0.5}),
        ({"padding": "wrap,border"}, {"padding": ("wrap", "border")}),
        (
            {"padding": "constant", "fill": "9,80,200"},
            {"padding": "constant", "fill": (9, 80, 200)},
        ),
    ],
)
def test_warp(server, form, keywords):
    result = result_of(post(server, "warp", image=IMAGE, flow=FLOW, **form))
    np.testing.assert_array_equal(result, library("warp", IMAGE, FLOW[None], **keywords))


def test_left_disparity_looks_left(server):
    disparity = np.full(IMAGE.shape[:2], 2, np.float32)
    result = result_of(post(server, "warp", image=IMAGE, flow=disparity, disparity="left"))
    np.testing.assert_array_equal(result[:, 2:], IMAGE[:, :-2])


def test_remap_takes_the_size_of_its_map(server):
    transpose = np.stack(np.indices((17, 12), np.float32), axis=-1)
    result = result_of(post(server, "remap", image=IMAGE, map=transpose))
    np.testing.assert_array_equal(result, IMAGE.swapaxes(0, 1))


def test_grid_sample(server):
    grid = make_flow(5, 7) / 3
    result = result_of(post(server, "grid-sample", image=IMAGE, grid=grid, align_corners=True))
    expected = library("grid_sample", IMAGE, grid[None], align_corners=True)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    "form",
    [
        {"matrix": "1,0,-3,0,1,-2"},
        {"matrix": "1,0,3,0,1,2", "inverse": True},
        {"matrix": "2,0,-6,0,2,-4,0,0,2"},
    ],
)
def test_transform_can_crop(server, form):
    result = result_of(post(server, "transform", image=IMAGE, width=6, height=5, **form))
    np.testing.assert_array_equal(result, IMAGE[2:7, 3:9])


@pytest.mark.parametrize(
    ("form", "size"),
    [
        ({"width": 5, "height": 30}, (30, 5)),
        ({"width": 8}, (6, 8)),
        ({"height": 6}, (6, 9)),
        ({"scale": 1.5}, (18, 26)),
        ({"scale": 0.001}, (1, 1)),
    ],
)
def test_resize(server, form, size):
    result = result_of(post(server, "resize", image=IMAGE, **form))
    np.testing.assert_array_equal(result, library("resize", IMAGE, size=size))


@pytest.mark.parametrize(
    ("precision", "computed", "carried"),
    [
        ("fp16", torch.float16, torch.float16),
        ("bf16", torch.bfloat16, torch.float32),
        ("fp64", torch.float64, torch.float64),
    ],
)
def test_precision(server, precision, computed, carried):
    result = result_of(post(server, "warp", image=IMAGE, flow=FLOW, precision=precision))
    expected = library("warp", IMAGE, FLOW[None], out_dtype=computed).to(carried)
    np.testing.assert_array_equal(result, expected.numpy(), strict=True)


def test_a_picture_comes_back_in_its_format_with_the_mask_as_alpha(server):
    reply = post(server, "transform", image=picture(IMAGE), matrix="1,0,4,0,1,0", mask=True)
    assert reply.headers["content-type"] == "image/png"
    result = np.asarray(Image.open(io.BytesIO(reply.content)))
    np.testing.assert_array_equal(result[:, 4:, :3], IMAGE[:, :-4])
    assert (result[:, 4:, 3] == 255).all()
    assert (result[:, :4, 3] == 0).all()


def test_planar_and_foreign_arrays_keep_their_layout(server):
    planar = np.asfortranarray(IMAGE.transpose(2, 0, 1))
    flow = FLOW.transpose(2, 0, 1).astype(">f4")
    result = result_of(post(server, "warp", image=planar, flow=flow))
    np.testing.assert_array_equal(result.transpose(1, 2, 0), library("warp", IMAGE, FLOW[None]))


@pytest.mark.parametrize(("images", "flows"), [(2, 2), (2, 1), (1, 2)])
def test_a_leading_axis_is_a_batch(server, images, flows):
    image, flow = np.stack([IMAGE, 255 - IMAGE][:images]), np.stack([FLOW, -FLOW][:flows])
    result = result_of(post(server, "warp", image=image, flow=flow))
    expected = [library("warp", image[n % images], flow[n % flows][None]) for n in range(2)]
    np.testing.assert_array_equal(result, np.stack(expected))


@pytest.mark.parametrize("maps", [[FLOW + 3], [FLOW + 3, make_flow(5, 9) + 3]])
def test_repeated_images_come_back_as_a_zip_in_order(server, maps):
    images = [picture(make_image(20, 9)), make_image(7, 30)]
    reply = post(server, "remap", image=images, map=maps)
    assert reply.headers["content-type"] == "application/zip"
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert archive.namelist() == ["0000.png", "0001.npy"]
        for n, name in enumerate(archive.namelist()):
            alone = post(server, "remap", image=images[n], map=maps[n % len(maps)])
            assert archive.read(name) == alone.content


def test_flow_view_draws_rest_white_and_motion_in_colour(server):
    flow = np.array([[[0, 0], [4, 0], [0, 4]]], np.float32)
    reply = post(server, "flow-view", flow=flow, max_flow=4).raise_for_status()
    assert reply.headers["content-type"] == "image/png"
    rest, right, down = np.asarray(Image.open(io.BytesIO(reply.content)))[0, :, :3].tolist()
    assert (rest, right) == ([255, 255, 255], [255, 0, 0])
    assert down not in (rest, right)


def test_replies_say_how_they_were_made(server):
    headers = post(server, "warp", image=IMAGE, flow=FLOW).headers
    stages = re.findall(r"(\w+);dur=\d+\.\d+", headers["server-timing"])
    assert stages == ["decode", "queue", "compute", "encode"]
    assert headers["x-batch-size"] == "1"
    assert headers["x-backend"] == server.worker()["backend"]
    assert re.fullmatch(r"[0-9a-f]{32}", headers["x-request-id"])


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("scale", [5e-324, 1e-120, -3, 1e307])
def test_any_multiple_of_a_perspective_matrix_is_the_same(server, scale, inverse):
    matrix = ",".join(map(str, (scale * np.eye(3)).ravel()))
    reply = post(server, "transform", image=make_image(), matrix=matrix, inverse=inverse)
    np.testing.assert_array_equal(result_of(reply), make_image())
