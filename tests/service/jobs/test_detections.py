"""What detectors and augmenters send, and pasting their crops back."""

import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp
from tests.service.forms import assert_problem, make_image, picture, post, result_of

FRAME = make_image(30, 40)
BOXES = [[2, 3, 12, 13], [35, 20, 45, 30]]
TEMPLATE = [[2, 2], [6, 2], [4, 6]]


def test_a_box_past_the_edge_gives_fill_and_a_false_mask(client):
    crops = client.resize(FRAME, boxes=BOXES, width=10, fill=7, mask=True)
    assert_array_equal(
        crops.numpy()[1], np.pad(FRAME[20:, 35:], [(0, 0), (0, 5), (0, 0)], constant_values=7)
    )
    assert (crops.mask.sum(axis=(1, 2)).tolist(), crops.warnings) == ([100, 50], [])


@pytest.mark.parametrize("nothing", [[], np.empty((0, 3, 2))], ids=["list", "array"])
def test_nothing_detected_gives_an_empty_batch_and_pastes_nothing(client, nothing):
    how = {"width": 8, "height": 6, "out_layout": "NCHW", "mask": True, "return_matrix": True}
    for crops in (
        client.resize(picture(FRAME), boxes=nothing, std=2, **how),
        client.transform(FRAME, points=nothing, to_points=TEMPLATE, **how),
        client.chain(
            FRAME,
            gridwarp.Steps().transform(flip="x").resize(boxes=nothing, width=8, height=6),
            **{k: how[k] for k in [*how][2:]},
        ),
    ):
        shapes = [each.shape for each in (crops.numpy(), crops.mask, crops.matrix)]
        assert shapes == [(0, 3, 6, 8), (0, 6, 8), (0, 3, 3)]
    assert client.resize(FRAME, boxes=nothing, width=8, format="png") == []
    for faces in (crops, []):
        assert_array_equal(client.transform(faces, crops.matrix, inverse=True, onto=FRAME), FRAME)


def test_by_curl_nothing_is_an_empty_zip_or_array(server):
    form = {"boxes": "[]", "width": 8, "height": 8}
    reply = post(server, "resize", image=picture(FRAME), **form)
    assert zipfile.ZipFile(io.BytesIO(reply.content)).namelist() == []
    assert result_of(post(server, "resize", image=FRAME, **form)).shape == (0, 8, 8, 3)


def test_rotate_flip_and_expand(client):
    turned = client.transform(FRAME, rotate=90, flip="x", expand=True)
    assert_array_equal(turned, np.rot90(FRAME[:, ::-1]))
    assert_array_equal(client.transform(FRAME, rotate=[180]), [FRAME[::-1, ::-1]])
    each = client.map("transform", [FRAME] * 2, rotate=iter([0, 180]))
    assert_array_equal([*each], client.transform(FRAME, rotate=np.array([0, 180])))
    size = Image.fromarray(FRAME).rotate(33, expand=True).size
    assert client.transform(FRAME, rotate=33, expand=True).pil().size == size


def test_without_upscale_a_smaller_image_keeps_its_size(client):
    small, large = client.resize([FRAME, make_image(60, 200)], width=100, upscale=False)
    assert_array_equal(small, FRAME)
    assert large.numpy().shape == (30, 100, 3)
    boxed = client.resize(FRAME, width=50, height=50, fit="pad", upscale=False)
    assert_array_equal(boxed, np.pad(FRAME, [(10, 10), (5, 5), (0, 0)]))


def test_n_rotations_give_n_views(client):
    turns = [np.eye(3), np.diag([-1, 1, -1])]
    views = client.reproject(FRAME, "equirect", rotation=turns).numpy()
    assert_allclose(views, [FRAME, np.roll(FRAME, 20, axis=1)], atol=0)


def test_points_in_one_row_are_refused_with_what_to_type(server):
    form = {"points": "0,0,9,0,9,9,0,9", "to_points": "0,0; 5,0; 5,5; 0,5"}
    reply = post(server, "transform", image=FRAME, **form)
    assert_problem(reply, 422, "invalid_option", "Type [[0,0], [9,0], [9,9], …]")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_crops_go_back_by_their_matrices_or_their_steps(client, layout):
    expected, steps = FRAME.copy(), gridwarp.Steps().resize(boxes=BOXES, width=10)
    expected[3:13, 2:12], expected[20:, 35:] = 255 - FRAME[3:13, 2:12], 255 - FRAME[20:, 35:]
    crops = client.chain(FRAME, steps, return_matrix=True, out_layout=layout)
    edited = 255 - crops.numpy()
    assert_array_equal(client.transform(edited, crops.matrix, inverse=True, onto=FRAME), expected)
    pasted = client.chain(edited, steps, reverse=True, onto=picture(FRAME), layout=layout)
    assert_array_equal(pasted.pil(), expected)


def test_images_of_any_sizes_and_kinds_are_laid_in_order(client):
    sticker, grey = make_image(8, 9, 4), make_image(5, 6)[..., 0]
    expected = Image.fromarray(FRAME).convert("RGBA")
    expected.paste(Image.fromarray(grey), (5, 5))
    expected.alpha_composite(Image.fromarray(sticker), (3, 2))
    shifts = [[[1, 0, 5], [0, 1, 5]], [[1, 0, 3], [0, 1, 2]]]
    found = client.transform([picture(grey), picture(sticker)], shifts, onto=picture(FRAME))
    assert_allclose(np.int16(found), expected.convert("RGB"), atol=1)


def test_alpha_goes_over_alpha_and_the_canvas_keeps_its_format(server):
    sticker, canvas = make_image(8, 9, 4), make_image(30, 40, 4)
    Image.fromarray(canvas).save(file := io.BytesIO(), "tiff", dpi=(200, 200))
    form = {"image": picture(sticker), "onto": file.getvalue(), "matrix": "1,0,3,0,1,2"}
    found = Image.open(io.BytesIO(post(server, "transform", **form).content))
    expected = Image.fromarray(canvas)
    expected.alpha_composite(Image.fromarray(sticker), (3, 2))
    assert (found.format, found.info["dpi"]) == ("TIFF", (200, 200))
    assert_allclose(np.int16(found), expected, atol=1)


def test_each_image_may_have_its_own_canvas(client):
    canvases = [np.zeros((4, 6), np.uint8), np.zeros((8, 8), np.uint8)]
    found = client.transform([np.full((2, 2), 9, np.uint8)] * 2, rotate=0, onto=canvases, mask=True)
    assert [np.argwhere(each.mask)[0].tolist() for each in found] == [[1, 2], [3, 3]]
    assert [each.numpy().sum() for each in found] == [36, 36]


@pytest.mark.parametrize(
    ("route", "form", "code", "words"),
    [
        ("transform", {"onto": np.float32(FRAME)}, "size_mismatch", "different scales"),
        ("transform", {"onto": FRAME[..., 0]}, "size_mismatch", "same colours"),
        ("transform", {"onto": FRAME, "width": 9}, "size_mismatch", "`onto` is 40×30"),
        ("transform", {"matrix": "1,0,0,0,1,0"}, "invalid_option", "or else `rotate`"),
        ("transform", {"inverse": True}, "invalid_option", "Negate `rotate`"),
        (
            "transform/backward",
            {"onto": FRAME, "grad": FRAME},
            "unknown_field",
            "no gradients with",
        ),
    ],
)
def test_what_cannot_be_laid_is_refused(server, route, form, code, words):
    assert_problem(post(server, route, image=FRAME, rotate=5, **form), 422, code, words)
