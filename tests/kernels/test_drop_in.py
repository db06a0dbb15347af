"""The drop-ins in torch's place: its ties, its graphs, and the patch."""

import itertools
import multiprocessing
import subprocess
import sys
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import gridwarp_kernels as gk
from gridwarp_kernels import functional
from gridwarp_kernels.batch import observed_by
from tests.kernels.cases import Draw, assert_gradient_agrees
from tests.kernels.test_gradients import differentiate

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


class Model(torch.nn.Module):
    def forward(self, image, grid):
        large = functional.interpolate(image, scale_factor=2, mode="bilinear")
        small = functional.interpolate(large, size=(5, 6), mode="bicubic", antialias=True)
        again = functional.interpolate(small, size=image.shape[2:])
        return functional.grid_sample(again, grid, padding_mode="border", align_corners=True)


class UneditedModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.upsample = torch.nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, image, grid):
        return F.grid_sample(F.interpolate(self.upsample(image), (5, 6)), grid, align_corners=True)


def inputs(*size):
    draw = Draw(size)
    return draw.rand(2, 3, *size).float(), (2 * draw.rand(2, *size, 2) - 1).float()


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(375, 500), (15, 22, 37)])
def test_nearest_breaks_ties_as_torch_does(default_target, size, align_corners, padding_mode):
    """Every position is halfway between two pixels, but for its rounding."""
    labels = torch.arange(torch.Size(size).numel()).view(1, 1, *size).float()
    axes = [
        (torch.arange(-2, side + 2) + 0.5 * align_corners) * 2 / (side - align_corners) - 1
        for side in size
    ]
    grid = torch.stack(torch.meshgrid(axes, indexing="ij")[::-1], dim=-1)[None]
    arguments = *map(default_target.move, (labels, grid)), "nearest", padding_mode, align_corners
    assert torch.equal(functional.grid_sample(*arguments), F.grid_sample(*arguments))


def test_nearest_keeps_labels_under_autocast(target):
    labels = torch.tensor([[[[1001.0, 1002.0]]]])
    with torch.autocast(target.device, torch.bfloat16):
        warped = target(gk.warp, labels, torch.zeros(1, 1, 2, 2), mode="nearest")
        resized = target(gk.resize, labels, (1, 2), mode="nearest", nodata=0)
    assert_close((warped, resized), (labels, labels), rtol=0, atol=0)


@pytest.mark.parametrize(
    "capture",
    [lambda model: torch.jit.trace(model, inputs(8, 9)), torch.jit.script, torch.fx.symbolic_trace],
    ids=["trace", "script", "fx"],
)
def test_a_captured_model_has_torchs_ops_and_takes_any_size(capture):
    captured = capture(Model())
    assert "gridwarp::" not in str(getattr(captured, "inlined_graph", captured.graph))
    assert_close(captured(*inputs(11, 7)), Model()(*inputs(11, 7)))


RUN_EXPORTED = """
import pathlib, sys, torch
for file in pathlib.Path().glob("*.pt2"):
    *inputs, expected = torch.load(file.with_suffix(".pt"))
    torch.testing.assert_close(torch.export.load(file).module()(*inputs), expected)
    print(file.stem)
assert not [name for name in sys.modules if name.split(".")[0] in ("gridwarp", "gridwarp_kernels")]
"""


@pytest.mark.lengthy
def test_an_exported_model_runs_without_gridwarp_at_any_size(tmp_path):
    free = torch.export.Dim.DYNAMIC
    shapes = {2: free, 3: free}, {1: free, 2: free}
    names = []
    with gk.patch_torch():
        for model, strict in itertools.product([Model(), UneditedModel()], [False, True]):
            names.append(name := f"{type(model).__name__}-{strict}")
            program = torch.export.export(model, inputs(8, 9), dynamic_shapes=shapes, strict=strict)
            torch.export.save(program, tmp_path / f"{name}.pt2")
            torch.save([*inputs(11, 7), model(*inputs(11, 7))], tmp_path / f"{name}.pt")
    ran = subprocess.check_output([sys.executable, "-c", RUN_EXPORTED], cwd=tmp_path, text=True)
    assert sorted(ran.split()) == sorted(names)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8], ids=str)
