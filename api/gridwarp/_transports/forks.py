"""Keep a forked child from using its parent's connections, or a gRPC that the fork has broken."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

from gridwarp.contract.errors import GridwarpError

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Holds a connection for the process that opened it. A child or a copy finds it empty.

    It has no lock, since a child could inherit one that is held.
    """

    def __init__(self) -> None:
        # By process id, for the servers that fork from C and run none of Python's hooks.
        self._held: dict[int, T] = {}
        _holders.add(self)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def get(self) -> T | None:
        return self._held.get(os.getpid())

    def get_or_open(self, open: Callable[[], T]) -> T:
        return self.get() or self._held.setdefault(os.getpid(), open())

    def replace(self, connection: T) -> T:
        self._held[os.getpid()] = connection
        return connection

    def take(self) -> T | None:
        return self._held.pop(os.getpid(), None)


class _GrpcState:
    """Whether gRPC works in this process.

    Its fork handlers mend the library for a child, but give up if any thread is inside it. The
    child may then hang, whatever its deadline, or abort, even on a channel of its own.
    """

    def __init__(self) -> None:
        self._was_used = False
        self._users: set[object] = set()
        self._has_other_users = False
        self._fault: str | None = None

    def check(self) -> None:
        if self._fault:
            raise GridwarpError(
                f"gRPC cannot work in this process, which was forked {self._fault}. Use the "
                "server's http(s):// URL, or start processes with `spawn`, as in "
                '`multiprocessing.get_context("spawn")` or '
                '`DataLoader(..., multiprocessing_context="spawn")`.',
                code="forked",
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.check()
        self._was_used = True
        self._users.add(user := object())
        try:
            yield
        finally:
            self._users.discard(user)

    def before_fork(self) -> None:
        self._has_other_users = "grpc" in sys.modules and _is_a_thread_in_grpc()

    def after_fork(self) -> None:
        handlers = os.environ.get("GRPC_ENABLE_FORK_SUPPORT") or "1"
        if self._users or self._has_other_users:
            self._fault = "while a gRPC call or an asyncio gRPC channel was open"
        elif self._was_used and handlers.lower() in ("0", "f", "false", "n", "no"):
            self._fault = "after using gRPC with GRPC_ENABLE_FORK_SUPPORT off"


def _is_a_thread_in_grpc() -> bool:
    """Tell whether any thread is inside gRPC, even for the program's own channels or servers."""
    # `grpc.aio` polls on a thread that has no Python frame of its own, so only its name tells.
    if any("_poll_wrapper" in thread.name for thread in threading.enumerate()):
        return True
    modules = (frame.f_globals.get("__name__") for frame in sys._current_frames().values())
    return any(module in ("grpc._channel", "grpc._server") for module in modules)


def _set_connections_aside() -> None:
    """Keep inherited connections alive but unused. Closing one could end it for the parent too."""
    for holder in _holders:
        _inherited.extend(holder._held.values())
        holder._held.clear()


_holders: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()
_inherited: list[object] = []
grpc_state = _GrpcState()

if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_set_connections_aside)
    os.register_at_fork(before=grpc_state.before_fork, after_in_child=grpc_state.after_fork)
