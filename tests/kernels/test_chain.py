"""`chain` agrees with its steps in turn, and its targets agree with one another."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gridwarp_kernels as gk

HEIGHT, WIDTH = 36, 48
MATRIX = [[45, 0, 23.2], [0, 44, 17.9], [0, 0, 1]]
LENS = {"model": "pinhole", "matrix": MATRIX, "distortion": [-0.25, 0.05, 0.002, 0, 0]}


def coordinates(height=HEIGHT, width=WIDTH, dtype=torch.float32):
    """An image of its own (x, y), so that a result shows where each pixel was taken from."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([x, y])[None].to(dtype)


def swirl(height=HEIGHT, width=WIDTH, dtype=torch.float32):
    x, y = coordinates(height, width, dtype)[0]
    return torch.stack([2 * (y / 7).sin() + 0.3, 1.5 * (x / 9).cos()], dim=-1)[None]


def turn(degrees, **options):
    return {"op": "transform", "rotate": degrees, **options}


def sized(width, height, **options):
    return {"op": "resize", "width": width, "height": height, **options}


def in_turn(image, steps, **options):
    for step in steps:
        image = gk.chain(image, [step], **options)
    return image


MAP = coordinates(30, 40).movedim(1, -1) * 1.1 + swirl(30, 40) + 2
TILT = [[1, 0.1, -2], [0.02, 1.1, 0], [0.001, 0.003, 1]]
UNDISTORT = {"op": "reproject", "camera": LENS}
CHAINS = {
    "matrices": [turn(10, flip="x"), sized(40, 40, fit="pad"), turn(-25)],
    "lens first": [UNDISTORT, turn(12), sized(60, 45)],
    "lens last": [turn(12), UNDISTORT | {"yaw": 3}],
    "flow": [turn(-7), {"op": "warp", "flow": swirl()}, sized(56, 42, boxes=[4, 3, 44, 33])],
    "coarse flow": [{"op": "warp", "flow": swirl(18, 24), "flow_resize": "scale"}, turn(5)],
    "map": [{"op": "transform", "matrix": TILT}, {"op": "remap", "map": MAP}],
    "grid": [{"op": "grid-sample", "grid": MAP / 24 - 1}, turn(90, expand=True)],
    "two fields": [{"op": "warp", "flow": swirl()}, UNDISTORT, {"op": "warp", "flow": -swirl()}],
}
every_chain = pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)


def interior(mask, by=2):
    return torch.nn.functional.avg_pool2d(mask.float(), 2 * by + 1, 1, by) > 0.999


@every_chain
def test_it_samples_where_the_steps_in_turn_do(target, steps):
    steps = [{name: target.move(value) for name, value in step.items()} for step in steps]
    found, mask = target(gk.chain, coordinates(), steps, antialias=False, mask=True)
    steps = [{k: v.cpu() if torch.is_tensor(v) else v for k, v in each.items()} for each in steps]
    expected = in_turn(coordinates(), steps, antialias=False)
    shown = in_turn(torch.ones(1, 1, HEIGHT, WIDTH), steps, antialias=False)[:, 0]
    assert interior(mask).float().mean() > 0.25
    assert (found - expected).abs().amax(1)[interior(mask)].max() < 0.06
    assert (shown[interior(mask)] > 0.97).all()
    assert (found.amax(1)[interior(shown == 0, 1)] == 0).all()  # What left a frame is gone.


@every_chain
def test_a_point_lands_on_the_pixel_that_shows_it(default_target, steps):
    shown, mask = gk.chain(coordinates(), steps, antialias=False, mask=True)
    sources = shown[0].movedim(0, -1)[interior(mask, 1)[0]]
    pixels = coordinates(*mask.shape[1:])[0].movedim(0, -1)[interior(mask, 1)[0]].double()
    size = WIDTH, HEIGHT
    assert_close(
        gk.chain(None, steps, points=sources, source_size=size).points, pixels, atol=0.01, rtol=0
    )
    back = gk.chain(None, steps, points=pixels, source_size=size, reverse=True).points
    assert_close(back, sources.double(), atol=0.01, rtol=0)


@every_chain
def test_the_way_back_puts_each_pixel_where_it_was(steps):
    there = gk.chain(coordinates(), steps, antialias=False, padding="border")
    back, mask = gk.chain(
        there, steps, reverse=True, source_size=(WIDTH, HEIGHT), antialias=False, mask=True
    )
    assert interior(mask).float().mean() > 0.25
    assert (back - coordinates()).abs().amax(1)[interior(mask)].max() < 0.06


