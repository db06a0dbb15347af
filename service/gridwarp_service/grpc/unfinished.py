"""Counts the bytes of unfinished messages, and chooses which reads to end when they are too many.

gRPC tells nothing of a message until all of it is there. But the system tells what each connection
has received, and whatever of that was not handed over as a message is still waiting to become one.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gridwarp_service.grpc.sockets import Peer, Traffic

_PAUSED_SECONDS, _STALLED_SECONDS = 0.05, 1.0
_NEGLIGIBLE_BYTES = 2**18
# Headers, HTTP/2's frames and TLS take less. Too little would make an old connection look full.
_OVERHEAD_BYTES, _OVERHEAD_SHARE = 512, 256


@dataclass(eq=False)
class PendingRead:
    """A read that waits for its message. `is_over` is set when that comes, or to give up on it."""

    sender: "Sender"
    is_stream: bool
    begin: Callable[["PendingRead"], None]
    result: asyncio.Future[object] | None = None
    is_over: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Sender:
    """One connection's reads, oldest first, and the bytes that they held when last measured."""

    reads: dict[PendingRead, None] = field(default_factory=dict)
    held: int = 0
    is_sending: bool = False
    is_stalled: bool = False
    _settled: int = 0

    def deliver(self, nbytes: int) -> None:
        self._settled += nbytes + nbytes // _OVERHEAD_SHARE + _OVERHEAD_BYTES

    def measure(self, traffic: Traffic, at_most: int) -> None:
        """What a cancelled call had sent is gone without a word, which `at_most` corrects."""
        unexplained = max(traffic.received_bytes - self._settled, 0)
        self.held = min(unexplained, at_most) if self.reads else 0
        self._settled = traffic.received_bytes - self.held
        self.is_sending = traffic.quiet_seconds < _PAUSED_SECONDS
        self.is_stalled = traffic.quiet_seconds >= _STALLED_SECONDS

    def shed(self) -> int:
        """End some of the reads, and return about how many bytes that frees.

        Nothing tells which of them hold the bytes. A stream may well be idle, so calls go first.
        The older half of a busy sender's go on, or its burst would fail whole at each attempt.
        """
        calls = [read for read in self.reads if not read.is_stream]
        suspects = calls if len(calls) > 1 and not self.is_stalled else list(self.reads)
        ended = suspects if self.is_stalled else suspects[len(suspects) // 2 :]
        for read in ended:
            del self.reads[read]
            read.is_over.set()
        freed = self.held * len(ended) // len(suspects)
        self._settled += freed
        return freed


class Senders:
    """The connections that messages are read from."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._by_peer: dict[Peer, Sender] = {}

    def at(self, peer: Peer) -> Sender:
        return self._by_peer.get(peer) or self._by_peer.setdefault(peer, Sender())

    @property
    def has_many_gone(self) -> bool:
        """Only measuring tells which connections have closed."""
        return len(self._by_peer) > 2 * self._most

    def measure(self, connections: Mapping[Peer, Traffic], at_most: int) -> list[Sender]:
        """Those that hold bytes. Any that are stalled come first, and then the fullest."""
        self._by_peer = {
            peer: sender
            for peer, sender in self._by_peer.items()
            if sender.reads or peer in connections
        }
        holders = []
        for peer in self._by_peer.keys() & connections.keys():
            (sender := self._by_peer[peer]).measure(connections[peer], at_most)
            if sender.held > _NEGLIGIBLE_BYTES:
                holders.append(sender)
        return sorted(holders, key=lambda each: (not each.is_stalled, -each.held))


def shed(holders: list[Sender], room_for_one: int, room_for_others: int) -> None:
    """The sender that is furthest along has room of its own, so that some message always ends."""
    leader = max(holders, key=lambda each: (not each.is_stalled, each.held))
    _fit([each for each in holders if each is not leader], room_for_others)
    if leader.is_stalled or len(leader.reads) > 1:  # `max_body_bytes` bounds a single message.
        _fit([leader], room_for_one)


def _fit(senders: list[Sender], room: int) -> None:
    held = sum(each.held for each in senders)
    for sender in senders:
        # The stalled get only half, so that they leave room for whoever comes next.
        if held > (room // 2 if sender.is_stalled else room):
            held -= sender.shed()
