"""kornia, torchvision and ONNX, with and without the patch. `make test-models` runs these."""

from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import gridwarp_kernels as gk
from gridwarp_kernels._backends.cpu.jobs import CpuJob
from gridwarp_kernels._tasks.caches import clear_plan_caches
from tests.kernels.cases import Draw
from tests.kernels.test_drop_in import Model, inputs

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

SIZE = 75, 100
CORNERS = [[0, 0], [99, 0], [99, 74], [0, 74]], [[5, 9], [90, 2], [80, 70], [12, 66]]


def kornias(mode, image, numbers):
    """`numbers` are near 0, and move the geometry."""
    from kornia import geometry
    from kornia.geometry import transform

    corners = torch.tensor(CORNERS).to(image)[:, None]
    homography = geometry.get_perspective_transform(corners[0], corners[1] + numbers[:2])
    camera = torch.tensor([[[90, 0, 50], [0, 90, 37], [0, 0, 1]]]).to(image)
    noise = Draw("noise").rand(1, 2, *SIZE).to(image) * (1 + numbers[0])
    yield transform.rotate(image, 33 + numbers[:1], mode=mode)
    yield transform.warp_perspective(image, homography, SIZE, mode, "border")
    yield transform.warp_affine(image, homography[:, :2], (40, 120), mode, "reflection")
    yield transform.crop_and_resize(image, corners[1] + numbers[:2], (32, 32), mode)
    yield transform.elastic_transform2d(image, noise, (9, 9), (3, 3), mode=mode)
    yield transform.remap(image, *(noise * 70).unbind(1), mode, align_corners=True)
    yield transform.resize(image, (31, 140), mode, antialias=True)
    yield transform.pyrdown(image)
    yield geometry.undistort_image(image, camera, numbers[None] - 0.013)


def torchvisions(mode, image, _):
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional as tv

    how = {"interpolation": InterpolationMode(mode)}
    if mode != "bicubic":
        yield tv.rotate(image, 90, **how)
        fill = 0.5 if mode == "nearest" else None  # torchvision's blended fill has no gradient.
        yield tv.rotate(image, 17, expand=True, fill=fill, **how)
        yield tv.affine(image, 10, [3, 4.5], 1.3, [5, 0], **how)
        yield tv.perspective(image, *CORNERS, **how)
        yield tv.elastic(image, Draw("noise").rand(1, *SIZE, 2).to(image) / 9, **how)
    yield tv.resize(image, [31, 140], **how)
    yield tv.resize(image, [50], antialias=False, **how)
    yield tv.resized_crop(image, 5, 7, 40, 60, [24, 24], **how)


def results_and_gradients(library, mode, dtype):
    image = Draw("image").rand(1, 3, *SIZE).to(dtype).requires_grad_()
    numbers = torch.full((4,), 0.003, dtype=dtype, requires_grad=True)
    for result in library(mode, image, numbers):
        grad = Draw("grad").rand(*result.shape).to(dtype)
        how = {"retain_graph": True, "materialize_grads": True}
        yield result, *torch.autograd.grad(result, (image, numbers), grad, **how)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("library", [kornias, torchvisions])
def test_the_patch_changes_no_result(library, mode, dtype):
    expected = list(results_and_gradients(library, mode, dtype))
    clear_plan_caches()  # They hold `CpuJob.run` as it was.
    with (
        gk.patch_torch(),
        mock.patch.object(CpuJob, "run", autospec=True, side_effect=CpuJob.run) as run,
    ):
        found = list(results_and_gradients(library, mode, dtype))
    assert run.call_count >= len(found)
    # A slope jumps at a pixel's centre, and in fp32 rounding may put a position on either side.
    count, share = (3, 1e-10) if dtype == torch.float64 else (2, 5e-5)
    for case, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for a, b in zip(ours[:count], theirs, strict=False):
            allowed = share * max(1, b.abs().max().item())
            assert_close(a, b, rtol=0, atol=allowed, msg=lambda text: f"Case {case}: {text}")  # noqa: B023


def test_a_label_image_turned_by_90_degrees():
    from torchvision.transforms.v2.functional import rotate

    labels = (Draw("labels").rand(1, 375, 500) * 255).byte()
    expected = rotate(labels, 90)
    with gk.patch_torch():
        assert torch.equal(rotate(labels, 90), expected)


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_gets_torchs_ops(tmp_path, dynamo):
    import onnx

    model = Model().eval() if dynamo else torch.nn.Upsample(scale_factor=2, mode="bilinear")
    given = inputs(8, 9)[: 1 + dynamo]
    with gk.patch_torch():
        torch.onnx.export(model, given, tmp_path / "model.onnx", dynamo=dynamo, opset_version=20)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert {node.domain for node in nodes} == {""}
    assert {"Resize", "GridSample" if dynamo else "Resize"} <= {node.op_type for node in nodes}