def test_twelve_turns_give_back_the_middle_and_lose_the_corners(target):
    image = torch.randint(256, (1, 3, 40, 40), generator=torch.manual_seed(0)).byte()
    found = target(gk.chain, image, [turn(30)] * 12, fill=7)
    radius = (coordinates(40, 40) - 19.5).norm(dim=1)[0]
    assert (found.int() - image.int()).abs()[..., radius < 19].max() <= 1
    assert (found[..., radius > 21.5] == 7).all()


@pytest.mark.parametrize("step", [each for steps in CHAINS.values() for each in steps][:9])
def test_one_step_has_the_bits_of_its_op(step):
    image = torch.rand(1, 3, HEIGHT, WIDTH)
    options = {name: value for name, value in step.items() if name != "op"}
    if step["op"] == "resize":
        options["size"] = options.pop("height"), options.pop("width")
    assert torch.equal(gk.chain(image, [step]), getattr(gk, step["op"])(image, **options))


@pytest.mark.parametrize("size", [(16, 12), (120, 90), (7, 100)])
@pytest.mark.parametrize(
    "first", [turn(0, flip="xy"), {"op": "warp", "flow": swirl() * 0}, UNDISTORT]
)
def test_a_resize_dims_no_edge(first, size):
    found, mask = gk.chain(torch.ones(1, 1, HEIGHT, WIDTH), [first, sized(*size)], mask=True)
    assert mask.all()
    assert_close(found, torch.ones_like(found))


def test_an_edge_that_was_a_frames_is_smooth():
    found = gk.chain(torch.ones(1, 1, HEIGHT, WIDTH), [UNDISTORT, turn(20), sized(24, 18)])[0, 0]
    large = gk.transform(torch.ones(1, 1, 8 * HEIGHT, 8 * WIDTH), rotate=20)
    assert_close(found, gk.resize(large, (18, 24), mode="area")[0, 0], atol=0.06, rtol=0)


@pytest.mark.parametrize("first", [turn(3), UNDISTORT, {"op": "warp", "flow": swirl() / 9}])
def test_it_is_antialiased_over_the_whole_chain(target, first):
    stripes = (coordinates()[:, :1] % 2).contiguous()
    steps = [{name: target.move(value) for name, value in first.items()}, sized(10, 8)]
    found, mask = target(gk.chain, stripes, steps, mask=True)
    assert (found[:, 0][interior(mask, 1)] - 0.5).abs().max() < 0.05
    assert (target(gk.chain, stripes, steps, antialias=False) - 0.5)[..., 2:-2, 2:-2].std() > 0.15


@pytest.mark.parametrize("padding", ["border", "reflection", "symmetric", "wrap"])
def test_padding_lies_beyond_every_frame(padding):
    shift = {"op": "transform", "matrix": [[1, 0, 70], [0, 1, -5]]}
    steps = [{"op": "warp", "flow": swirl().round()}, sized(30, 20, boxes=[5, 5, 35, 25]), shift]
    image = torch.rand(1, 2, HEIGHT, WIDTH)
    found, mask = gk.chain(image, steps, padding=padding, antialias=False, mask=True)
    assert_close(found, in_turn(image, steps, padding=padding, antialias=False), atol=1e-4, rtol=0)
    assert mask.all() if padding == "wrap" else not mask.any()


def test_unknown_vectors_and_the_sky_get_fill():
    flow = torch.zeros(1, HEIGHT, WIDTH, 2)
    flow[:, 10:20, 10:20], flow[:, 25:, :5] = math.nan, 1.7e9
    image, steps = torch.ones(1, 1, HEIGHT, WIDTH), [{"op": "warp", "flow": flow}, turn(180)]
    for padding in (None, "border"):
        found = gk.chain(image, steps, fill=5, padding=padding).flip(2, 3)[:, 0]
        assert torch.equal(found == 5, ~(flow.abs() < 1e9).all(-1))
    floor = {"op": "transform", "matrix": [[1, 0, 0], [0, 1, 0], [0, 0.1, -1]], "inverse": True}
    found = gk.chain(image, [turn(0), floor, turn(0)], fill=5, padding="border")
    assert_close(found, gk.chain(image, [floor], fill=5, padding="border"))


