"""The start-up check: warm the common kernels, and trust a backend only if it gets them right."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

import gridwarp_kernels as kernels
from gridwarp_service._protocol import Backend
from gridwarp_service._settings import StartupError

logger = logging.getLogger("gridwarp")

# Odd, so that partial blocks run; small, so that Triton's interpreter gets through them too.
_HEIGHT, _WIDTH = 19, 45
# The kernels' documented accuracy, for float values in 0..1.
_FLOW_ERROR = 4e-6
_COORDINATE_ERROR = _FLOW_ERROR + 4 * 2**-24 * _WIDTH


class _Case(NamedTuple):
    name: str
    run: Callable[..., Any]
    tolerance: float


def choose_backend(device: torch.device, wanted: Backend) -> Backend:
    """Settle "auto", and raise `StartupError` if the backend fails its check."""
    suited: Backend = "triton" if device.type == "cuda" else "cpu"
    backend = suited if wanted == "auto" else wanted
    try:
        _check(backend, device)
    except Exception as error:
        failure = f"The {backend} backend failed its start-up check on {device}"
        if wanted == "auto":  # The server will carry on, so the log must tell the whole story.
            logger.exception("%s.", failure)
        raise StartupError(f"{failure}: {_summary(error)}") from None
    return backend


def _check(backend: str, device: torch.device) -> None:
    for case in _cases(device):
        actual, expected = case.run(backend=backend), case.run(backend="reference")
        error = (actual.cpu().double() - expected.cpu().double()).abs().max().item()
        if not error <= case.tolerance:  # NaN must fail too.
            raise ArithmeticError(f"{case.name} differs from the reference by {error:.3g}")


def _cases(device: torch.device) -> Iterator[_Case]:
    """The calls that most requests make, on interleaved RGB as decoders give it."""
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    floats = random(1, _HEIGHT, _WIDTH, 3).to(device).permute(0, 3, 1, 2)
    octets = (255 * floats).to(torch.uint8)
    grid = (2.2 * random(1, _HEIGHT, _WIDTH, 2) - 1.1).to(device)
    flow = 4 * grid
    matrix = torch.tensor([[0.9, 0.2, 1.5], [-0.2, 0.9, 2.5]], dtype=torch.float64)

    yield _Case("uint8 warp", partial(kernels.warp, octets, flow), 1)
    yield _Case("uint8 bicubic warp", partial(kernels.warp, octets, flow, mode="bicubic"), 1)
    yield _Case("fp32 warp", partial(kernels.warp, floats, flow), _FLOW_ERROR)
    yield _Case("fp32 grid_sample", partial(kernels.grid_sample, floats, grid), _COORDINATE_ERROR)
    yield _Case("uint8 transform", partial(kernels.transform, octets, matrix), 1)
    yield _Case("uint8 resize", partial(kernels.resize, octets, size=(8, 21)), 2)


def _summary(error: Exception) -> str:
    """One line of an error; a compiler's has its cause last, under a listing."""
    last_line = str(error).strip().rpartition("\n")[2].rstrip(".")
    return f"{last_line or type(error).__name__}."
