"""Antialiasing beyond the kernels' reach: any shrink, and volumes."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.func import grad, vmap

import gridwarp_kernels as gk
from gridwarp_kernels import geometry
from gridwarp_kernels._backends.reference.coordinates import densify
from gridwarp_kernels._ops import gather, reduced, resize
from gridwarp_kernels._tasks.sampling import Sampling
from tests.kernels import test_gather
from tests.kernels.cases import PADDINGS, Draw, assert_gradient_agrees, assert_same_bits, name
from tests.kernels.test_gradients import differentiate

# From a picture to a floor that it sees, with the horizon 3.5 pixels below its top.
FLOOR = [[12.0, 0.3, -150], [0.2, 0, 900], [0.001, 1, -3.5]]


def shrinking(*factors):
    """From a result to its image, as `resize` has it. x comes first."""
    return np.column_stack([np.diag(factors), (np.array(factors) - 1) / 2])


def stripes(size, axis, period):
    """A sine and a cosine, whose length is the stripes' contrast at every pixel."""
    phase = torch.arange(size[axis]) * 2 * math.pi / period
    lines = torch.stack([phase.sin(), phase.cos()]).view(1, 2, *[1] * (len(size) - 1), -1)
    return lines.movedim(-1, axis).expand(1, 2, *size)


def contrast(result):
    return result[0, 0].hypot(result[0, 1])


def map_of(matrix, size):
    square = np.vstack([matrix, [0, 0, 1]])[:3]
    by_matrix = Sampling("matrix", "bilinear", (), (), ())
    return densify(by_matrix, torch.tensor(square)[None], size)


@pytest.mark.parametrize("by_map", [False, True], ids=["matrix", "map"])
@pytest.mark.parametrize("mode", ["bilinear", "lanczos"])
def test_a_shrink_of_64_keeps_what_its_filter_keeps(default_target, mode, by_map):
    size, matrix = (8, 10), shrinking(64, 64)
    how = partial(gk.transform, matrix=matrix, inverse=True, height=8, width=10)
    for period in (3, 23, 44, 64, 100, 150, 400):
        image = stripes((512, 640), -1, period)
        if by_map:
            found = default_target(gk.remap, image, map_of(matrix, size), mode=mode, antialias=True)
        else:
            found = default_target(how, image, mode=mode)
        expected = contrast(gk.resize(image, size, mode=mode))
        if mode == "bilinear":  # The tent has become a smoothstep, whose response is this.
            u = 2 * math.pi * 9 / 8 * 64 / period
            expected = abs(12 * (2 - 2 * math.cos(u) - u * math.sin(u)) / u**4)
        assert (contrast(found) - expected)[3:-3, 3:-3].abs().max() < 0.02


@pytest.mark.parametrize("by_map", [False, True], ids=["matrix", "map"])
def test_the_axis_that_does_not_shrink_stays_sharp(target, by_map):
    image, matrix = Draw("rows").rand(1, 1, 9, 1).float().expand(1, 1, 9, 1000), shrinking(200, 1)
    if by_map:
        result = target(gk.remap, image, map_of(matrix, (9, 5)), antialias=True, padding="border")
    else:
        result = target(gk.transform, image, matrix, inverse=True, width=5, padding="border")
    torch.testing.assert_close(result, image[..., :5], rtol=0, atol=1e-5)


@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_lies_where_it_would_without_a_copy(padding):
    image = stripes((3, 301), -1, 700)[:, :1]
    pad = np.pad(
        image[0, 0, 0].numpy(),
        1500,
        {"border": "edge", "reflection": "reflect", "zeros": "constant"}.get(padding, padding),
    )
    matrix = shrinking(30, 1) - [[0, 0, 1500], [0, 0, 0]]
    found = gk.transform(image, matrix, inverse=True, width=110, padding=padding)
    expected = gk.resize(torch.tensor(pad[:3300])[None, None, None], (1, 110))
    torch.testing.assert_close(found[:, :, 1:2, 1:-1], expected[..., 1:-1], rtol=0, atol=0.02)


