"""The ops that take and give flows, and the service's handling of `nodata`."""

import io

import cv2
import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp
import gridwarp_kernels as gk
from tests.service.forms import assert_problem, load, make_flow, make_image, post, result_of, store

GDAL_NODATA = 42113
FLOW = np.rint(make_flow() * 64) / 64
FLOW[3, 4] = np.nan
RIGHT = np.broadcast_to(np.float32([1, 0]), FLOW.shape)
SUFFIXES = {"npy": "npy", "npz": "npz", "safetensors": "safetensors", "flo": "flo", "pfm": "pfm"}
SUFFIXES["kitti"] = "png"


def in_library(op, *arrays, **options):
    return op(*(torch.tensor(each)[None] for each in arrays), **options)[0].numpy()


def test_the_three_ops_are_the_librarys(client):
    assert_array_equal(
        client.flow_compose(FLOW, RIGHT).numpy(), in_library(gk.flow_compose, FLOW, RIGHT)
    )
    assert_array_equal(client.flow_invert(FLOW / 9).numpy(), in_library(gk.flow_invert, FLOW / 9))
    resized = client.flow_resize(FLOW, scale=(2, 0.5))
    assert_array_equal(resized.numpy(), in_library(gk.flow_resize, FLOW, size=(6, 34)))
    assert_array_equal(resized.mask, ~np.isnan(resized.numpy()[..., 0]))


@pytest.mark.lengthy
def test_inverting_on_the_triton_backend(gpu):
    assert_array_equal(
        result_of(post(gpu, "flow-invert", flow=RIGHT[:3, :4]))[:, 1:], -RIGHT[:3, :3]
    )


@pytest.mark.parametrize("format", SUFFIXES)
def test_every_format_reads_back_with_unknown_still_unknown(client, tmp_path, format):
    written = client.flow_resize(FLOW, format=format)
    assert_array_equal(written.numpy(), FLOW)
    client.flow_resize(FLOW).save(path := tmp_path / f"flow.{SUFFIXES[format]}")
    for file in (written.content, path):
        assert_array_equal(client.flow_resize(file).numpy(), FLOW)


def test_opencv_reads_what_is_written(server, tmp_path):
    for name, format in {"a.flo": "flo", "a.pfm": "pfm", "a.png": "kitti"}.items():
        (tmp_path / name).write_bytes(post(server, "flow-resize", flow=FLOW, format=format).content)
    assert_array_equal(cv2.readOpticalFlow(str(tmp_path / "a.flo")), np.nan_to_num(FLOW, nan=1e10))
    pfm, kitti = (cv2.imread(str(tmp_path / name), -1)[..., ::-1] for name in ("a.pfm", "a.png"))
    assert_array_equal(pfm[..., :2], np.nan_to_num(FLOW, nan=np.inf))
    assert_array_equal(np.where(kitti[..., 2:], kitti[..., :2] / 64 - 512, np.nan), FLOW)


@pytest.mark.parametrize("format", ["npy", "pfm", "kitti"])
def test_a_disparity_stays_one(client, format):
    disparity = np.float32([[2, np.nan, 3]] * 3)
    resized = client.flow_resize(disparity, scale=2, format=format)
    assert_array_equal(client.flow_resize(resized).numpy()[0], [4, 4, np.nan, np.nan, 6, 6])


def test_a_tensor_keeps_its_axes_and_order_and_a_flo_has_x_first(client):
    theirs = FLOW[..., ::-1].transpose(2, 0, 1)
    assert_array_equal(client.flow_resize(theirs, vector_order="yx").numpy(), theirs)
    assert_array_equal(client.flow_resize(theirs, vector_order="yx", format="flo").numpy(), FLOW)


def test_a_result_is_stored_for_later_frames(server, client):
    image, twice = make_image(), in_library(gk.flow_compose, RIGHT, RIGHT)
    expected = client.warp(image, twice).numpy()
    id = post(server, "flow-compose", field_id=store(server, RIGHT), then=RIGHT, store=True).json()
    assert_array_equal(result_of(post(server, "warp", image=image, field_id=id["id"])), expected)
    handle = client.flow_compose(RIGHT, RIGHT, store=True)
    assert isinstance(handle, gridwarp.StoredField)
    assert_array_equal(client.warp(image, handle).numpy(), expected)


