import gc
import importlib.util
import os
from typing import NamedTuple

import pytest
import torch

from tests.kernels import interpreter

CUDA = torch.cuda.is_available()
if not CUDA:
    # Triton reads this as it is imported, so it cannot wait for a fixture.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _quick_interpreter():
    if not CUDA and importlib.util.find_spec("triton"):
        interpreter.speed_up()


@pytest.fixture(scope="session", autouse=True)
def _quick_collections():
    """Spare the garbage collector all the objects that importing torch leaves."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_kernels(request, monkeypatch):
    """Most tests' inputs are so small that the drop-in would hand them to torch."""
    from gridwarp_kernels._ops import small_calls

    if not request.node.get_closest_marker("hands_over"):
        monkeypatch.setattr(small_calls, "MOST_WORK", 0)
        monkeypatch.setattr(small_calls, "MOST_WORK_WITH_GRADIENTS", 0)


class Target(NamedTuple):
    """A backend and the device it runs on. Takes and returns CPU tensors."""

    backend: str
    device: str

    def __call__(self, op, *inputs, **options):
        result = op(*map(self.move, inputs), backend=self.backend, **options)
        return tuple(t.cpu() for t in result) if isinstance(result, tuple) else result.cpu()

    def move(self, value):
        """Copy a tensor to the device with its strides, gaps and overlaps included."""
        if not isinstance(value, torch.Tensor) or self.device == "cpu":
            return value
        if value.requires_grad:
            return value.to(self.device)
        count = value.untyped_storage().nbytes() // value.element_size()
        whole = value.as_strided((count,), (1,), 0).to(self.device)
        return whole.as_strided(value.shape, value.stride(), value.storage_offset())


TARGETS = [
    pytest.param(Target("reference", "cpu"), id="reference"),
    pytest.param(Target("cpu", "cpu"), id="cpu"),
]
if CUDA:
    TARGETS += [
        pytest.param(Target(name, "cuda"), id=f"{name}-cuda", marks=pytest.mark.cuda)
        for name in ("triton", "reference")
    ]
else:
    marks = [pytest.mark.interpreted, pytest.mark.lengthy]
    TARGETS.append(pytest.param(Target("triton", "cpu"), id="triton", marks=marks))


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(params=[TARGETS[2 if CUDA else 1]])
def default_target(request):
    """What `backend="auto"` picks on the best device there is."""
    return request.param
