"""The drop-ins against torch, in values and gradients."""

import inspect
import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from gridwarp_kernels import functional
from tests.kernels.cases import Draw

RANKS = {"nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3)}
RANKS |= {"linear": (1,), "bilinear": (2,), "trilinear": (3,), "bicubic": (2,)}


def by_torch(name, image, *rest, **options):
    if name == "interpolate" and options["mode"].startswith("nearest"):
        # At ties, torch's CUDA backward may credit another pixel than its forward took.
        numbers = torch.arange(image.numel()).to(image).view(image.shape)
        return image.flatten()[F.interpolate(numbers, **options).long()]
    return getattr(F, name)(image, *rest, **options)


def assert_same(name, inputs, *, error, **options):
    outcomes = []
    for function in (getattr(functional, name), partial(by_torch, name)):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*leaves, **options)
        grad = Draw("grad").rand(*result.shape).to(result)
        outcomes.append((result, *torch.autograd.grad(result, leaves, grad)))
    for ours, theirs in zip(*outcomes, strict=True):
        scale = max(1, theirs.abs().max().item()) if theirs.numel() else 1
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=0,
            atol=error * scale,
            msg=lambda m: f"{inputs[0].shape} {options}: {m}",
        )


@pytest.mark.parametrize("name", ["grid_sample", "interpolate"])
def test_signatures_are_torchs(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters.values() for m in (functional, F)
    )
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(default_target, mode, padding_mode):
    draw = Draw((mode, padding_mode))
    for _ in range(8):
        axes = 2 if mode == "bicubic" else draw.choice([2, 3])
        image = draw.image(torch.float64, draw.size(axes), channels=2)
        grid = draw.vectors(len(image), draw.size(axes), 2.5, holes=False)
        options = {"mode": mode, "padding_mode": padding_mode, "align_corners": draw.random() < 0.5}
        assert_same(
            "grid_sample", [default_target.move(t) for t in (image, grid)], error=1e-11, **options
        )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample_on_the_identity_grid_takes_torchs_side_of_each_kink(
    default_target, padding_mode
):
    image = Draw(padding_mode).rand(1, 2, 5, 9)
    grid = F.affine_grid(torch.eye(2, 3)[None].double(), image.shape, align_corners=True)
    options = {"padding_mode": padding_mode, "align_corners": True}
    assert_same(
        "grid_sample", [default_target.move(t) for t in (image, grid)], error=1e-11, **options
    )


def test_grid_sample_in_fp32_as_torch_hands_it_to_cudnn(default_target):
    draw = Draw("cudnn")
    image = draw.pixels((2, 3, 33, 65), torch.float32)
    # Multiples of 2⁻¹⁰ pixels, clear of the kinks, so that no rounding can change sides.
    grid = ((draw.vectors(2, (40, 50), 1.1, holes=False) * 2**12).floor() + 0.5).float() / 2**12
    assert_same(
        "grid_sample",
        [default_target.move(t) for t in (image, grid)],
        error=1e-5,
        align_corners=True,
    )


@pytest.mark.parametrize("mode", RANKS)
def test_interpolate(default_target, mode):
    draw = Draw(mode)
    for _ in range(40):
        old = [draw.randint(2, 19) for _ in range(draw.choice(RANKS[mode]))]
        image = (
            draw.image(torch.float32, old, channels=2)
            if len(old) > 1
            else draw.rand(2, 3, *old).float()
        )
        factors = [draw.choice([0.5, 0.6, 0.75, 1, 1.3, 1.5, 2, 3.7]) for _ in old]
        options = draw.choice(
            [
                {"size": [draw.randint(1, 30) for _ in old]},
                {"size": draw.randint(1, 30)},
                {"scale_factor": factors},
                {"scale_factor": factors[0], "recompute_scale_factor": draw.random() < 0.5},
            ]
        )
        if "linear" in mode or mode == "bicubic":
            options["align_corners"] = draw.choice([None, False, True])
            options["antialias"] = len(old) == 2 and draw.random() < 0.5
        new = F.interpolate(image, mode=mode, **options).shape[2:]
        if "scale_factor" in options and any(map(operator.eq, old, new)):
            # Whether torch resamples a side that its scale leaves as long as it was differs between
            # its CPU and CUDA kernels, and between forward and backward.
            options["recompute_scale_factor"] = True
        assert_same("interpolate", [default_target.move(image)], error=1e-5, mode=mode, **options)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_interpolate_uint8(mode, antialias):
    image = Draw(mode).pixels((1, 3, 40, 31), torch.uint8)
    for size in [(9, 30), (55, 70)]:
        ours, theirs = (
            m.interpolate(image, size, mode=mode, antialias=antialias) for m in (functional, F)
        )
        assert ours.dtype == torch.uint8
        assert (ours.int() - theirs).abs().max() <= 2


def test_empty_batches(default_target):
    image, grid = (torch.ones(0, 3, 4, last, device=default_target.device) for last in (5, 2))
    assert_same("grid_sample", [image, grid], error=0, align_corners=False)
    assert_same("interpolate", [image], error=0, scale_factor=2, mode="bilinear")


def test_results_have_torchs_memory_format():
    image = torch.ones(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert functional.grid_sample(image, torch.ones(1, 2, 2, 2)).is_contiguous()
    assert functional.interpolate(image, 7).stride() == F.interpolate(image, 7).stride()


def test_the_result_has_the_widest_dtype_under_autocast_too(default_target):
    image = torch.ones(1, 1, 2, 2, dtype=torch.bfloat16, device=default_target.device)
    with torch.autocast(default_target.device, torch.float16):
        assert functional.grid_sample(image, image).dtype == torch.bfloat16
        assert functional.grid_sample(image, image.float()).dtype == torch.float32
        assert functional.interpolate(image.float(), 3).dtype == torch.float32


@pytest.mark.parametrize(
    "options",
    [
        {"size": 3, "mode": "trilinear"},
        {"size": 3, "align_corners": False},
        {},
        {"size": (1, 2, 3)},
    ],
)
def test_interpolate_refuses_what_torch_refuses(options):
    with pytest.raises(ValueError, match=r"mode|size"):
        functional.interpolate(torch.ones(1, 1, 2, 2), **options)
