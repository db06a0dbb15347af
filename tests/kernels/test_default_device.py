"""An op computes where its tensors are, whatever device torch makes new ones on."""

import pytest
import torch
from torch.testing import assert_close

import gridwarp_kernels as gk
from tests.calibrations import OWN

SEED = torch.Generator().manual_seed(0)
IMAGE, FLOW = torch.rand(1, 3, 7, 11, generator=SEED), torch.randn(1, 7, 11, 2, generator=SEED)
MATRIX = [[0.9, 0.1, 1], [0, 0.6, 0]]
CORNERS = [[0, 0], [9, 0], [9, 6], [0, 6]]
TURN = {"op": "transform", "rotate": 7}
CALLS = {
    "matrix": (gk.transform, [MATRIX], {"padding": "constant", "fill": 0.31}),
    "tensor": (gk.transform, [torch.tensor(MATRIX)], {}),
    "points": (gk.transform, [], {"points": CORNERS, "to_points": CORNERS[::-1]}),
    "pad": (gk.resize, [(9, 5)], {"fit": "pad", "fill": 0.32, "mask": True}),
    "boxes": (gk.resize, [(3, 5)], {"boxes": [1, 1, 6, 5], "return_matrix": True}),
    "nodata": (gk.warp, [FLOW], {"nodata": 0.5, "mean": 0.1}),
    "occlusion": (gk.warp, [FLOW], {"backward_flow": -FLOW, "fill": 0.33}),
    "splat": (gk.splat, [FLOW], {"fill": 0.34}),
    "ranked": (gk.splat, [FLOW], {"weight": FLOW[..., :1], "reduce": "max"}),
    "camera": (gk.reproject, [OWN | {"width": 11, "height": 7}], {"yaw": 1.23}),
    "chain": (gk.chain, [[TURN, {"op": "reproject", "camera": "equirect", "yaw": 99}, TURN]], {}),
    "onto": (lambda image, **how: gk.chain(image, [TURN], onto=image, **how), [], {"feather": 2}),
}


@pytest.mark.parametrize(("op", "arguments", "options"), CALLS.values(), ids=CALLS)
def test_an_op_and_its_gradient(target, op, arguments, options):
    def run():
        image = IMAGE.clone().requires_grad_()
        result = target(op, image, *arguments, **options)
        first = result[0] if isinstance(result, tuple) else result
        return result, torch.autograd.grad(first.sum(), image)[0]

    with torch.device("meta"):
        found = run()
    assert_close(found, run())


@pytest.mark.parametrize(
    ("op", "arguments"),
    [(gk.flow_invert, []), (gk.flow_compose, [FLOW]), (gk.flow_resize, [(5, 4)])],
)
def test_an_op_on_flows(target, op, arguments):
    with torch.device("meta"):
        found = target(op, FLOW, *arguments)
    assert_close(found, target(op, FLOW, *arguments), equal_nan=True)