def test_a_floor_fades_to_grey_at_its_horizon(default_target):
    cells = torch.arange(64) // 32
    tile = (255 * (cells[:, None] != cells)).to(torch.uint8)[None, None]
    to_floor = [[400, 0, -4800], [0, 0, 30_000], [0, 1, 0.5]]
    floor = default_target(
        gk.transform, tile, to_floor, inverse=True, height=20, width=24, padding="wrap"
    )
    assert (floor[0, 0, :12].float() - 127.5).abs().max() < 4


def test_one_pixel_is_the_mean_of_what_it_covers(default_target):
    image = stripes((40, 40), -1, 4) + 1
    options = {"inverse": True, "height": 1, "width": 1, "padding": "wrap", "mask": True}
    for shrink in (8, 40):
        result, mask = default_target(gk.transform, image, shrinking(shrink, shrink), **options)
        torch.testing.assert_close(result, torch.ones(1, 2, 1, 1), rtol=0, atol=0.01)
        assert mask.tolist() == [[[True]]]


def test_a_panoramas_seam_is_no_shrink(target):
    image = Draw("seam").rand(1, 1, 4, 90).float()
    turned = (map_of(shrinking(1, 1), (4, 90)) + torch.tensor([89, 0])) % 90
    result = target(gk.remap, image, turned, padding=("wrap", "border"), antialias=True)
    assert result.equal(image.roll(1, dims=-1))


@pytest.mark.parametrize("shrink", [20, 1e3, 1e9, 1e300])
@pytest.mark.parametrize("last_row", [[0, 0, 1], [1e-4, 0, 1]], ids=["affine", "perspective"])
def test_no_pixel_reads_more_taps_for_a_greater_shrink(shrink, last_row, monkeypatch):
    """The kernels' own footprints are bounded, so this counts their pixels and the copies'."""
    image, results = torch.ones(1, 1, 300, 300), []
    new_image = gather.new_image
    for module in (gather, resize):
        monkeypatch.setattr(module, "new_image", lambda *a: results.append(a[1]) or new_image(*a))
    matrix = [[shrink, 0, 0], [0, shrink, 0], last_row]
    found = gk.transform(image, matrix, inverse=True, height=20, width=20, padding="wrap")
    torch.testing.assert_close(found, torch.ones(1, 1, 20, 20))
    assert sum(map(math.prod, results)) < 8 * 20 * 20 + 300 * 300


@pytest.mark.parametrize(
    ("source", "mode", "dtype"),
    [
        ("matrix", "bilinear", torch.uint16),
        ("flow", "bicubic", torch.float32),
        ("map", "bilinear", torch.uint8),
        ("grid", "bilinear", torch.float16),
    ],
    ids=name,
)
def test_wide_pixels_agree_with_the_reference(default_target, source, mode, dtype):
    draw = Draw(source)
    image, options = draw.image(dtype, (9, 70), batch=2), {}
    if source == "matrix":
        field, options = FLOOR, {"inverse": True, "height": 12, "width": 20}
    else:
        field = draw.vectors(1, (9, 70), 1.1 if source == "grid" else 30)
    options |= draw.edges(image) | {"antialias": True}
    test_gather.check(default_target, source, image, field, mode, **options)


@pytest.mark.parametrize("padding", ["wrap", "zeros", ("zeros", "constant")], ids=str)
@pytest.mark.lengthy
def test_so_do_their_gradients_on_every_backend(target, padding):
    """Only x shrinks, since the interpreter takes seconds over a footprint that is tall as well."""
    draw = Draw("rows")
    image, grad = draw.rand(1, 2, 3, 200), draw.rand(1, 2, 3, 12)
    map_ = map_of(shrinking(1, 1), (3, 12))
    map_[..., 0] = 2.9 * map_[..., 0].square() - 30.3
    options = {"antialias": True, "padding": padding, "fill": 0.5}
    test_gather.check(target, "map", image, map_, "bilinear", **options)
    found = differentiate(partial(target, gk.remap, **options), (image, map_), grad)
    exact = differentiate(partial(gk.remap, backend="reference", **options), (image, map_), grad)
    for each, expected in zip(found, exact, strict=True):
        assert_gradient_agrees(each, expected)