def test_a_stored_field_remembers_how_it_is_read(server):
    image, marked = make_image(), np.nan_to_num(FLOW, nan=-99)[..., ::-1]
    how = {"vector_order": "yx", "field_nodata": -99}
    expected = result_of(post(server, "warp", image=image, flow=FLOW))
    for form in ({"flow": marked, **how}, {"field_id": store(server, marked, **how)}):
        assert_array_equal(result_of(post(server, "warp", image=image, **form)), expected)
    drawn = post(server, "flow-view", flow=marked, **how)
    assert drawn.content == post(server, "flow-view", flow=FLOW).content


def test_occlusion(client):
    backward = -RIGHT
    backward[:, 5] = 3
    result = client.warp(make_image(), RIGHT, backward, fill=(0, 255, 0), mask=True)
    assert np.flatnonzero(~result.mask[0]).tolist() == [4, 16]
    assert result.numpy()[0, 4].tolist() == [0, 255, 0]
    assert not result.warnings


@pytest.mark.parametrize(
    ("dtype", "tag", "nodata"),
    [("int16", "-9999", -9999), ("float32", "nan", np.nan), ("float32", "-3.40282e+38", None)],
)
def test_a_tiffs_nodata_is_used_and_written_back(server, dtype, tag, nodata):
    nodata = np.finfo(dtype).min if nodata is None else nodata
    ground = np.array([[10, nodata, nodata, nodata], [20, 30, nodata, 50]], dtype)
    tifffile.imwrite(file := io.BytesIO(), ground, extratags=[(GDAL_NODATA, "s", 0, tag)])
    reply = post(server, "resize", image=file.getvalue(), scale=0.5, mode="area")
    with tifffile.TiffFile(io.BytesIO(reply.content)) as result:
        assert_allclose(result.asarray(), [[20, nodata]])
        assert_array_equal(float(result.pages[0].tags[GDAL_NODATA].value), float(nodata))


def test_nodata_ties_and_max_on_every_backend(each_server):
    def row(route, **form):
        image = np.array([[100, 0, 300, 400]], np.uint16)
        return load(post(each_server, route, image=image, **form).content)[0].tolist()

    shift = "1,0,-0.5,0,1,0"
    assert row("transform", matrix=shift, nodata=0) == [100, 300, 350, 400]
    assert row("transform", matrix=shift, mode="nearest", ties="up") == [0, 300, 400, 0]
    together = {"flow": np.float32([[[0, 0], [0, 0], [-2, 0], [0, 0]]]), "vector_axis": "last"}
    for reduce in ("max", "softmax"):
        weight = np.float32([[-3000, 0, -2000, 0]])
        assert row("splat", weight=weight, reduce=reduce, **together) == [300, 0, 0, 400]


@pytest.mark.parametrize(
    ("route", "form", "code", "cause"),
    [
        ("flow-compose", {"then": make_flow(5, 6)}, "size_mismatch", "flow-resize"),
        ("flow-compose", {}, "missing_part", "`then`"),
        ("flow-invert", {"flow": FLOW[..., 0]}, "invalid_field", "`disparity`"),
        ("flow-invert", {"format": "png"}, "invalid_option", "format"),
        ("flow-invert", {"store": True, "format": "flo"}, "invalid_option", "`store`"),
        ("flow-resize", {"flow_scale": 900, "format": "kitti"}, "unwritable_result", "512"),
        ("flow-resize", {"flow": np.stack([FLOW] * 5), "format": "flo"}, "unwritable_result", "5"),
        ("warp", {"image": make_image(), "nodata": -1}, "invalid_option", "cannot hold"),
        ("warp", {"image": make_image(), "backward_flow": FLOW[:9]}, "size_mismatch", "backward"),
        ("splat", {"image": make_image(), "reduce": "max"}, "missing_part", "`weight`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_gets_a_422_that_names_it(server, route, form, code, cause):
    assert_problem(post(server, route, **{"flow": FLOW, **form}), 422, code, cause)
