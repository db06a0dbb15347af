"""warp, remap, grid_sample and transform on every backend, against the float64 reference."""

import pytest
import torch

import gridwarp_kernels as gk
from tests.kernels.cases import (
    FLOATS,
    INTEGERS,
    MODES,
    OPS,
    PADDINGS,
    Draw,
    assert_agrees,
    assert_same_bits,
    name,
    oracle,
)


def check(target, source, image, field, mode, **options):
    op = OPS[source]
    result, mask = target(op, image, field, mode=mode, mask=True, **options)
    options.pop("out_dtype", None)
    exact, exact_mask = oracle(op, image, field, mode=mode, mask=True, **options)
    side = max(image.shape[2:]) if source in ("grid", "matrix") else 0
    assert_agrees(result, exact, mode, longest_side=side)
    assert mask.equal(exact_mask)
    return result


@pytest.mark.parametrize("source", OPS)
@pytest.mark.parametrize("mode", MODES)
def test_every_source_filter_and_padding(target, mode, source):
    for padding in PADDINGS:
        draw = Draw((mode, source, padding))
        image = draw.image(torch.float32)
        field, options = draw.field(source, image)
        check(target, source, image, field, mode, padding=padding, fill=0.25, **options)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=name)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.lengthy
def test_every_dtype(target, mode, dtype):
    draw = Draw((mode, dtype))
    for source in ("flow", draw.choice(list(OPS))):
        image = draw.image(dtype)
        field, options = draw.field(source, image)
        result = check(target, source, image, field, mode, **draw.edges(image), **options)
        assert result.dtype == dtype


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)
def test_dense_pictures_with_smooth_flow(target, dtype, channels):
    """The shape that fast paths are made for: long rows that leave the image only at its edge."""
    draw = Draw((dtype, channels))
    planar = draw.pixels((1, channels, 37, 301), dtype)
    flow = (draw.vectors(1, (37, 301), 0.4, holes=False) + torch.tensor([2.3, -1.6])).float()
    flow[0, 20, 150] = torch.nan
    for image in (planar, planar.contiguous(memory_format=torch.channels_last)):
        for mode in ("bilinear", "bicubic"):
            check(target, "flow", image, flow, mode, **draw.edges(image))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int16], ids=name)
def test_field_dtype_is_free(target, dtype):
    draw = Draw(dtype)
    image = draw.image(torch.float32, (17, 31), channels=3)
    flow = draw.vectors(1, (17, 31), 9, holes=dtype.is_floating_point).to(dtype)
    assert check(target, "flow", image, flow, "bilinear").dtype == torch.float32


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [(torch.uint8, torch.float32), (torch.uint8, torch.float16), (torch.float32, torch.uint8)],
    ids=name,
)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_out_dtype_keeps_the_scale(target, mode, dtype, out_dtype):
    image = torch.tensor([0, 255, 100, 7]).to(dtype).view(1, 1, 1, 4)
    flow = torch.tensor([[1.0, 0], [0.25, 0], [-2, 0], [9, 0]]).view(1, 1, 4, 2)
    result = target(
        gk.warp, image, flow, mode=mode, padding="constant", fill=-3, out_dtype=out_dtype
    )
    second = 255 if mode == "nearest" else 216.25
    expected = [255, second, 0, -3] if out_dtype.is_floating_point else [255, round(second), 0, 0]
    assert result.dtype == out_dtype
    assert result.flatten().tolist() == expected


@pytest.mark.parametrize("mode", MODES)
def test_accuracy_does_not_fall_on_a_wide_strip(target, mode):
    draw = Draw(mode)
    image = draw.pixels((1, 1, 2, 40_000), torch.float32)
    flow = draw.vectors(1, (2, 40_000), 1, holes=False) * torch.tensor([300, 1])
    check(target, "flow", image, flow.float(), mode, padding="border")


def test_flow_scale_adds_no_error(target):
    draw = Draw("scale")
    image = draw.image(torch.float32, (9, 700), channels=3)
    flow = draw.vectors(1, (9, 700), 1) * torch.tensor([900, 9])
    check(target, "flow", image, flow.float(), "bilinear", flow_scale=0.3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.uint8], ids=name)
@pytest.mark.parametrize("mode", MODES)
def test_whole_pixel_flow_copies_bits(target, mode, dtype):
    image = Draw(mode).pixels((1, 3, 9, 40), dtype)
    if dtype.is_floating_point:
        image[0, :, 4, 10:20:3] = torch.tensor([torch.inf, -0.0, -torch.inf, 6e-8]).to(dtype)
        image[0, 0, 2, 30] = torch.nan
    flow = torch.tensor([2.0, -1.0]).expand(1, 9, 40, 2)
    result = target(gk.warp, image, flow, mode=mode, padding="wrap")
    expected = image.roll((1, -2), (2, 3))
    holes = expected.isnan()
    assert result.isnan().equal(holes)
    assert_same_bits(result[~holes], expected[~holes])


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=name)
def test_nearest_keeps_labels_exact(target, dtype):
    labels = torch.iinfo(dtype).max - torch.arange(35, dtype=dtype).view(1, 1, 5, 7)
    flow = torch.tensor([0.6, -0.4]).expand(1, 5, 7, 2)
    result = target(gk.warp, labels, flow, mode="nearest", padding="constant", fill=-1)
    assert result[..., :-1].equal(labels[..., 1:])
    assert (result[..., -1] == -1).all()


