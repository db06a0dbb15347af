"""Crops, fitted matrices and normalisation, which turn a frame into a model's input."""

import io
import json
import zipfile

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, JpegImagePlugin

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.forms import assert_problem, load, make_image, npy, picture, post, result_of
from tests.service.grpc_api.messages import channel_to, tensor

FRAME = make_image(36, 50)
PNG = picture(FRAME)
MATRICES = np.stack([cv2.getRotationMatrix2D((9, 7), angle, 0.8) for angle in (0, 17, -70)])
BOXES = [[0, 0, 20, 20], [10.5, 3.25, 50, 30]]
SQUARE = np.array([[0.0, 0], [9, 0], [9, 9], [0, 9]])
SIZE = {"width": 12, "height": 10}
AS_OPENCV = SIZE | {"antialias": False}


def crops_by_opencv(image=FRAME):
    return np.stack([cv2.warpAffine(np.float32(image), each, (12, 10)) for each in MATRICES])


def test_n_matrices_give_a_normalised_batch(client):
    how = {"channels": (2, 1, 0), "mean": (100, 110, 120), "std": 60, "precision": "fp16"}
    batch = client.transform(PNG, MATRICES, out_layout="NCHW", **AS_OPENCV, **how).numpy()
    expected = (crops_by_opencv()[..., ::-1] - how["mean"]) / 60
    assert batch.dtype == np.float16
    assert_allclose(batch, expected.transpose(0, 3, 1, 2), atol=1.1e-3)


def test_a_pictures_colours_are_straight_before_they_are_normalised(client):
    rgba = picture(np.full((4, 4, 4), (200, 100, 50, 51), np.uint8))
    result = client.resize(rgba, width=2, channels=(2, 0), std=50, out_layout="CHW").numpy()
    assert_allclose(result, np.broadcast_to([[[1]], [[4]]], (2, 2, 2)), atol=1e-5)


@pytest.mark.parametrize(
    "given", [json.dumps(MATRICES.tolist()), npy(MATRICES), repr(MATRICES)[6:-1]]
)
def test_matrices_come_as_text_or_npy(server, given):
    batch = result_of(post(server, "transform", image=PNG, matrix=given, std=1, **AS_OPENCV))
    assert_allclose(batch, crops_by_opencv(), atol=0.01)


