"""What the doctor found, as data and as text, and the cure for each kind of problem."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, computed_field

from gridwarp_service.hub.devices import Card

# A problem gets the cure of the first pattern that its cause matches.
_CURES = {
    r"^Setting `": "Correct that flag, or its GRIDWARP_* variable.",
    r"No NVIDIA driver|Found no NVIDIA driver": (
        "Install NVIDIA's driver. A container needs the GPU passed in, as by `docker run --gpus "
        "all`, and the driver's folder on its library path. To serve without a GPU, use "
        "--device cpu."
    ),
    r"too old|driver version is insufficient|forward compatibility|unsupported toolchain": (
        "Upgrade NVIDIA's driver, or install a PyTorch that is built for a CUDA version which "
        "this driver has, and torchcodec from the same index. docs/server.md says how."
    ),
    r"not compiled with CUDA": "This PyTorch is the CPU-only build. Install a CUDA build.",
    r"no kernel image": "This PyTorch has no code for the card. Install a build that has.",
    r"PyTorch sees|No CUDA GPUs": (
        "Compare --device and CUDA_VISIBLE_DEVICES with the cards that `nvidia-smi -L` lists."
    ),
    r"is unusable|can use no GPU": (
        "See in `nvidia-smi` whether another process holds the card, or whether it has failed. "
        "To leave it out, list the others, as in --device cuda:0,2."
    ),
    r"C compiler|Python\.h": (
        "Install a C compiler and Python's headers: on Debian and Ubuntu, gcc, libc6-dev and "
        "python3-dev. CC names another compiler."
    ),
    r"Permission denied|Read-only file|No space left|Not a directory|no locator": (
        "Point TRITON_CACHE_DIR and NUMBA_CACHE_DIR at folders that this user can write to."
    ),
    r"backend=\"\w+\" (needs|cannot run)": "Unset GRIDWARP_BACKEND, or choose a device to suit it.",
    r"differs from the reference": (
        "Do not serve with this backend here. GRIDWARP_BACKEND=reference is slow but right. "
        "Try other releases of PyTorch, Triton or Numba, and report the fault with this output."
    ),
    r"": "Run `gridwarp serve` with the same settings, and read its log.",
}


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
    """The median time of a whole SDK call, and of the worker's part in it."""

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

    def add_problems(self, causes: Iterable[str]) -> None:
        for cause in causes:
            cure = next(cure for symptom, cure in _CURES.items() if re.search(symptom, cause))
            self.problems.append(Problem(cause=cause, cure=cure))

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
