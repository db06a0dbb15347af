"""Runs tasks on the CPU, reading and writing shared memory in place."""

import ctypes
import math
import mmap
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import torch

from gridwarp_kernels.batch import KernelCall, gradients, run_batch
from gridwarp_service.protocol import ArrayRef, Backend, Task
from gridwarp_service.worker import jpegs
from gridwarp_service.worker.clients import MappedClients

Tensors = dict[ArrayRef, torch.Tensor]

_HALVES = (torch.float16, torch.bfloat16)


class Executor:
    """Turns one lane's tasks into calls of the kernel library. `CudaExecutor` adds the copies."""

    def __init__(
        self, memory: mmap.mmap, device: torch.device, backend: Backend, resident_bytes: int = 0
    ) -> None:
        self._memory = memory
        self._device = device
        self._backend = backend
        # Beyond the resident pages, free memory goes back to the system, which clears it.
        self._reused_bytes = resident_bytes if hasattr(mmap, "MADV_REMOVE") else len(memory)
        # The lowest free address is always taken, so steady traffic names the same few arrays.
        self._in_arena = lru_cache(maxsize=1024)(partial(_tensor_in, memory))
        self.clients = MappedClients()

    def run(self, tasks: Sequence[Task]) -> None:
        """Run the tasks, and return once all their outputs are in shared memory."""
        inputs, outputs = self._view(tasks)
        for ref, out in outputs.items():
            # Reused memory holds other callers' pixels, which a kernel that skips one would leak.
            if ref.offset < self._reused_bytes and not ref.memory:
                ctypes.memset(out.data_ptr(), 0, out.nbytes)
        self._launch(tasks, inputs | outputs | self._decode(tasks))
        self._encode(tasks, outputs)

    def catch_up(self) -> None:
        """Wait for the kernels that were launched so far."""

    def wait(self) -> None:
        """Wait for every copy and kernel that `run` started, even if it raised."""

    def make_room(self) -> None:
        """Free the device memory that is cached between batches."""

    def held_bytes(self) -> int | None:
        """Return the GPU memory that the worker holds, or None on the CPU."""
        return None

    def _view(self, tasks: Sequence[Task]) -> tuple[Tensors, Tensors]:
        """View the tasks' inputs and their outputs as tensors over shared memory, each once."""
        inputs, outputs, view = {}, {}, self._tensor
        for task in tasks:
            for ref in (*task.inputs, task.grad) if task.grad else task.inputs:
                inputs[ref] = view(ref)
            for ref in task.outputs.values():
                outputs[ref] = view(ref)
        return inputs, outputs

    def _tensor(self, ref: ArrayRef) -> torch.Tensor:
        return _tensor_in(self.clients.map(ref.memory), ref) if ref.memory else self._in_arena(ref)

    def _bytes(self, ref: ArrayRef) -> torch.Tensor:
        """View a uint8 array's memory as flat bytes, to read or write a JPEG file there."""
        count = math.prod(ref.shape)
        return torch.frombuffer(self._memory, dtype=torch.uint8, count=count, offset=ref.offset)

    def _decode(self, tasks: Sequence[Task]) -> Tensors:
        """Decode the images that came as JPEG files, onto the device."""
        files = {task.inputs[0]: task.jpeg_input for task in tasks if task.jpeg_input}
        if not files:
            return {}
        contents = [self._bytes(ref)[: file.nbytes] for ref, file in files.items()]
        images = map(jpegs.upright, jpegs.decode(contents, self._device), files.values())
        return dict(zip(files, images, strict=True))

    def _encode(self, tasks: Sequence[Task], results: Tensors) -> None:
        for task in tasks:
            if task.jpeg_quality:
                ref = task.outputs["out"]
                jpegs.encode(results[ref], task.jpeg_quality, self._bytes(ref))

    def _launch(self, tasks: Sequence[Task], tensors: Tensors) -> None:
        by_precision: dict[torch.dtype | None, list[KernelCall]] = defaultdict(list)
        for task in tasks:
            if task.grad:
                self._differentiate(task, tensors[task.grad], tensors)
                continue
            call = _as_call(task, tensors)
            is_half = call.out.dtype in _HALVES
            by_precision[call.out.dtype if is_half else None].append(call)
        for half, calls in by_precision.items():
            with torch.autocast(self._device.type, half) if half else nullcontext():
                run_batch(calls, backend=self._backend)

    def _differentiate(self, task: Task, grad: torch.Tensor, tensors: Tensors) -> None:
        inputs, options = [tensors[ref] for ref in task.inputs], dict(task.options)
        outputs = [tensors[ref] for ref in task.outputs.values()]
        if "grad_matrix" in task.outputs:
            inputs.append(outputs[-1].new_tensor(options.pop("matrix")).view_as(outputs[-1]))
        # A gradient is rounded to its input's dtype, which must not be coarser than `precision`.
        widened = tuple(_widen(x, out.dtype) for x, out in zip(inputs, outputs, strict=True))
        results = gradients(task.kernel, widened, options, grad, self._backend)
        for out, result in zip(outputs, results, strict=True):
            out.copy_(result)


def _tensor_in(memory: mmap.mmap, ref: ArrayRef) -> torch.Tensor:
    dtype, count = getattr(torch, ref.dtype), math.prod(ref.shape)
    flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=ref.offset)
    return flat.as_strided(ref.shape, ref.strides)


def _widen(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert a tensor so that its gradient is rounded only once on its way to `dtype`."""
    if dtype == torch.float64:
        return tensor.double()
    is_other_half = tensor.dtype in _HALVES and tensor.dtype != dtype
    return tensor.float() if is_other_half else tensor


def _as_call(task: Task, tensors: Tensors) -> KernelCall:
    inputs = tuple(tensors[ref] for ref in task.inputs)
    outputs = {name: tensors[ref] for name, ref in task.outputs.items()}
    options = task.options | {"out_dtype": outputs["out"].dtype}
    key = None if task.jpeg_input else task.key  # A decoder chooses its own strides.
    return KernelCall(task.kernel, inputs, options, **outputs, key=key)