def test_a_batch_of_pictures_is_a_zip(server):
    reply = post(server, "resize", image=PNG, boxes=json.dumps(BOXES), **SIZE)
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert archive.namelist() == ["0000.png", "0001.png"]
        last = np.asarray(Image.open(archive.open("0001.png")))
    expected = Image.fromarray(FRAME).resize((12, 10), Image.Resampling.BILINEAR, BOXES[1])
    assert cv2.absdiff(last, np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("count", [1, 2])
def test_a_batch_has_its_axis_however_many_were_found(client, count):
    assert client.resize(PNG, boxes=BOXES[:count], **SIZE).numpy().shape == (count, 10, 12, 3)
    pictures = client.resize(PNG, boxes=BOXES[:count], format="png", **SIZE)
    assert [each.pil().size for each in pictures] == [(12, 10)] * count


def test_landmarks_give_crops_and_their_matrices(client):
    points = np.stack([SQUARE * 2 + 5, SQUARE[[1, 2, 3, 0]] + 20])
    result = client.transform(
        FRAME, points=points, to_points=SQUARE, return_matrix=True, **AS_OPENCV
    )
    for each, matrix in zip(points, result.matrix, strict=True):
        assert_allclose(cv2.perspectiveTransform(each[None], matrix)[0], SQUARE, atol=1e-9)
    assert_array_equal(result.numpy()[0], FRAME[5:25:2, 5:29:2])


def test_images_of_any_shape_are_letterboxed_into_one_stack(client):
    images = [FRAME, make_image(40, 20), picture(make_image(16, 16))]
    how = {"fit": "pad", "fill": 114, "out_layout": "NHWC", "mode": "bicubic", "mask": True}
    result = client.resize(images, width=16, height=16, return_matrix=True, **how)
    expected = ImageOps.pad(Image.fromarray(images[1]), (16, 16), color=(114,) * 3)
    assert result.numpy().shape == (3, 16, 16, 3)
    assert cv2.absdiff(result.numpy()[1], np.asarray(expected)).max() <= 2
    assert result.mask[1, 0].tolist() == [False] * 4 + [True] * 8 + [False] * 4
    assert_allclose(result.matrix[1], [[0.4, 0, 3.7], [0, 0.4, -0.3], [0, 0, 1]])


def test_results_of_different_sizes_are_not_stacked(client):
    results = client.resize([FRAME, make_image(8, 8)], scale=(0.5, 0.25), out_layout="NCHW")
    assert [each.numpy().shape for each in results] == [(1, 3, 9, 25), (1, 3, 2, 4)]


def test_a_list_that_is_split_still_gives_one_stack_with_a_matrix_each(client):
    images = [np.full((2, 2), index, np.int16) for index in range(300)]
    matrices = [[[1, 0, index % 2], [0, 1, 0]] for index in range(300)]
    stack = client.transform(images, matrices, out_layout="NCHW").numpy()
    assert stack[:, 0, 0].tolist() == [[0 if index % 2 else index, index] for index in range(300)]


def test_thousands_of_boxes_pass_the_limit_on_text(client):
    boxes = np.tile([1.0, 2, 3, 4], (1500, 1))
    crops = client.resize(FRAME, boxes=boxes, width=2, height=2, mode="nearest").numpy()
    assert_array_equal(crops, np.broadcast_to(FRAME[2:4, 1:3], (1500, 2, 2, 3)))


def test_gradients_reach_n_matrices(client):
    how = {"std": 2, "out_layout": "NCHW", **SIZE}
    grad = np.ones((3, 3, 10, 12), np.float32)
    gradients = client.backward("transform", FRAME, MATRICES, grad=grad, **how)
    alone = client.backward("transform", FRAME, MATRICES[1], grad=grad[:1] / 2, **how)
    assert_allclose(gradients["matrix"][1], 2 * alone["matrix"], rtol=1e-5)


def test_boxes_and_matrices_in_grpcs_own_messages(server):
    request = pb.ResizeRequest(
        image=[tensor(FRAME)],
        boxes={"shape": [2, 4], "values": np.ravel(BOXES)},
        output={"out_layout": pb.LAYOUT_NCHW, "std": [255]},
        return_matrix=True,
        **SIZE,
    )
    with channel_to(server) as channel:
        [result] = GridwarpStub(channel).Resize(request).results
    shapes = {name: list(each.shape) for name, each in result.tensors.items()}
    assert shapes == {"image": [2, 3, 10, 12], "matrix": [2, 3, 3]}


@pytest.mark.lengthy
def test_crops_on_the_triton_backend(gpu):
    form = {"boxes": json.dumps(BOXES), "fit": "pad", "mean": 3, "width": 4, "height": 4}
    crops = result_of(post(gpu, "resize", image=np.full((36, 50), 5, np.uint8), **form))
    assert_allclose(crops[1, :, 0], [2, 2, 2, -3], atol=1e-5)


@pytest.mark.parametrize(("subsampling", "code"), [("444", 0), ("4:2:2", 1), ("", 2)])
def test_a_jpegs_chroma(server, subsampling, code):
    reply = post(server, "resize", image=PNG, scale=1, format="jpeg", subsampling=subsampling)
    assert JpegImagePlugin.get_sampling(Image.open(io.BytesIO(reply.content))) == code


def test_a_volume_takes_4_by_4(server):
    volume, matrix = np.arange(8.0).reshape(2, 2, 2), np.diag([2.0, 2, 2, 2])
    reply = post(server, "transform", image=volume, layout="DHW", matrix=matrix, return_matrix=True)
    assert_array_equal(load(reply.content)["image"], volume)


LINE = "[[0,0],[1,1],[2,2],[3,3]]"


@pytest.mark.parametrize(
    ("route", "form", "code", "cause"),
    [
        ("transform", {"points": LINE, "to_points": SQUARE, "estimate": "affine"}, "", "collinear"),
        ("transform", {"points": SQUARE}, "", "`to_points`"),
        ("transform", {"points": "[[0,0],[1]]", "to_points": SQUARE}, "", "rows of one length"),
        ("transform", {"matrix": MATRICES * [[[1]], [[0]], [[1]]]}, "invalid_input", "`matrix[1]`"),
        ("transform", {"matrix": MATRICES, "image": [PNG] * 2}, "batch_mismatch", "batch of 3"),
        ("transform", {"matrix": npy(MATRICES)[:-9]}, "", "damaged"),
        ("resize", {"boxes": "[[0,0,5,5],[5,5,5,9]]"}, "", "`boxes[1]`, (5, 5, 5, 9), is empty"),
        ("resize", {"boxes": "0,0,1e10,9"}, "", "not in pixels"),
        ("resize", {"std": "1,0,1"}, "", "holds a 0"),
        ("resize", {"mean": "1,2"}, "", "has 3 channels"),
        ("resize", {"channels": "3"}, "", "asks for 3"),
        ("resize", {"fit": "pad", "height": ""}, "", "needs both"),
        ("resize", {"out_layout": "DHWC"}, "invalid_layout", "out_layout"),
        ("resize", {"mean": 1, "format": "png"}, "unwritable_result", "`mean`"),
        ("resize", {"return_matrix": True, "format": "npy"}, "unwritable_result", "a matrix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_gets_a_422_that_names_it(server, route, form, code, cause):
    reply = post(server, route, **{"image": PNG, **SIZE, **form})
    assert_problem(reply, 422, code or "invalid_option", cause)


def test_limits_count_every_result_before_anything_is_decoded(client):
    with pytest.raises(gridwarp.TooLargeError, match="max_pixels"):
        client.resize(PNG[:-40], boxes=BOXES * 200, width=1000, height=1000)


def test_fill_without_pad_is_warned_of(client):
    [warning] = client.resize(FRAME, fill=114, **SIZE).warnings
    assert warning.code == "fill_without_pad"
