"""The stored fields that a GPU worker keeps on its device, so that they are copied there once."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from torch import Tensor

from gridwarp_service.protocol import ArrayRef


class FieldCache:
    """The most recently used copies, up to a number of bytes. All of a worker's lanes share it.

    A copy is found by its whole `ArrayRef`. That includes the hash of the field's content, so it
    cannot go stale, and the hub need not say when it drops a field.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._nbytes = 0
        self._copies: OrderedDict[ArrayRef, Tensor] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, refs: Iterable[ArrayRef]) -> dict[ArrayRef, Tensor]:
        """The copies that there are of these arrays."""
        with self._lock:
            return {ref: self._copies[ref] for ref in refs if ref in self._copies}

    def keep(self, used: Mapping[ArrayRef, Tensor]) -> None:
        """Remember the stored fields among a batch's tensors, and forget the least recent."""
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
