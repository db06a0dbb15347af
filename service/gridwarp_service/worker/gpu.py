"""Every call that the service makes to `torch.cuda`. Tests without a GPU replace this class.

It is apart from `cuda.py` so that the survey need not import the kernel library, which is slow.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.cuda import Stream


class Gpu:
    """One CUDA device. It only forwards calls, and its callers order the copies and waits."""

    def __init__(self, name: str) -> None:
        self.device = torch.device(name)

    @staticmethod
    def count() -> int:
        """Count the GPUs. If torch can use none, this raises torch's own explanation."""
        torch.cuda.init()  # type: ignore[no-untyped-call]
        return torch.cuda.device_count()

    def describe(self) -> dict[str, Any]:
        """Return the fields of a `hub.devices.Card`."""
        card = torch.cuda.get_device_properties(self.device)
        capability = f"{card.major}.{card.minor}"
        return {"name": card.name, "memory_bytes": card.total_memory, "capability": capability}

    def select(self) -> None:
        """Make this the calling thread's device."""
        torch.cuda.set_device(self.device)

    def register(self, address: int, nbytes: int) -> int:
        """Page-lock host memory, and return CUDA's status."""
        runtime = torch.cuda.cudart()  # type: ignore[no-untyped-call]
        return int(runtime.cudaHostRegister(address, nbytes, 0))

    def new_stream(self) -> Stream:
        return Stream(self.device)  # type: ignore[no-untyped-call]

    def default_stream(self) -> Stream:
        return torch.cuda.default_stream(self.device)

    def using(self, stream: Stream) -> AbstractContextManager[None]:
        """Put a `with` block's allocations, copies and kernels on this stream."""
        return torch.cuda.stream(stream)

    def empty_like(self, host: Tensor) -> Tensor:
        return torch.empty_like(host, device=self.device)

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Queue a copy to or from the device."""
        target.copy_(source, non_blocking=True)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)

    def empty_cache(self) -> None:
        torch.cuda.empty_cache()

    def reserved_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.device)
