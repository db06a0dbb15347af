"""Empties the server of its clients, so that stopping it cancels nobody's call.

Once gRPC is told to stop, it cancels each call that no handler has yet, and each that is sent
before the client hears of it. Clients do not retry `CANCELLED`. They do retry `UNAVAILABLE`, which
is what a closed connection gives, so gRPC is told only when no connection is left.
"""

import asyncio
import time
from collections import Counter

from gridwarp_service.grpc import sockets
from gridwarp_service.grpc.sockets import Peer, Traffic

_POLL_SECONDS = 0.05
# A reply that gRPC has written may still be on its way, and closing could lose its end.
_LINGER_SECONDS = 1.0


class Drain:
    """Knows which connections have calls that were accepted, and closes the others first."""

    def __init__(self) -> None:
        self.closing = asyncio.Event()
        self._calls: Counter[Peer] = Counter()
        self._last_call_ended = 0.0

    def wait_for_this_call(self, peer: Peer) -> None:
        """Keep the connection until the current task ends, which is after gRPC sends its status."""
        if (task := asyncio.current_task()) and not self.closing.is_set():
            self._calls[peer] += 1
            task.add_done_callback(lambda _: self._forget(peer))

    async def close_connections(self, port: int, deadline: float) -> None:
        """Close each once it has no accepted call, and all at the deadline."""

        def is_spared(peer: Peer, traffic: Traffic) -> bool:
            now = time.monotonic()
            is_recent = now < self._last_call_ended + _LINGER_SECONDS
            return now < deadline and (peer in self._calls or (traffic.is_sending and is_recent))

        await sockets.stop_listening(port)
        while await sockets.hang_up(port, is_spared):  # noqa: ASYNC110 (no event tells of it)
            await asyncio.sleep(_POLL_SECONDS)

    def _forget(self, peer: Peer) -> None:
        self._last_call_ended = time.monotonic()
        self._calls[peer] -= 1
        if not self._calls[peer]:
            del self._calls[peer]