def test_nearest_rounds_the_position_half_to_even(target):
    image = torch.arange(6.0).view(1, 1, 1, 6)
    flow = torch.tensor([0.5, 0.5, -0.5, -0.49999997, -0.5, -0.5]).view(1, 1, 6, 1)
    result = target(gk.warp, image, flow, mode="nearest", disparity="right")
    assert result.flatten().tolist() == [0, 2, 2, 3, 4, 4]


def test_bool_images_stay_bool(target):
    image = torch.tensor([False, True, True, False]).view(1, 1, 1, 4)
    flow = torch.tensor([0.7, 0.5, 0.7, 5]).view(1, 1, 4)
    result = target(gk.warp, image, flow, disparity="right", padding="constant", fill=9)
    assert_same_bits(result.flatten(), torch.tensor([True, True, False, True]))


def test_integers_saturate(target):
    image = torch.tensor([0, 0, 0, 255, 255, 255], dtype=torch.uint8).view(1, 1, 1, 6)
    flow = torch.tensor([0.5, 0.0]).expand(1, 1, 6, 2)
    result = target(gk.warp, image, flow, mode="bicubic", padding="border")
    assert result.flatten().tolist() == [0, 0, 128, 255, 255, 255]


@pytest.mark.parametrize("padding", PADDINGS)
def test_unknown_vectors_give_fill_and_a_false_mask(target, padding):
    image = torch.ones(1, 3, 1, 5)
    flow = torch.tensor([[torch.nan, 0], [0, torch.inf], [0, 0], [1.67e9, 0], [0, -1e10]])
    options = {"padding": padding, "fill": [7, 8, torch.nan], "mask": True}
    result, mask = target(gk.warp, image, flow.view(1, 1, 5, 2), **options)
    assert result[0, :2, 0].tolist() == [[7, 7, 1, 7, 7], [8, 8, 1, 8, 8]]
    assert result[0, 2, 0].isnan().tolist() == [True, True, False, True, True]
    assert mask.flatten().tolist() == [False, False, True, False, False]


@pytest.mark.parametrize("mode", MODES)
def test_far_coordinates_meet_the_padding(target, mode):
    image = torch.tensor([3.0, 4.0, 5.0]).view(1, 1, 1, 3)
    far = torch.tensor([[-3e38, 0], [1e30, 0], [5e9, -5e9], [40.3, 0.3]]).view(1, 1, 4, 2)
    for op in (gk.remap, gk.grid_sample):
        result = target(op, image, far, mode=mode, padding="border")
        assert result.flatten().tolist() == pytest.approx([3, 5, 5, 5], rel=1e-6)
        assert (target(op, image, far, mode=mode) == 0).all()


def test_mask_is_exact_at_the_edges_and_ignores_wrapped_axes(target):
    image = torch.ones(1, 1, 1, 4)
    flow = torch.tensor([[-1e-20, 0], [2, 0], [0, 7.5], [1e-20, 0]]).view(1, 1, 4, 2)
    _, mask = target(gk.warp, image, flow, padding=["border", "wrap"], mask=True)
    assert mask.flatten().tolist() == [False, True, True, False]


@pytest.mark.parametrize("align_corners", [False, True])
def test_torchs_identity_grid_is_valid_everywhere(target, align_corners):
    image = torch.ones(1, 1, 7, 1919)
    grid = torch.nn.functional.affine_grid(torch.eye(2, 3)[None], image.shape, align_corners)
    _, mask = target(gk.grid_sample, image, grid, align_corners=align_corners, mask=True)
    assert mask.all()


def test_disparity_moves_along_x(target):
    image = torch.arange(8.0).view(1, 1, 2, 4)
    ones = torch.ones(1, 2, 4, 1)
    assert target(gk.warp, image, ones, disparity="left")[0, 0, 1].tolist() == [0, 4, 5, 6]
    assert target(gk.warp, image, ones, disparity="right")[0, 0, 1].tolist() == [5, 6, 7, 0]


def test_matrix_goes_from_source_to_destination(target):
    image = torch.arange(6.0).view(1, 1, 2, 3)
    quarter_turn = [0, -1, 1, 1, 0, 0]
    turned = target(gk.transform, image, quarter_turn, width=2, height=3)
    assert turned.equal(image.rot90(-1, (2, 3)))
    assert target(gk.transform, turned, quarter_turn, inverse=True, width=3, height=2).equal(image)


def test_a_singular_tensor_matrix_gives_unknown_coordinates(target):
    matrix = torch.ones(2, 3, requires_grad=True)
    result, mask = target(gk.transform, torch.ones(1, 1, 2, 2), matrix, fill=5, mask=True)
    assert not torch.autograd.grad(result.sum(), matrix)[0].any()
    assert (result == 5).all()
    assert not mask.any()


def test_empty_batches_and_fields(target):
    assert target(gk.warp, torch.ones(0, 3, 4, 5), torch.ones(0, 4, 5, 2)).shape == (0, 3, 4, 5)
    assert target(gk.remap, torch.ones(1, 3, 4, 5), torch.ones(1, 0, 2, 2)).shape == (1, 3, 0, 2)
