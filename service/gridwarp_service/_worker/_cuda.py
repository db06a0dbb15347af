"""Runs tasks on a GPU, copying straight between shared memory and the device."""

import contextlib
import logging
import mmap
import threading
from collections.abc import Sequence

import torch

from gridwarp_service._protocol import Backend, Task
from gridwarp_service._worker._executor import Executor
from gridwarp_service._worker._hot_fields import HotFields

logger = logging.getLogger("gridwarp")


def pin(memory: mmap.mmap, nbytes: int) -> None:
    """Page-lock the start of the arena, so that copies need no staging and do not block."""
    if nbytes == 0:
        return
    address = torch.frombuffer(memory, dtype=torch.uint8).data_ptr()
    runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
    if status := int(runtime.cudaHostRegister(address, nbytes, 0)):
        logger.warning("Copies will be slower: pinning memory failed with CUDA error %d.", status)
        # CUDA keeps the error for the next launch to report, so spend one on clearing it.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device="cuda")


class CudaExecutor(Executor):
    """One lane's executor.

    Each lane copies on a stream of its own, so its transfers overlap the other lane's kernels and
    transfers. All kernels run on the default stream, where tables that the library caches on the
    device are safe to share.
    """

    _launching = threading.Lock()

    def __init__(self, memory: mmap.mmap, device: str, backend: Backend, fields: HotFields) -> None:
        super().__init__(memory, device, backend)
        self._fields = fields
        torch.cuda.set_device(self._device)  # The current device belongs to the calling thread.
        self._copies = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        self._kernels = torch.cuda.default_stream(self._device)

    def run(self, tasks: Sequence[Task]) -> None:
        inputs, outputs = self._view(tasks)
        staged = self._fields.find(inputs)
        # Both calls keep the strides of dense tensors, so each transfer is one plain copy.
        with torch.cuda.stream(self._copies):
            for ref in inputs.keys() - staged.keys():
                staged[ref] = inputs[ref].to(self._device, non_blocking=True)
            for ref, host in outputs.items():
                staged[ref] = torch.empty_like(host, device=self._device)
        with self._launching:
            self._kernels.wait_stream(self._copies)
            self._launch(tasks, staged)
            self._copies.wait_stream(self._kernels)
        with torch.cuda.stream(self._copies):
            for ref, host in outputs.items():
                host.copy_(staged[ref], non_blocking=True)
        # `staged` outlives this wait, so the allocator need not be told about the second stream.
        self._copies.synchronize()
        # Not sooner: the other lane does not wait for this one's copies.
        self._fields.keep(staged)

    def wait(self) -> None:
        torch.cuda.synchronize(self._device)

    def make_room(self) -> None:
        self._fields.clear()
        torch.cuda.empty_cache()

    def held_bytes(self) -> int:
        return torch.cuda.memory_reserved(self._device)
