"""The transport for a server on the same node: a Unix socket, with pixels in shared memory."""

import json
import os
import select
import socket
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.forks import PerProcess
from gridwarp._transports.pool import Pool
from gridwarp.contract import shared_memory
from gridwarp.contract.calls import Call, File, Reply, bytes_in
from gridwarp.contract.errors import ServerError
from gridwarp.contract.shared_memory import GREETING, Memory, lay_out, write_line

# Memory cannot shrink, so a connection that has carried more than this is not kept.
_MAX_KEPT_BYTES = 2**28
_MAX_LENT = 8


class UnixTransport:
    """Gives each call in flight a connection, which has shared memory of its own."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool: PerProcess[_LendingPool] = PerProcess()

    def send(self, call: Call, wanted: Future[None] | None = None) -> Reply:
        """Make one attempt. Another thread may end it by cancelling `wanted`."""
        pool = self._pool.get_or_open(_LendingPool)
        try:
            connection = pool.take() or _Connection(self._endpoint)
            answer, end = connection.exchange(call, wanted)
        except TimeoutError as error:
            raise self._endpoint.timed_out() from error
        except OSError as error:
            raise self._endpoint.unreachable(error) from error
        if "problem" in answer:
            pool.put_if_open(connection)
            raise shared_memory.read_error(answer)
        return pool.lend_or_copy(
            shared_memory.read_reply(answer, connection.memory, end), connection
        )

    def close(self) -> None:
        if pool := self._pool.get():
            pool.close()


class _LendingPool(Pool["_Connection"]):
    """Also keeps a few connections aside while a result's values still lie in their memory."""

    def __init__(self) -> None:
        super().__init__()
        self._lent: weakref.WeakSet[_Connection] = weakref.WeakSet()

    def lend_or_copy(self, reply: Reply, connection: "_Connection") -> Reply:
        """Make a reply outlast the next call. Lending it saves `.numpy()` one of two copies."""
        if not (reply.is_in_place and len(self._lent) < _MAX_LENT and not connection.is_closed):
            reply = reply.copied()
            self.put_if_open(connection)
            return reply
        [(format, (header, values), target)] = reply.files
        self._lent.add(connection)
        array = np.frombuffer(values, np.uint8)
        weakref.finalize(array, self.put_if_open, connection).atexit = False
        return replace(reply, files=[File(format, [bytes(header), array.data], target)])

    def put_if_open(self, connection: "_Connection") -> None:
        self._lent.discard(connection)
        if not connection.is_closed:
            self.put(connection)


class _Connection:
    """Carries one call at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.is_closed = False
        self._endpoint = endpoint
        self._process = os.getpid()
        self._socket = socket.socket(socket.AF_UNIX)
        self._reader = self._socket.makefile("rb")
        self._memory: Memory | None = None

    @property
    def memory(self) -> Memory:
        """The memory that the server hands over. Asking for it the first time connects."""
        self._memory = self._memory or self._connect()
        return self._memory

    def is_open(self) -> bool:
        """Tell whether an idle connection is still open. It is readable once the server closes."""
        (events := select.poll()).register(self._socket, select.POLLIN)
        return not events.poll(0)

    def close(self) -> None:
        self.is_closed = True
        self._hang_up()
        self._reader.close()
        self._socket.close()

    def exchange(self, call: Call, wanted: Future[None] | None) -> tuple[dict[str, Any], int]:
        """Send a call. Give the line that answers it, and where the call ends in the memory."""
        is_reusable = False
        try:
            fields, end = self._write(call)
            if wanted:
                wanted.add_done_callback(lambda _: self._hang_up())
            headers = self._endpoint.standing_headers | call.headers()
            answer = self._ask({"op": call.op.route, "headers": headers, "fields": fields})
            while "needs" in answer:
                self.memory.grow(answer["needs"])
                answer = self._ask({})
            is_reusable = (
                (wanted is None or wanted.set_running_or_notify_cancel())
                and not shared_memory.ends_connection(answer.get("problem", {}).get("status", 200))
                and self.memory.nbytes <= _MAX_KEPT_BYTES
            )
            return answer, end
        finally:
            if not is_reusable:
                self.close()

    def _write(self, call: Call) -> tuple[list[tuple[Any, ...]], int]:
        texts, parts = call.as_form()
        fields, contents = [], []
        for name, part in [*((name, text.encode()) for name, text in texts.items()), *parts]:
            contents.append(content := np.asarray(bytes_in(part)))
            array = (part.dtype.str, part.shape) if isinstance(part, np.ndarray) else None
            fields.append((name, len(content), array))
        places, end = lay_out(map(len, contents))
        self.memory.grow(end)
        shared = np.asarray(self.memory.view(end))
        for content, place in zip(contents, places, strict=True):
            shared[place] = content  # Unlike a memoryview, NumPy lets other threads run meanwhile.
        return fields, end

    def _connect(self) -> Memory:
        self._socket.settimeout(self._endpoint.connect_timeout)
        self._socket.connect(self._endpoint.socket_path)
        self._socket.settimeout(self._endpoint.timeout)
        greeting, fds, _, _ = socket.recv_fds(self._socket, len(GREETING), 1)
        for fd in fds:
            os.set_inheritable(fd, False)
        if not greeting:
            raise ConnectionError("the connection ended before a reply")
        if greeting == GREETING and fds:
            return Memory(*fds)
        for fd in fds:
            os.close(fd)
        url = self._endpoint.shown_url
        detail = f"{url} answered, and not as this version of gridwarp does. Check the path."
        raise ServerError(detail, code="unexpected_reply", status=502)

    def _ask(self, message: Mapping[str, Any]) -> dict[str, Any]:
        with suppress(ConnectionError):  # A server that hangs up early may have said why.
            self._socket.sendall(write_line(message), socket.MSG_NOSIGNAL)
        if not (line := self._reader.readline()).endswith(b"\n"):
            raise ConnectionError("the connection ended before a reply")
        return dict(json.loads(line))

    def _hang_up(self) -> None:
        """End the call, even while a thread waits for it or a forked child holds the socket."""
        if os.getpid() == self._process:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
