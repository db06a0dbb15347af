"""Calls of different sizes run together, and each gets what it gets alone."""

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels.batch import KernelCall, run_batch
from tests.kernels.cases import OPS, Draw, assert_same_bits, name


def poisoned_call(target, draw, op, inputs, options, alone):
    out = draw.view(torch.full_like(alone, 77, memory_format=torch.contiguous_format), 1)
    mask = torch.zeros_like(alone[:, 0], dtype=torch.bool) if draw.random() < 0.7 else None
    return KernelCall(
        op.__name__, tuple(map(target.move, inputs)), options, *map(target.move, (out, mask))
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)
@pytest.mark.parametrize("source", OPS)
def test_ragged_gathers(target, source, dtype):
    draw = Draw((source, dtype))
    calls, expected = [], []
    for _ in range(7):
        image = draw.image(dtype, channels=draw.choice([3, 3, 1]))
        field, options = draw.field(source, image)
        options |= {"padding": ["constant", "wrap"], "fill": 0.5}
        expected.append(target(OPS[source], image, field, mask=True, **options))
        calls.append(
            poisoned_call(target, draw, OPS[source], (image, field), options, expected[-1][0])
        )
    run_batch(calls, target.backend)
    for call, (image, mask) in zip(calls, expected, strict=True):
        assert_same_bits(call.out.cpu(), image)
        assert call.mask is None or call.mask.cpu().equal(mask)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=name)
def test_ragged_resizes(target, dtype):
    draw = Draw(dtype)
    calls, expected = [], []
    for _ in range(9):
        image, options = draw.image(dtype), {"size": draw.size(), "mode": "bicubic"}
        expected.append(target(gk.resize, image, **options))
        calls.append(poisoned_call(target, draw, gk.resize, (image,), options, expected[-1]))
    run_batch(calls, target.backend)
    for call, image in zip(calls, expected, strict=True):
        assert_same_bits(call.out.cpu(), image)
        assert call.mask is None or call.mask.all()


def test_a_wrong_buffer_stops_the_batch_before_anything_runs():
    image, flow = torch.ones(1, 1, 2, 2), torch.zeros(1, 2, 2, 2)
    good = KernelCall("warp", (image, flow), {}, torch.zeros(1, 1, 2, 2))
    with pytest.raises(ValueError, match="its buffer is"):
        run_batch([good, good._replace(out=torch.zeros(1, 1, 2, 1))], "reference")
    assert not good.out.any()


def test_transforms_that_shrink_by_any_amount(default_target):
    target, draw = default_target, Draw("shrinks")
    calls, expected = [], []
    for scale, tilt, axes in [(1, 0, 2), (0.5, 0, 2), (0.02, 0, 2), (0.1, 0.05, 2), (0.5, 0, 3)]:
        image = draw.image(torch.float32, (9, 17, 67)[-axes:])
        matrix = torch.diag(torch.tensor([scale] * axes + [1.0]))
        matrix[-1, 0] = tilt
        expected.append(target(gk.transform, image, matrix, mask=True))
        calls.append(
            poisoned_call(target, draw, gk.transform, (image, matrix), {}, expected[-1][0])
        )
    run_batch(calls, target.backend)
    for call, (out, mask) in zip(calls, expected, strict=True):
        assert_same_bits(call.out.cpu(), out)
        assert call.mask is None or call.mask.cpu().equal(mask)
