"""The transport for a server on the same node: a Unix socket, with pixels in shared memory."""

import json
import select
import socket
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np

from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.forks import PerProcess
from gridwarp._transports.pool import Pool
from gridwarp.contract import shared_memory
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import ServerError
from gridwarp.contract.shared_memory import GREETING, Memory, lay_out, write_line

# Memory cannot shrink, so a connection that has carried more than this is not kept.
_MAX_KEPT_BYTES = 2**28


class UnixTransport:
    """Gives each call in flight a connection, which has shared memory of its own."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool: PerProcess[Pool[_Connection]] = PerProcess()

    def send(self, call: Call, wanted: Future[None] | None = None) -> Reply:
        """Make one attempt. Another thread may end it by cancelling `wanted`."""
        pool, is_reusable = self._pool.get_or_open(Pool), False
        connection = pool.take() or _Connection()
        if wanted:
            wanted.add_done_callback(lambda _: connection.hang_up())
        try:
            answer = connection.exchange(call, self._endpoint)
            outcome = None if "problem" in answer else connection.read_reply(answer)
            is_reusable = wanted is None or wanted.set_running_or_notify_cancel()
        except TimeoutError as error:
            raise self._endpoint.timed_out() from error
        except OSError as error:
            raise self._endpoint.unreachable(error) from error
        finally:
            if is_reusable and connection.is_small():
                pool.put(connection)
            else:
                connection.close()
        if outcome is None:
            raise shared_memory.read_error(answer)
        return outcome

    def close(self) -> None:
        if pool := self._pool.get():
            pool.close()


class _Connection:
    """Carries one call at a time. It connects at its first."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._reader = self._socket.makefile("rb")
        self._memory: Memory | None = None

    def is_open(self) -> bool:
        """Tell whether an idle connection is still open. It is readable once the server closes."""
        (events := select.poll()).register(self._socket, select.POLLIN)
        return not events.poll(0)

    def is_small(self) -> bool:
        return self._memory is not None and self._memory.nbytes <= _MAX_KEPT_BYTES

    def hang_up(self) -> None:
        """End the call, even while a thread waits for it or a forked child holds the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        for each in (self._reader, self._socket, self._memory):
            if each:
                each.close()

    def exchange(self, call: Call, endpoint: Endpoint) -> dict[str, Any]:
        """Send a call, make room for its reply, and give the line that describes that."""
        memory = self._memory = self._memory or self._connect(endpoint)
        texts, files = call.as_form()
        fields = [(name, [text.encode()]) for name, text in texts.items()] + files
        lengths = [(name, sum(map(len, pieces))) for name, pieces in fields]
        places, end = lay_out(length for _, length in lengths)
        memory.grow(end)
        shared = np.asarray(memory.view(end))
        for (_, pieces), place in zip(fields, places, strict=True):
            # Unlike a memoryview, NumPy lets other threads run while it copies.
            np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=shared[place])
        headers = endpoint.standing_headers | call.headers()
        answer = self._ask({"op": call.op.route, "headers": headers, "fields": lengths})
        while "needs" in answer:
            memory.grow(answer["needs"])
            answer = self._ask({})
        return answer

    def read_reply(self, answer: Mapping[str, Any]) -> Reply:
        assert self._memory
        return shared_memory.read_reply(answer, self._memory)

    def _connect(self, endpoint: Endpoint) -> Memory:
        self._socket.settimeout(endpoint.timeout)
        self._socket.connect(endpoint.socket_path)
        greeting, fds, _, _ = socket.recv_fds(self._socket, len(GREETING), 1)
        if not greeting:
            raise ConnectionError("the connection ended before a reply")
        if greeting == GREETING and fds:
            return Memory(*fds)
        for fd in fds:
            socket.close(fd)
        detail = f"{endpoint.shown_url} answered, and not as this gridwarp does. Check the path."
        raise ServerError(detail, code="unexpected_reply", status=502)

    def _ask(self, message: Mapping[str, Any]) -> dict[str, Any]:
        with suppress(ConnectionError):  # A server that hangs up early may have said why.
            self._socket.sendall(write_line(message), socket.MSG_NOSIGNAL)
        if not (line := self._reader.readline()).endswith(b"\n"):
            raise ConnectionError("the connection ended before a reply")
        return dict(json.loads(line))
