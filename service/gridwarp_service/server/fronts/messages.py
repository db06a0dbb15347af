"""What a front and its hub say to each other. Pixels are not part of it.

    hub → front   FrontConfig, once
    front → hub   None once it listens, or the StartupError that it then exits with
    front → hub   (number, Message), at any time
    hub → front   (number, answer) in any order, and (None, HubStatus) when that changes

A `Withdraw`, a `ReturnField` and a `RequestSummary` get no answer. The first two carry the number
of the message that they refer to.
"""

from typing import Any, NamedTuple

from gridwarp_service.front.keys import Keys
from gridwarp_service.hub.hub import HubStatus
from gridwarp_service.hub.metrics import RequestSummary
from gridwarp_service.memory.arena import Regions
from gridwarp_service.memory.free_list import Span
from gridwarp_service.protocol import Task
from gridwarp_service.settings import Settings


class FrontConfig(NamedTuple):
    front: int
    settings: Settings
    keys: Keys
    regions: Regions
    arena_fd: int
    listener_fd: int
    grpc_port: int
    status: HubStatus


class Run(NamedTuple):
    """Answered by a `JobResult`, once no worker can touch the job's memory any more."""

    tasks: list[Task]
    nbytes: int
    request_id: str


class Withdraw(NamedTuple):
    """Nobody waits for this job any more."""


class BorrowField(NamedTuple):
    """Answered by the field's span and header, or None. It stays stored until it is returned."""

    id: str


class ReturnField(NamedTuple):
    """The front has let go of every view of this field."""


class PutField(NamedTuple):
    """Answered by None or a refusal, once the hub has copied the values."""

    id: str
    span: Span
    header: Any


class Scrape(NamedTuple):
    accept: str


class Describe(NamedTuple):
    """Answered by the contents of `/v1/info`."""


Message = Run | Withdraw | BorrowField | ReturnField | PutField | Scrape | Describe | RequestSummary
