"""Runs tasks on a GPU, copying straight between shared memory and the device."""

import contextlib
import logging
import mmap
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from gridwarp_service.protocol import ArrayRef, Backend, Task
from gridwarp_service.worker.cpu import Executor
from gridwarp_service.worker.gpu import Gpu

logger = logging.getLogger("gridwarp")


def pin(gpu: Gpu, memory: mmap.mmap, nbytes: int) -> None:
    """Page-lock the start of the arena, so that copies need no staging and do not block."""
    if nbytes == 0:
        return
    address = torch.frombuffer(memory, dtype=torch.uint8).data_ptr()
    if status := gpu.register(address, nbytes):
        logger.warning("Copies will be slower: pinning memory failed with CUDA error %d.", status)
        # CUDA reports the error again at the next launch, so clear it with a dummy launch.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=gpu.device)


class FieldCache:
    """Keeps the most recently used stored fields on the GPU, so that each is copied there once.

    All of a worker's lanes share it. A copy's key is its whole `ArrayRef`, which includes the hash
    of the field's content. So a copy cannot go stale, and the hub need not say when it drops one.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._nbytes = 0
        self._copies: OrderedDict[ArrayRef, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, refs: Iterable[ArrayRef]) -> dict[ArrayRef, Tensor]:
        """Return the copies of those arrays that are cached."""
        with self._lock:
            return {ref: self._copies[ref] for ref in refs if ref in self._copies}

    def keep(self, used: Mapping[ArrayRef, Tensor]) -> None:
        """Cache the stored fields among a batch's tensors, and evict the least recently used."""
        with self._lock:
            for ref, copy in used.items():
                if ref in self._copies:
                    self._copies.move_to_end(ref)
                elif ref.field_id and copy.nbytes <= self._capacity:
                    self._copies[ref] = copy
                    self._nbytes += copy.nbytes
            while self._nbytes > self._capacity:
                self._nbytes -= self._copies.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with self._lock:
            self._copies.clear()
            self._nbytes = 0


class CudaExecutor(Executor):
    """Runs one lane's tasks on a GPU.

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
        """Open a lane's streams, on the thread that will run it.

        Lanes that share the `launching` lock queue their kernels one batch at a time. Interleaved,
        each batch's result would have to wait for both batches' kernels.
        """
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
        # Share the fields only after the copies have ended, since other lanes do not wait for them.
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
