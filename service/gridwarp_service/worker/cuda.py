"""Runs tasks on a GPU, copying straight between shared memory and the device."""

import contextlib
import logging
import mmap
import threading
from collections.abc import Sequence

import torch

from gridwarp_service.protocol import Backend, Task
from gridwarp_service.worker.executor import Executor
from gridwarp_service.worker.field_cache import FieldCache
from gridwarp_service.worker.gpu import Gpu

logger = logging.getLogger("gridwarp")


def pin(gpu: Gpu, memory: mmap.mmap, nbytes: int) -> None:
    """Page-lock the start of the arena, so that copies need no staging and do not block."""
    if nbytes == 0:
        return
    address = torch.frombuffer(memory, dtype=torch.uint8).data_ptr()
    if status := gpu.register(address, nbytes):
        logger.warning("Copies will be slower: pinning memory failed with CUDA error %d.", status)
        # CUDA keeps the error for the next launch to report, so spend one on clearing it.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=gpu.device)


class CudaExecutor(Executor):
    """One lane's executor.

    Each lane copies on a stream of its own, so its transfers overlap the others' kernels and
    transfers. All kernels run on the default stream, where tables that the library caches on the
    device are safe to share.
    """

    def __init__(
        self,
        memory: mmap.mmap,
        gpu: Gpu,
        backend: Backend,
        fields: FieldCache,
        launching: threading.Lock,
    ) -> None:
        """Lanes that share `launching` take turns, so that neither's result waits for both."""
        super().__init__(memory, gpu.device, backend)
        self._gpu = gpu
        self._fields = fields
        self._launching = launching
        gpu.select()  # The current device belongs to the calling thread.
        self._copies = gpu.new_stream()
        self._kernels = gpu.default_stream()

    def run(self, tasks: Sequence[Task]) -> None:
        gpu = self._gpu
        inputs, outputs = self._view(tasks)
        staged = self._fields.find(inputs)
        with gpu.using(self._copies):
            staged |= self._decode(tasks)
            # A dense tensor's strides are kept, so each transfer is one plain copy.
            for ref in inputs.keys() - staged.keys():
                staged[ref] = gpu.empty_like(inputs[ref])
                gpu.copy(staged[ref], inputs[ref])
            for ref, host in outputs.items():
                # It has held other callers' pixels, which a kernel that skips one must not leak.
                staged[ref] = gpu.empty_like(host).zero_()
        with self._launching:
            self._kernels.wait_stream(self._copies)
            with gpu.using(self._kernels):
                self._launch(tasks, staged)
            self._copies.wait_stream(self._kernels)
        to_encode = {task.outputs["out"] for task in tasks if task.jpeg_quality}
        with gpu.using(self._copies):
            for ref in outputs.keys() - to_encode:
                gpu.copy(outputs[ref], staged[ref])
            # `staged` outlives this wait, so the allocator need not be told of the second stream.
            self._copies.synchronize()
            self._encode(tasks, staged)
        # Not sooner: the other lanes do not wait for this one's copies.
        self._fields.keep(staged)

    def catch_up(self) -> None:
        self._kernels.synchronize()

    def wait(self) -> None:
        self._gpu.synchronize()

    def make_room(self) -> None:
        self._fields.clear()
        self._gpu.empty_cache()

    def held_bytes(self) -> int:
        return self._gpu.reserved_bytes()
