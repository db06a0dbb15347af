"""What is special to the Triton backend: its compiled forms, launches and index width."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels.batch import KernelCall, run_batch
from tests.kernels import test_gradients
from tests.kernels.cases import Draw, assert_same_bits
from tests.kernels.conftest import CUDA, Target

triton = pytest.importorskip("triton", reason="Triton exists on Linux only")

from gridwarp_kernels._backends.triton import launch, tiles  # noqa: E402
from tests.kernels.offline import with_64_bit_indices  # noqa: E402

ROOT = Path(__file__).parents[2]
TRITON = Target("triton", "cuda" if CUDA else "cpu")
on_the_gpu_too = pytest.mark.cuda if CUDA else lambda test: test


@pytest.mark.lengthy
@pytest.mark.parametrize("capability", [80, 89, 90])
def test_every_kernel_compiles_and_the_common_ones_do_not_spill(capability):
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "tests.kernels.offline", str(capability)]
    output = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    reports = [json.loads(line) for line in output.splitlines()]

    sources = Path(tiles.__file__).parent.glob("*.py")
    kernels = {k for path in sources for k in re.findall(r"@kernel\ndef (\w+)", path.read_text())}
    assert {report["kernel"] for report in reports} == kernels
    assert [report for report in reports if report["common"] and report["spilled"]] == []
    in_fp32 = ("warp uint8", "warp fp16", "grid_sample fp32", "backward fp32", "resize uint8")
    assert [report for report in reports if report["case"] in in_fp32 and report["fp64"]] == []
    assert [report["case"] for report in reports].count("backward fp32") == 2  # One each way.


@on_the_gpu_too
def test_a_ragged_batch_is_one_launch_for_each_pass(monkeypatch):
    launches, describe = [], tiles.describe
    monkeypatch.setattr(
        tiles,
        "describe",
        lambda tasks, *rest: launches.append(len(tasks)) or describe(tasks, *rest),
    )
    calls = []
    for height, width in [(5, 9), (40, 300), (17, 33)]:
        image = torch.ones(1, 3, height, width, device=TRITON.device)
        flow = image.new_zeros(1, height, width, 2)
        size = (height + 1, width + 2)
        calls.append(KernelCall("warp", (image, flow), {}, torch.zeros_like(image)))
        calls.append(KernelCall("resize", (image,), {"size": size}, image.new_zeros(1, 3, *size)))
    run_batch(calls, "triton")
    assert launches == [3, 3, 3]
    assert all(call.out.allclose(torch.ones_like(call.out)) for call in calls)


@on_the_gpu_too
def test_64_bit_indices_give_the_same_bits():
    draw = Draw("64")
    image = draw.image(torch.float32, (17, 31), channels=3).requires_grad_()
    flow = draw.vectors(len(image), (17, 31), 2).float().requires_grad_()

    def run():
        warped = TRITON(gk.warp, image, flow, deterministic=True)
        result = TRITON(gk.resize, warped, (5, 40))
        smooth = TRITON(gk.transform, image.detach(), [0.6, 0, 0, 0, 0.6, 0], antialias=True)
        return result.detach(), smooth, *torch.autograd.grad(result.sum(), (image, flow))

    for wide, narrow in zip(with_64_bit_indices(run)(), run(), strict=True):
        assert_same_bits(wide, narrow)


@on_the_gpu_too
@pytest.mark.parametrize(
    ("size", "channels", "mode"),
    [((21, 40), 3, "bilinear"), ((2, 19, 9), 5, "bilinear"), ((19, 9), 1, "bicubic")],
)
def test_threads_that_walk_down_rows(monkeypatch, size, channels, mode):
    """The interpreter does so only for images larger than its block."""
    monkeypatch.setattr(launch, "_INTERPRETER_BLOCK", 128)
    draw = Draw(size)
    image = draw.image(torch.float32, size, channels, batch=1)
    flow = (draw.vectors(1, size, 1) + 0.6).float()
    test_gradients.check(TRITON, draw, gk.warp, image, flow, mode=mode)


@pytest.mark.lengthy
@on_the_gpu_too
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize(("size", "channels"), [((14, 200), 3), ((3, 9, 130), 5)])
def test_interior_tiles_give_the_bits_of_edge_tiles(monkeypatch, size, channels, dtype):
    monkeypatch.setattr(launch, "_INTERPRETER_BLOCK", 256)
    draw = Draw(size)
    image = draw.image(dtype, size, channels, batch=1)
    flow = (draw.vectors(1, size, 3, holes=False) / 3).float()
    flow[..., 70:90, :] = 0
    if dtype.is_floating_point:
        image[..., 75], image[..., 80] = -0.0, torch.inf
    interior = TRITON(gk.warp, image, flow)
    flow[..., ::32, :] = torch.nan  # Now no tile is interior.
    known = ~flow[0, ..., 0].isnan()
    assert_same_bits(interior[..., known], TRITON(gk.warp, image, flow)[..., known])


def test_64_bit_indices_are_chosen_by_reach():
    def wide(*shape):
        tensor = torch.empty(shape, device="meta")
        return tiles.describe([tiles.Operands((tensor,), 1)], [tensor], 256, 1, 64).needs_64_bits

    assert wide(1, 1, 2**16, 2**15 + 1)
    assert not wide(2**20, 2**10, 2**10, 2**10)