@pytest.mark.parametrize("view", [{"yaw": 180}, {"pitch": 90}], ids=["seam", "pole"])
def test_a_panoramas_seam_and_pole_are_exact(view):
    longitude, latitude = (coordinates(60, 120)[0] + 0.5) * math.pi / 60
    rays = torch.stack([latitude.sin() * longitude.sin(), latitude.sin() * longitude.cos()])[None]
    look = {"op": "reproject", "camera": "equirect", "fov": 60, **view}
    steps = [look | {"width": 20, "height": 20}, sized(50, 50)]
    direct = gk.chain(rays, [look | {"width": 50, "height": 50}], antialias=False)
    assert_close(gk.chain(rays, steps, antialias=False), direct, atol=1e-3, rtol=0)


def test_labels_are_never_blended_and_stay_with_the_image(target):
    labels = torch.randint(1, 5, (1, 1, HEIGHT, WIDTH), generator=torch.manual_seed(0)) * 1000
    depth, steps = coordinates()[:, :1] + 100, CHAINS["lens first"]
    given = [target.move(each) for each in (labels.to(torch.uint16), depth)]
    moved = gk.chain(
        target.move(coordinates()),
        steps,
        labels=given,
        label_fill=[9, math.nan],
        antialias=False,
        mask=True,
        backend=target.backend,
    )
    classes, depths = (each.cpu() for each in moved.labels)
    assert (classes.dtype, classes.int().unique().tolist()[:2]) == (torch.uint16, [9, 1000])
    assert torch.equal(depths.isnan(), classes == 9)
    assert (depths - 100 - moved.image.cpu()[:, :1])[:, 0][moved.mask.cpu()].abs().max() <= 0.501


def test_boxes_are_on_edges_and_bound_their_outline():
    steps, size = [sized(640, 640, fit="pad")], (1920, 1080)
    boxes = [[0, 0, 1920, 1080], [30, 60, 330, 360]]
    there = gk.chain(None, steps, boxes=boxes, source_size=size).boxes
    assert_close(there, torch.tensor([[0.0, 140, 640, 500], [10, 160, 110, 260]]).double())
    back = gk.chain(None, steps, boxes=there, source_size=size, reverse=True).boxes
    assert_close(back, torch.tensor(boxes).double())
    with pytest.raises(ValueError, match="ends before it starts"):
        gk.chain(None, steps, boxes=[[10, 20, 3, 4]], source_size=size)

    inside = torch.zeros(1, 1, HEIGHT, WIDTH)
    inside[..., 6:28, 8:40] = 1
    steps = [{"op": "warp", "flow": swirl()}, sized(10 * WIDTH, 10 * HEIGHT)]
    moved = gk.chain(None, steps, labels=inside, boxes=[[8, 6, 40, 28]])
    y, x = moved.labels[0, 0].nonzero().T
    bounds = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1]).double()
    assert_close(moved.boxes[0], bounds, atol=1, rtol=0)


def test_points_across_a_motion_boundary_are_found_and_hidden_ones_are_nan():
    flow = torch.zeros(1, HEIGHT, WIDTH, 2)
    flow[:, 5:15, 30:40, 0], flow[:, 5:15, 5:15] = -25, math.nan  # A square has moved right.
    points = [[8.5, 9], [20, 20], [35, 10], [-4, 100]]
    steps = [{"op": "warp", "flow": flow}]
    found = gk.chain(None, steps, points=points, source_size=(WIDTH, HEIGHT)).points
    assert_close(found[[0, 1, 3]], torch.tensor([[33.5, 9], [20, 20], [-4, 100]]).double())
    assert found[2].isnan().all()


def test_n_angles_give_n_results_of_every_target():
    image, angles = torch.rand(1, 2, HEIGHT, WIDTH), [0, 20, -135]
    targets = {"labels": image[:, :1], "points": [[3, 4]], "boxes": [[1, 2, 9, 9]], "mask": True}
    whole = gk.chain(image, [UNDISTORT, turn(angles), sized(24, 18)], **targets)
    for index, angle in enumerate(angles):
        one = gk.chain(image, [UNDISTORT, turn(angle), sized(24, 18)], **targets)
        for name in ("image", "labels", "points", "boxes", "mask"):
            assert_close(
                getattr(whole, name)[index],
                getattr(one, name).squeeze(0).view_as(getattr(whole, name)[index]),
            )


