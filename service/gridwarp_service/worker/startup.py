"""Starts a worker: opens its device, checks the backend's kernels, and gives each lane a thread."""

import contextlib
import gc
import logging
import mmap
import os
import resource
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import psutil
import torch

import gridwarp_kernels as kernels
from gridwarp_kernels.batch import observed_by
from gridwarp_service.protocol import (
    Backend,
    Ready,
    StartupError,
    UnusableDeviceError,
    WorkerConfig,
    pack,
    receive,
)
from gridwarp_service.worker import jpegs
from gridwarp_service.worker.batches import Lane
from gridwarp_service.worker.causes import cause_of
from gridwarp_service.worker.cpu import Executor
from gridwarp_service.worker.cuda import CudaExecutor, FieldCache, pin
from gridwarp_service.worker.gpu import Gpu

logger = logging.getLogger("gridwarp")

_COMPILER_BYTES = 384 * 2**20
_BYTES_PER_THREAD = 48 * 2**20
_STACK_BYTES = 8 * 2**20
_GIL_SWITCH_SECONDS = 2e-4

# The check's image. Odd, so that partial blocks run; small, for Triton's slow interpreter.
_HEIGHT, _WIDTH = 19, 45
# The kernels' documented accuracy, for float values in 0..1.
_FLOW_ERROR = 4e-6
_COORDINATE_ERROR = _FLOW_ERROR + 4 * 2**-24 * _WIDTH


def run_worker(connections: list[socket.socket]) -> None:
    """Tell the hub whether the device can serve. If so, serve each lane until the process ends."""
    with connections[0].makefile("rb") as reader:
        config: WorkerConfig = receive(reader)
    memory = mmap.mmap(config.arena_fd, 0)
    try:
        ready = _open_device(config, memory)
    except StartupError as error:
        connections[0].sendall(pack(error))
        return
    # Compiling is mostly Python, and must not hold up the other lanes. A small job asks for the GIL
    # dozens of times, and by default would wait 5 ms for it each time.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    gc.freeze()  # A full collection of the libraries' objects would hold the GIL for 0.1 s.
    connections[0].sendall(pack(ready))
    _run_lanes(config, memory, ready.backend, connections)


def _run_lanes(
    config: WorkerConfig, memory: mmap.mmap, backend: Backend, connections: list[socket.socket]
) -> NoReturn:
    fields = FieldCache(config.field_bytes)
    locks = [threading.Lock() for _ in config.lanes]
    launching = {kind: threading.Lock() for kind in config.lanes}

    def run_lane(index: int) -> NoReturn:
        kind = config.lanes[index]
        # Only the side lane, whose jobs are short themselves, may pause the short lanes.
        others = zip(locks, config.lanes, strict=True)
        rivals = [lock for lock, other in others if kind == "side" or other != "short"]
        try:
            torch.set_num_threads(config.threads)  # OpenMP keeps this for each thread.
            if config.device == "cpu":
                executor = Executor(memory, torch.device("cpu"), backend, config.resident_bytes)
            else:
                gpu = Gpu(config.device)
                executor = CudaExecutor(memory, gpu, backend, fields, launching[kind])
            Lane(kind, executor, locks[index], rivals).serve(connections[index])
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            logger.exception("The worker on %s cannot go on.", config.device)
            os._exit(1)  # This works from any thread, and does not unwind through a broken driver.

    for index in range(len(connections) - 1):
        threading.Thread(target=run_lane, args=(index,), daemon=True).start()
    run_lane(len(connections) - 1)


def _open_device(config: WorkerConfig, memory: mmap.mmap) -> Ready:
    """Prepare and check the device, or raise a `StartupError` that says why it cannot serve."""
    torch.set_num_threads(config.threads)
    if config.device == "cpu":
        _check_codecs(config, torch.device("cpu"))
        backend = _choose_backend(config, torch.device("cpu"), suited="cpu")
        _limit_heap(config)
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


def _limit_heap(config: WorkerConfig) -> None:
    """Cap the heap, so that a job far above its estimate fails to allocate and kills nothing."""
    if sys.platform == "linux":
        used = psutil.Process().memory_info().data
        for_threads = config.threads * (_BYTES_PER_THREAD + len(config.lanes) * _STACK_BYTES)
        limit = used + _COMPILER_BYTES + for_threads + config.heap_bytes
        with contextlib.suppress(ValueError):  # A stricter limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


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
    """Resolve "auto" to `suited`, and check the backend. This also compiles the common kernels."""
    backend = suited if config.backend == "auto" else config.backend
    try:
        # The library records which kernels are compiled only while it has an observer.
        with observed_by(_PassiveObserver()):
            _check_kernels(backend, device)
    except Exception as error:
        failure = f"The {backend} backend failed its start-up check on {config.device}"
        if config.backend == "auto":  # The server falls back, so only the log shows the details.
            logger.exception("%s.", failure)
        raise StartupError(f"{failure}: {cause_of(error)}") from None
    return backend


class _PassiveObserver:
    """An `Observer` that lets every call run to its end."""

    is_in_a_hurry = False

    def between_steps(self) -> None: ...

    def before_compiling(self) -> None: ...


def _check_kernels(backend: str, device: torch.device) -> None:
    for name, call, tolerance in _common_calls(device):
        actual, expected = call(backend=backend), call(backend="reference")
        error = (actual.cpu().double() - expected.cpu().double()).abs().max().item()
        if not error <= tolerance:  # NaN must fail too.
            raise ArithmeticError(f"{name} differs from the reference by {error:.3g}")


def _common_calls(device: torch.device) -> Iterator[tuple[str, Callable[..., Any], float]]:
    """Yield the name, call and tolerance of common requests, on RGB as decoders interleave it."""
    random = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    floats = random(1, _HEIGHT, _WIDTH, 3).to(device).permute(0, 3, 1, 2)
    octets = (255 * floats).to(torch.uint8)
    grid = (2.2 * random(1, _HEIGHT, _WIDTH, 2) - 1.1).to(device)
    flow = 4 * grid
    matrix = torch.tensor([[0.9, 0.2, 1.5], [-0.2, 0.9, 2.5]], dtype=torch.float64)

    yield "uint8 warp", partial(kernels.warp, octets, flow), 1
    yield "uint8 bicubic warp", partial(kernels.warp, octets, flow, mode="bicubic"), 1
    yield "fp32 warp", partial(kernels.warp, floats, flow), _FLOW_ERROR
    yield "fp32 grid_sample", partial(kernels.grid_sample, floats, grid), _COORDINATE_ERROR
    yield "uint8 transform", partial(kernels.transform, octets, matrix), 1
    yield "uint8 resize", partial(kernels.resize, octets, size=(8, 21)), 2
