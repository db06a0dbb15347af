"""Lets a caller follow a long call and stop it, and keep compiling away from a thread."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Observer(Protocol):
    """Follows a call. What either method raises ends it, and leaves its outputs partly written."""

    is_in_a_hurry: bool
    """Whether the call is short, and so not worth following through each of torch's own ops."""

    def between_steps(self) -> None:
        """Called after at most a fraction of a second of work, from any of the call's threads."""

    def before_compiling(self) -> None:
        """Called when a kernel is new to this process, and must be compiled or read from disk."""


_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(observer: Observer) -> Iterator[None]:
    """Report on the calls that this thread makes in the block. No result changes."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


@contextlib.contextmanager
def op_by_op() -> Iterator[None]:
    """Make a step of each torch op in the block, those of a backward pass included."""
    is_wanted = (observer := _observer.get()) and not observer.is_in_a_hurry
    with _OpByOp() if is_wanted else contextlib.nullcontext():  # type: ignore[no-untyped-call]
        yield


class _OpByOp(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        between_steps()
        # Without the private `_op_dk`, one of our ops has only the steps of its own kernels.
        if op.namespace != "gridwarp" or not hasattr(op, "_op_dk"):
            return op(*args, **kwargs or {})
        with self:  # torch would hide the ops that ours call.
            return op._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **kwargs or {})


def is_observed() -> bool:
    return _observer.get() is not None


def between_steps() -> None:
    if observer := _observer.get():
        observer.between_steps()


def before_compiling() -> None:
    if observer := _observer.get():
        observer.before_compiling()
