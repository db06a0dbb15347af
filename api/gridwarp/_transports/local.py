"""The transport with no server: the service's own pipeline in this process, and a worker.

The service is imported, and its worker started, at the first call. That takes seconds, so all of a
process's local clients share one, and it runs until the last of them is closed or the process ends.
"""

import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.forks import PerProcess
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import GridwarpError

if TYPE_CHECKING:
    from gridwarp_service.server.local import LocalService

# Only worker processes import these, so their absence would otherwise surface late and obscurely.
_WORKER_PACKAGES = ("torch", "numba")


@contextmanager
def needing_the_service(purpose: str) -> Iterator[None]:
    """Guard imports of the service, so that a missing package gives the command to install it."""
    detail = f"{purpose} needs the `server` extra: pip install 'gridwarp[server]'"
    if not all(map(find_spec, _WORKER_PACKAGES)):
        raise GridwarpError(detail, code="missing_extra")
    try:
        yield
    except ModuleNotFoundError as error:
        raise GridwarpError(f"{detail} ({error})", code="missing_extra") from None


class _SharedService:
    """A process's one service, and the transports that have used it and are not closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._service: LocalService | None = None
        self._cleanup = ExitStack()

    def join(self, user: object) -> "LocalService":
        with self._lock:
            if self._service is None:
                with needing_the_service('Client("local")'):
                    from gridwarp_service.server.local import LocalService
                self._service = self._cleanup.enter_context(LocalService())
            self._users.add(user)
            return self._service

    def leave(self, user: object) -> None:
        with self._lock:
            if user in self._users:
                self._users.remove(user)
                if not self._users:
                    self._service = None
                    self._cleanup.close()


_shared: PerProcess[_SharedService] = PerProcess()


class LocalTransport:
    """Hands calls to the process's service, or to one that the caller keeps running."""

    def __init__(self, endpoint: Endpoint, service: "LocalService | None" = None) -> None:
        self._endpoint = endpoint
        self._service = service
        self._is_closed = False

    def send(self, call: Call, wanted: Future[None] | None = None) -> Reply:
        """Make one attempt. Another thread may end it by cancelling `wanted`."""
        if self._is_closed:  # A call of an abandoned `map` would start the worker again.
            raise _closed()
        service = self._service or _shared.get_or_open(_SharedService).join(self)
        answer = service.submit(call, self._endpoint.standing_headers | call.headers())
        if wanted:
            wanted.add_done_callback(lambda _: answer.cancel())
        try:
            reply = answer.result(self._endpoint.timeout)
            # Leaving the values where they lie saves `.numpy()` one of two copies.
            return reply if reply.is_in_place and service.has_memory_to_spare else reply.copied()
        except TimeoutError:
            raise self._endpoint.timed_out() from None
        except CancelledError:
            raise _closed() from None
        finally:
            answer.cancel()  # After a timeout or an interrupt, this withdraws the job.

    def close(self) -> None:
        self._is_closed = True
        if shared := _shared.get():
            shared.leave(self)


def _closed() -> GridwarpError:
    return GridwarpError("The client has been closed. Open another.", code="closed")