def test_chunks_and_batch_mates_change_nothing(monkeypatch):
    image = Draw("mates").rand(1, 3, 90, 120).float()
    matrices = [
        FLOOR,
        np.eye(3),
        np.diag([2.0, 3, 1]),
        np.diag([50.0, 20, 1]),
        np.diag([16, 16, 1]),
    ]
    run = partial(gk.transform, image, inverse=True, height=12, width=20, padding="wrap", mask=True)
    alone = [torch.cat(each) for each in zip(*map(run, matrices), strict=True)]
    for together, expected in zip(run(np.array(matrices)), alone, strict=True):
        assert_same_bits(together, expected)
    plain_mask = run(np.array(matrices), antialias=False)[1]
    assert_same_bits(alone[1], plain_mask)
    monkeypatch.setattr(reduced, "_CHUNK", 7)
    monkeypatch.setattr(reduced, "_MOST_CHUNKS", 10**6)
    torch.testing.assert_close(run(FLOOR)[0], alone[0][:1], rtol=0, atol=1e-6)


def test_the_bound_on_a_matrix_holds_and_is_close():
    draw = Draw("bound")
    for _ in range(30):
        matrix = np.eye(3) + (draw.rand(3, 3).numpy() - 0.5) * [[1, 1, 50], [1, 1, 50], [0.006] * 3]
        map_ = map_of(matrix, (60, 80))[0]
        steps = torch.stack([map_[:-1, 1:], map_[1:, :-1]], dim=-1) - map_[:-1, :-1, :, None]
        measured = torch.linalg.matrix_norm(steps, 2).max()
        assert measured * 0.999 < geometry.greatest_shrink(matrix[None], (60, 80)) < measured * 1.2


