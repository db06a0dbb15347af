"""A result whose values still lie in shared memory, which a transport on this node has lent it."""

import os
import weakref
from typing import Any

from gridwarp._results.result import Result, Traits
from gridwarp.contract.calls import Reply
from gridwarp.contract.options import Options


class LentResult(Result):
    """`numpy` copies straight from that memory. Whatever needs the whole file gives it back."""

    def __init__(self, reply: Reply, options: Options, source: Traits) -> None:
        super().__init__(b"", reply, options, source)
        self._pieces = tuple(reply.files[0].pieces)
        _borrowers[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pieces": (self._file,)}


def _give_all_back() -> None:
    """Copy the values out before a fork, or the parent's later calls would change the child's."""
    for reference in _borrowers.valuerefs():
        if result := reference():
            result._pieces = (result._file,)


_borrowers: weakref.WeakValueDictionary[int, LentResult] = weakref.WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_give_all_back)
