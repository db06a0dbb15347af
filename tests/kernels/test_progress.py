"""An observed call goes in steps, which change no bit, and between which it can be stopped."""

import pytest
import torch

from gridwarp_kernels import batch
from gridwarp_kernels._backends.cpu import jobs
from gridwarp_kernels._tasks.caches import clear_plan_caches

RANDOM = torch.Generator().manual_seed(0)
IMAGE = torch.rand(3, 2, 19, 21, generator=RANDOM)
FLOW = 6 * torch.randn(3, 19, 21, 2, generator=RANDOM)
CALLS = {
    "warp": ("warp", (IMAGE, FLOW), {}),
    "antialiased": ("warp", (IMAGE, FLOW / 9), {"antialias": True}),
    "transform": ("transform", (IMAGE, torch.eye(3) + 0.01), {"mode": "bicubic"}),
    "resize": ("resize", (IMAGE.repeat(1, 1, 2, 2),), {"size": (19, 21)}),
    "splat": ("splat", (IMAGE, FLOW), {}),
}
each_call = pytest.mark.parametrize(("op", "inputs", "options"), CALLS.values(), ids=CALLS)


class StopError(Exception):
    pass


class Counter:
    def __init__(self, is_in_a_hurry=False, patience=None):
        self.is_in_a_hurry, self._patience = is_in_a_hurry, patience
        self.steps = 0

    def between_steps(self):
        self.steps += 1
        if self.steps == self._patience:
            raise StopError

    def before_compiling(self):
        pass


@pytest.fixture
def shorten_steps(monkeypatch, target):
    def shorten():
        monkeypatch.setattr(jobs, "_STEP", 1)
        clear_plan_caches()  # A job decides whether it is one step when it is planned.
        if target.backend == "triton":
            monkeypatch.setattr("gridwarp_kernels._backends.triton.launch._STEP_TAPS", 1)

    yield shorten
    clear_plan_caches()


def run(target, op, inputs, options, observer):
    """Two calls that share a launch."""
    inputs, options = tuple(map(target.move, inputs)), options | fixed_order(op)
    outs = target.move(torch.zeros(2, *IMAGE.shape))
    with batch.observed_by(observer):
        batch.run_batch(
            [batch.KernelCall(op, inputs, options, out) for out in outs], target.backend
        )
    return outs


def differentiate(target, op, inputs, options, observer):
    inputs, options = list(map(target.move, inputs)), options | fixed_order(op)
    with batch.observed_by(observer):
        return batch.gradients(op, inputs, options, target.move(IMAGE), target.backend)


def fixed_order(op):
    return {} if op == "resize" else {"deterministic": True}


@pytest.mark.lengthy
@each_call
def test_steps_change_no_bit(target, shorten_steps, op, inputs, options):
    whole = run(target, op, inputs, options, few := Counter(is_in_a_hurry=True))
    shorten_steps()
    assert run(target, op, inputs, options, many := Counter()).equal(whole)
    assert many.steps > few.steps


@pytest.mark.lengthy
@each_call
def test_steps_change_no_bit_of_a_gradient(default_target, op, inputs, options):
    whole = differentiate(default_target, op, inputs, options, few := Counter(is_in_a_hurry=True))
    stepped = differentiate(default_target, op, inputs, options, many := Counter())
    assert all(map(torch.equal, stepped, whole))
    assert many.steps > few.steps


@each_call
def test_the_references_gradients_can_be_observed(op, inputs, options):
    whole = batch.gradients(op, inputs, options, IMAGE, "reference")
    with batch.observed_by(Counter()):
        assert all(
            map(torch.equal, batch.gradients(op, inputs, options, IMAGE, "reference"), whole)
        )


def test_antialiasing_takes_steps_of_many_rows():
    """Threads take the GIL between steps, so a step for every row or two would hold them up."""
    image, map = torch.zeros(1, 3, 8, 8), torch.zeros(1, 360, 640, 2)
    call = batch.KernelCall("remap", (image, map), {"antialias": True}, torch.empty(1, 3, 360, 640))
    with batch.observed_by(observer := Counter(is_in_a_hurry=True)):
        batch.run_batch([call], "cpu")
    assert 360 / 24 <= observer.steps <= 360 / 4


def test_a_call_can_be_stopped_part_way(target, shorten_steps):
    shorten_steps()
    out = target.move(torch.full_like(IMAGE, torch.nan))
    call = batch.KernelCall("warp", (target.move(IMAGE), target.move(FLOW)), {}, out)
    observer = Counter(is_in_a_hurry=target.backend != "reference", patience=3)
    with pytest.raises(StopError), batch.observed_by(observer):
        batch.run_batch([call], target.backend)
    assert out[-1].isnan().all()
    assert out[0].isnan().all() == (target.backend == "reference")
