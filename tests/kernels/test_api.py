"""The public functions: their dtype rule, their refusals and their examples."""

import doctest
import inspect

import pytest
import torch

import gridwarp_kernels as gk
from tests.kernels.cases import Draw, assert_agrees, name, oracle

IMAGE, FLOW = torch.ones(2, 3, 4, 5), torch.zeros(2, 4, 5, 2)


@pytest.mark.parametrize(
    "function",
    ["warp", "transform", "resize", "splat", "reproject", "chain", "flow_invert", "patch_torch"],
)
def test_the_examples_in_each_module_run(function):
    failed, attempted = doctest.testmod(inspect.getmodule(getattr(gk, function)))
    assert attempted
    assert not failed


@pytest.mark.parametrize("autocast", [torch.float16, torch.bfloat16], ids=name)
def test_autocast_sets_the_result_dtype_of_narrow_floats_only(target, autocast):
    with torch.autocast(target.device, autocast):
        for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.uint8):
            expected = dtype if dtype in (torch.float64, torch.uint8) else autocast
            assert target(gk.warp, IMAGE.to(dtype), FLOW).dtype == expected
            assert target(gk.resize, IMAGE.to(dtype), (2, 2)).dtype == expected
        assert target(gk.warp, IMAGE, FLOW, out_dtype=torch.float32).dtype == torch.float32


def test_autocast_leaves_coordinates_alone(target):
    draw = Draw("autocast")
    image = draw.pixels((1, 3, 3, 1920), torch.float32)
    grid = draw.vectors(1, (3, 50), 1, holes=False).float()
    matrix = [[1.01, 0, -7.3], [0, 1, 0]]
    for op, field in [(gk.grid_sample, grid), (gk.transform, matrix)]:
        with torch.autocast(target.device, torch.bfloat16):
            result = target(op, image, field)
        assert result.dtype == torch.bfloat16
        assert_agrees(result, oracle(op, image, field), "bilinear", longest_side=1920)


def test_the_result_is_interleaved_if_the_image_is():
    interleaved = IMAGE.contiguous(memory_format=torch.channels_last)
    for op, argument in [(gk.warp, FLOW), (gk.resize, (3, 3))]:
        assert op(IMAGE, argument, backend="reference").is_contiguous()
        assert op(interleaved, argument, backend="reference").stride(1) == 1


def test_one_image_serves_many_fields():
    assert gk.warp(IMAGE[:1], FLOW, backend="reference").equal(IMAGE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.warp(IMAGE[0], FLOW), "image must be N×C×"),
        (lambda: gk.warp(IMAGE, FLOW.movedim(-1, 1)), r"flow.movedim\(1, -1\)"),
        (lambda: gk.warp(IMAGE, FLOW[:, :2]), "flow is 2×5 but image is 4×5"),
        (lambda: gk.warp(IMAGE, FLOW[..., :1]), "disparity="),
        (lambda: gk.warp(IMAGE, FLOW.repeat(2, 1, 1, 1)), "N=2 but flow has N=4"),
        (lambda: gk.warp(IMAGE, FLOW.to("meta")), "flow is on meta"),
        (lambda: gk.warp(IMAGE, FLOW, mode="cubic"), "mode must be one of"),
        (lambda: gk.warp(IMAGE, FLOW, padding=["wrap"] * 3), "one per axis"),
        (lambda: gk.warp(IMAGE, FLOW, fill=[1, 2]), "one per channel"),
        (lambda: gk.warp(IMAGE, FLOW, flow_scale=torch.nan), "flow_scale must be finite"),
        (lambda: gk.warp(IMAGE, FLOW, backend="cuda"), "backend must be one of"),
        (lambda: gk.warp(IMAGE.cfloat(), FLOW), "image is torch.complex64"),
        (lambda: gk.warp(IMAGE[:, :0], FLOW), "at least one channel"),
        (lambda: gk.remap(IMAGE[..., :0], FLOW), "sides must be from 1"),
        (lambda: gk.transform(IMAGE, [1, 0, 0, 1]), "matrix must be 2×3 or 3×3"),
        (lambda: gk.transform(IMAGE, [1, 2, 0, 2, 4, 0]), "singular"),
        (lambda: gk.transform(IMAGE, [1, 0, torch.inf, 0, 1, 0]), "finite"),
        (lambda: gk.resize(IMAGE), "either size or scale"),
        (lambda: gk.resize(IMAGE, (0, 3)), "sides must be from 1"),
        (lambda: gk.resize(IMAGE, scale=-1), "scale must be above 0"),
        (lambda: gk.resize(IMAGE, (2, 2), mode="area", align_corners=True), "align_corners needs"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