@pytest.mark.parametrize("factors", [(4, 4, 4), (1, 3, 2)], ids=str)
def test_a_volume_shrinks_as_resize_does(target, factors):
    volume = Draw("volume").rand(1, 2, 24, 24, 24).float()
    size = [24 // factor for factor in factors[::-1]]
    sides = dict(zip(("depth", "height", "width"), size, strict=True))
    found = target(gk.transform, volume, shrinking(*factors), inverse=True, **sides)
    inner = ..., *[slice(1, -1)] * 3
    torch.testing.assert_close(found[inner], gk.resize(volume, size)[inner], rtol=0, atol=1e-6)


@pytest.mark.parametrize("axis", [-1, -2, -3])
def test_a_volume_keeps_what_resize_keeps_at_any_shrink(axis):
    for shrink in (2.5, 9, 64):
        factors, size = [1, 1, 1], [3, 3, 3]
        factors[-1 - axis], size[axis] = shrink, 10
        sides = dict(zip(("depth", "height", "width"), size, strict=True))
        for period in (2.2, 1.5 * shrink, 4 * shrink):
            volume = stripes([round(10 * shrink) if n == 10 else n for n in size], axis, period)
            found = gk.transform(volume, shrinking(*factors), inverse=True, **sides)
            difference = contrast(found) - contrast(gk.resize(volume, size))
            assert difference.narrow(axis, 2, 6).abs().max() < 0.05


def test_a_volume_that_only_turns_or_grows_keeps_the_plain_bits(target):
    volume = Draw("turn").rand(1, 1, 7, 8, 9).float()
    turn = torch.linalg.qr(Draw("axes").rand(3, 3)).Q
    matrices = torch.stack([torch.cat([turn * by, torch.ones(3, 1)], 1) for by in (1, 1.7, 0.5)])
    plain = target(gk.transform, volume, matrices, antialias=False, mask=True)
    result, mask = target(gk.transform, volume, matrices, mask=True)
    assert_same_bits(result[:2], plain[0][:2])
    assert not result[2].equal(plain[0][2])
    assert_same_bits(mask, plain[1])


@pytest.mark.parametrize("padding", ["zeros", "border", "wrap"])
def test_a_patch_of_a_volume_is_that_part_of_the_whole(padding):
    volume, matrix = Draw("patch").rand(1, 1, 40, 40, 40), shrinking(1.5, 2, 11)
    whole = gk.transform(volume, matrix, inverse=True, padding=padding)
    for start in (0, 2, 11, 37):
        moved = np.column_stack([matrix[:, :3], matrix @ [start, start, 1, 1]])
        sides = {"depth": 2, "height": 3, "width": 3}
        patch = gk.transform(volume, moved, inverse=True, padding=padding, **sides)
        torch.testing.assert_close(patch, whole[..., 1:3, start : start + 3, start : start + 3])


def differentiable_cases():
    draw = Draw("derivatives")
    jitter = (draw.rand(3, 4) - 0.5) / 5
    return {
        "narrow": (draw.rand(1, 1, 9, 9), torch.tensor(shrinking(2, 1.6)) + jitter[:2, :3]),
        "wide": (draw.rand(1, 1, 9, 70), torch.tensor(shrinking(19, 1.6)) + jitter[:2, :3]),
        "floor": (
            draw.rand(1, 1, 9, 40),
            torch.tensor([[19, 1, 2], [0.3, 2, 1], [0.01, -0.2, 1.1]]).double(),
        ),
        "volume": (draw.rand(1, 1, 6, 6, 30), torch.tensor(shrinking(9, 1.6, 2)) + jitter),
    }


def moved(image, matrix, **options):
    sides = {"height": 3, "width": 3} | ({"depth": 2} if image.ndim == 5 else {})
    return gk.transform(image, matrix, inverse=True, padding="wrap", **sides, **options)


@pytest.mark.lengthy
@pytest.mark.parametrize("case", differentiable_cases())
def test_first_and_second_derivatives_match_differences(case):
    inputs = [each.requires_grad_() for each in differentiable_cases()[case]]
    function = partial(moved, mode="bicubic")
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.lengthy
@pytest.mark.parametrize("case", differentiable_cases())
def test_transforms_and_compiling_give_the_eager_values(default_target, case):
    image, matrix = map(default_target.move, differentiable_cases()[case])
    matrices = torch.stack([matrix, matrix * 0.1, matrix * 1.3])

    def loss(image, matrix):
        return moved(image, matrix, backend=default_target.backend).square().sum()

    def slope_of_slope(image, matrix):
        return grad(lambda m: grad(loss, 1)(image, m).square().sum())(matrix)

    def eagerly(matrix):
        leaves = image.clone().requires_grad_(), matrix.clone().requires_grad_()
        first = torch.autograd.grad(value := loss(*leaves), leaves, create_graph=True)
        return value, *first, torch.autograd.grad(first[1].square().sum(), leaves[1])[0]

    expected = [torch.stack(each).detach() for each in zip(*map(eagerly, matrices), strict=True)]
    over_matrices = partial(vmap, in_dims=(None, 0))
    found = [
        over_matrices(loss)(image, matrices),
        *over_matrices(grad(loss, (0, 1)))(image, matrices),
        over_matrices(slope_of_slope)(image, matrices),
    ]
    for each, exact in zip(found, expected, strict=True):
        assert_gradient_agrees(each, exact)

    torch.compiler.reset()
    compiled = torch.compile(slope_of_slope, backend="aot_eager", fullgraph=True)
    assert_gradient_agrees(compiled(image, matrix), expected[3][0])
    leaves = image.clone().requires_grad_(), matrix.clone().requires_grad_()
    value = torch.compile(loss, backend="aot_eager", fullgraph=True)(*leaves)
    for each, exact in zip((value, *torch.autograd.grad(value, leaves)), expected, strict=False):
        assert_gradient_agrees(each, exact[0])