def test_no_crops_and_no_points_give_empty_results():
    steps = [turn(5), sized(8, 6, boxes=np.empty((0, 4)))]
    moved = gk.chain(torch.rand(1, 3, HEIGHT, WIDTH), steps, points=[[1, 2]], mask=True)
    assert (moved.image.shape, moved.mask.shape) == ((0, 3, 6, 8), (0, 6, 8))
    assert moved.points.shape == (0, 1, 2)
    moved = gk.chain(None, CHAINS["flow"], points=[], boxes=[], source_size=(WIDTH, HEIGHT))
    assert (moved.points.shape, moved.boxes.shape) == ((0, 2), (0, 4))


def test_a_volume_moves_with_its_points_and_is_antialiased(target):
    z, y, x = torch.meshgrid(*map(torch.arange, (8.0, 10.0, 12.0)), indexing="ij")
    flow = torch.stack([z / 9, x.sin() / 4, y / 20], dim=-1)[None]
    steps = [{"op": "warp", "flow": target.move(flow)}, turn(10), {"op": "resize", "scale": 0.5}]
    shown, mask = target(gk.chain, torch.stack([x, y, z])[None], steps, mask=True, antialias=False)
    points = target.move(shown[0].movedim(0, -1)[mask[0]])
    moved = gk.chain(None, steps, points=points, source_size=(12, 10, 8), backend=target.backend)
    assert_close(moved.points.cpu(), mask[0].nonzero().flip(1).double(), atol=0.01, rtol=0)
    stripes = target(gk.chain, (x % 2)[None, None], steps)
    assert (stripes[..., 1:-1, 1:-1, 2:-2] - 0.5).abs().max() < 0.02


@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradients_of_the_image_the_flow_and_the_matrix(reverse):
    camera = LENS | {"matrix": [[9, 0, 4.1], [0, 9, 3.3], [0, 0, 1]]}
    image = torch.rand(1, 1, 7, 9, generator=torch.manual_seed(0), dtype=torch.float64)
    matrix = torch.tensor([[1.13, 0.21, -0.83], [-0.17, 1.09, 0.37]], dtype=torch.float64)
    flow = swirl(7, 9, torch.float64) / 3

    def run(image, flow, matrix):
        steps = [{"op": "warp", "flow": flow}, UNDISTORT | {"camera": camera}]
        steps += [{"op": "transform", "matrix": matrix}]
        return gk.chain(image, steps, reverse=reverse, source_size=(9, 7), antialias=False)

    inputs = [each.requires_grad_() for each in (image, flow, matrix)]
    weights = torch.rand(1, 1, 7, 9, dtype=torch.float64)
    for index, gradient in enumerate(torch.autograd.grad((run(*inputs) * weights).sum(), inputs)):
        step = 1e-4 * torch.randn_like(gradient)
        ends = (
            [
                each + by * step * (k == index) if k == index else each
                for k, each in enumerate(inputs)
            ]
            for by in (1, -1)
        )
        change = ((run(*next(ends)) - run(*next(ends))) * weights).sum() / 2
        assert_close((gradient * step).sum(), change, rtol=0.03, atol=0)


def test_unknown_vectors_put_no_nan_into_gradients(target):
    flow = swirl()
    flow[:, 9:14, 9:14] = math.nan
    inputs = torch.rand(1, 1, HEIGHT, WIDTH), flow, torch.tensor([[0.8, 0.1, 0], [0, 0.7, 1]])
    image, flow, matrix = inputs = [target.move(each).requires_grad_() for each in inputs]
    steps = [turn(4), {"op": "warp", "flow": flow}, {"op": "transform", "matrix": matrix}]
    total = gk.chain(image, steps, backend=target.backend).sum()
    assert all(each.isfinite().all() and each.any() for each in torch.autograd.grad(total, inputs))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([turn(1), {"op": "splat"}], r"steps\[1\]: a step is a dict"),
        ([turn(1, mode="nearest"), turn(2)], r"steps\[0\]: .*got mode.*outside the steps"),
        ([sized(9, 9), {"op": "warp", "flow": swirl()}], r"steps\[1\]: flow is 36×48 but"),
        ([turn(1), {"op": "remap"}], r"steps\[1\]: remap needs its map"),
        ([turn([1, 2]), turn([1, 2, 3])], r"steps\[1\]: the steps have N=2 and 3"),
        ([sized(0, 9)], r"steps\[0\]: the result's sides"),
        ([turn(1)] * 65, "1 to 64"),
        ([], "1 to 64"),
    ],
)
def test_a_bad_step_is_refused_with_its_index(steps, message):
    with pytest.raises(ValueError, match=message):
        gk.chain(torch.zeros(1, 1, HEIGHT, WIDTH), steps)