def test_an_exported_model_takes_mixed_dtypes(dtype):
    class Sample(torch.nn.Module):
        forward = staticmethod(functional.grid_sample)

    image, grid = inputs(8, 9)
    given = (4 * image).to(dtype), grid, "bilinear", "zeros", False
    assert_close(torch.export.export(Sample(), given).module()(*given), Sample()(*given))


def test_a_compiled_model_keeps_our_kernels_after_an_export():
    model, given = UneditedModel(), inputs(8, 9)
    with gk.patch_torch():
        torch.export.export(model, given, strict=True)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        compiled(*given)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            compiled(*given)
    assert {"gridwarp::resize", "gridwarp::gather"} <= {each.name for each in profile.events()}


def test_the_patch_reaches_torchs_modules_and_is_undone():
    own, spoilt = (F.grid_sample, F.interpolate), torch.tensor([[[[1.0, torch.nan]]]])
    upsample = torch.nn.Upsample((1, 3), mode="bilinear", align_corners=True)
    with gk.patch_torch():
        inner = gk.patch_torch()
        inner.undo()
        inner.undo()
        assert F.grid_sample.__wrapped__ is functional.grid_sample
        assert upsample(spoilt)[0, 0, 0, 0] == 1
        assert torch.jit.script(upsample)(spoilt).shape == upsample(spoilt.to("meta")).shape
    assert (F.grid_sample, F.interpolate) == own


def test_fx_records_torchs_functions_under_the_patch():
    own = {F.grid_sample, F.interpolate}
    with gk.patch_torch():
        nodes = torch.fx.symbolic_trace(Model()).graph.nodes
    assert own <= {node.target for node in nodes}


def test_the_patch_reaches_those_who_import_by_name(monkeypatch):
    def importing(name, source):
        module = ModuleType(name)
        module.grid_sample = source.grid_sample
        monkeypatch.setitem(sys.modules, name, module)
        return module

    impostor = type("Library", (), {"__class__": ModuleType, "__slots__": ()})()
    monkeypatch.setitem(sys.modules, "impostor", impostor)
    before = importing("before", F)
    with gk.patch_torch():
        during, ours = importing("during", F), importing("ours", functional)
        assert before.grid_sample.__wrapped__ is functional.grid_sample
    assert before.grid_sample is during.grid_sample is F.grid_sample
    assert ours.grid_sample is functional.grid_sample


@pytest.mark.parametrize("shape", [(9, 1, 5, 7), (2, 8, 3, 3), (2, 4, 6, 1), (1, 6, 2, 3)])
@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
def test_small_sources_and_short_rows(shape, padding_mode):
    draw = Draw(shape)
    image, grid = draw.rand(*shape), 2.4 * draw.rand(shape[0], 37, 3, 2) - 1.2
    grad = draw.rand(*shape[:2], 37, 3)
    for order in (torch.contiguous_format, torch.channels_last):
        both = image.contiguous(memory_format=order), grid
        ours, torchs = (
            lambda *inputs, module=module: module.grid_sample(
                *inputs, "bilinear", padding_mode, False
            )
            for module in (functional, F)
        )
        assert_close(ours(*both), torchs(*both))
        for found, exact in zip(
            differentiate(ours, both, grad), differentiate(torchs, both, grad), strict=True
        ):
            assert_gradient_agrees(found, exact)


class NoCompiling:
    is_in_a_hurry = True

    def between_steps(self):
        pass

    def before_compiling(self):
        raise AssertionError("A kernel was loaded.")


def augment(image):
    with observed_by(NoCompiling()):
        gk.transform(image, [1, 0.1, 0, 0, 1, 3])
        gk.warp(image, torch.zeros(1, *image.shape[2:], 2), mode="nearest")
        gk.resize(image, (31, 90))


@pytest.mark.lengthy
def test_a_fork_inherits_a_warm_up():
    image = torch.zeros(1, 50, 60, 2, dtype=torch.int16).movedim(-1, 1)
    gk.warm_up(image)
    child = multiprocessing.get_context("fork").Process(target=augment, args=[image])
    child.start()
    child.join()
    assert child.exitcode == 0
