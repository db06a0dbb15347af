"""The start-up check: open the device, and trust a backend only if its kernels are right."""

import logging
import mmap
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

import gridwarp_kernels as kernels
from gridwarp_kernels.batch import observed_by
from gridwarp_service.protocol import (
    Backend,
    Ready,
    StartupError,
    UnusableDeviceError,
    WorkerConfig,
)
from gridwarp_service.worker import jpegs
from gridwarp_service.worker.causes import cause_of
from gridwarp_service.worker.cuda import pin
from gridwarp_service.worker.gpu import Gpu
from gridwarp_service.worker.limits import limit_heap
from gridwarp_service.worker.progress import Progress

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


def start(config: WorkerConfig, memory: mmap.mmap) -> Ready:
    """Make the device fit to serve, or raise a `StartupError` that says why it is not."""
    torch.set_num_threads(config.threads)
    if config.device == "cpu":
        _check_codecs(config, torch.device("cpu"))
        backend = _choose_backend(config, torch.device("cpu"), suited="cpu")
        limit_heap(config.heap_bytes, config.threads, len(config.lanes))
        return Ready(backend, "CPU")
    gpu = Gpu(config.device)
    try:
        gpu.select()
        pin(gpu, memory, config.resident_bytes)
        # The first launch shows whether this build of torch has code for the card.
        torch.ones(1, device=gpu.device).item()
        name = gpu.describe()["name"]
    except Exception as error:
        raise UnusableDeviceError(
            f"Device {config.device} is unusable: {cause_of(error)}"
        ) from None
    _check_codecs(config, gpu.device)
    return Ready(_choose_backend(config, gpu.device, suited="triton"), name)


def _check_codecs(config: WorkerConfig, device: torch.device) -> None:
    try:
        if config.codecs == "device":
            jpegs.check(device)
    except Exception as error:
        raise UnusableDeviceError(
            f"`codecs=device` does not work on {config.device}: {cause_of(error)} "
            "Install torchcodec from the index that PyTorch came from, or set `codecs=host`."
        ) from None


def _choose_backend(config: WorkerConfig, device: torch.device, suited: Backend) -> Backend:
    """Settle "auto", and check the backend. This also compiles the common kernels."""
    backend = suited if config.backend == "auto" else config.backend
    try:
        # The library notes which kernels are ready only where it is observed.
        with observed_by(Progress("side", lambda: True, lambda: None)):
            _check(backend, device)
    except Exception as error:
        failure = f"The {backend} backend failed its start-up check on {config.device}"
        if config.backend == "auto":  # The server will carry on, so the log must tell it all.
            logger.exception("%s.", failure)
        raise StartupError(f"{failure}: {cause_of(error)}") from None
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
