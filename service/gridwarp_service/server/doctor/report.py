"""What the doctor found, as data and as text."""

import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, computed_field

from gridwarp_service.hub.devices import Card


class Problem(BaseModel):
    cause: str
    cure: str


class Compiler(BaseModel):
    """What Triton builds its launchers with. Either is None if it is missing."""

    program: str | None
    python_headers: str | None


class Cache(BaseModel):
    path: str
    is_writable: bool


class Check(BaseModel):
    name: str
    transport: str
    failure: str | None


class Timing(BaseModel):
    """Medians, of a whole call from the SDK and of the worker's part in it."""

    name: str
    transport: str
    call_ms: float
    compute_ms: float


class Report(BaseModel):
    versions: dict[str, str]
    compiler: Compiler
    caches: dict[str, Cache]
    driver: str | None = None
    cards: list[Card] = []
    no_gpu_reason: str | None = None
    workers: list[dict[str, Any]] = []
    """As in `/v1/info`."""
    checks: list[Check] = []
    timings: list[Timing] = []
    problems: list[Problem] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems

    def as_text(self) -> str:
        lines = [
            f"{'' if index else label:<10}{line}"
            for label, section in self._sections()
            for index, line in enumerate(section)
        ]
        for problem in self.problems:
            lines += ["", _wrap("Problem", problem.cause), _wrap("Cure", problem.cure)]
        return "\n".join([*lines, "", "This host can serve."] if self.ok else lines)

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        yield "Driver", [self.driver or "none"]
        cards = [
            f"cuda:{index}  {card.name}, {card.memory_bytes / 2**30:.0f} GiB, "
            f"compute capability {card.capability}"
            for index, card in enumerate(self.cards)
        ]
        yield "Cards", cards or [f"none. {self.no_gpu_reason or ''}".rstrip()]
        yield "Versions", [", ".join(map(" ".join, self.versions.items()))]
        program, headers = self.compiler.program or "none", self.compiler.python_headers
        yield "Compiler", [f"{program}, with {headers or 'no Python.h'}"]
        yield "Caches", [_describe_cache(*each) for each in self.caches.items()]
        yield "Workers", [_describe_worker(worker) for worker in self.workers]
        transports = dict.fromkeys(check.transport for check in self.checks)
        yield "Checks", [self._tally(transport) for transport in transports]
        timings = [
            f"{f'{each.name} over {each.transport}':<44}"
            f"{each.call_ms:8.1f} ms a call, {each.compute_ms:.1f} in the worker"
            for each in self.timings
        ]
        yield "Timings", timings

    def _tally(self, transport: str) -> str:
        passed = [not check.failure for check in self.checks if check.transport == transport]
        return f"{sum(passed)} of {len(passed)} match the reference over {transport}"


def _describe_cache(owner: str, cache: Cache) -> str:
    return f"{owner}  {cache.path}{'' if cache.is_writable else ', not writable'}"


def _describe_worker(worker: dict[str, Any]) -> str:
    backend = f", on the {worker['backend']} backend" if worker["backend"] else ""
    return f"{worker['device']}  {worker['state']}{backend}"


def _wrap(label: str, text: str) -> str:
    return textwrap.fill(
        text, 100, initial_indent=f"{label:<10}", subsequent_indent=" " * 10, break_on_hyphens=False
    )
