"""Sends the traffic in rounds, and looks at the idle server after each."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import gridwarp
from tests.service.process import Server
from tests.soak.traffic import WEIGHTS, Sample, User

ROUNDS = 10
PLACES = 16
USERS = 4 * PLACES
SETTINGS = {
    "max_requests": PLACES,
    "memory_bytes": "128MiB",
    "max_field_store_bytes": "16MiB",
    "stall_timeout_seconds": 3,
}
# The last rounds have no faults, so that one worker lives long enough to show a leak.
FAULTS = [signal.SIGKILL, signal.SIGSTOP] * 3
LOST_AFTER_SECONDS = 240
SETTLING_SECONDS = 2.5  # An idle server trims its heap within two seconds.
MIB = 2**20
# An allocator's free lists still move this much once it has seen every size.
FLAT_BYTES, FLAT_DESCRIPTORS = 24 * MIB, 2


class Look(NamedTuple):
    """An idle server."""

    front_bytes: int
    worker_bytes: int
    shared_bytes: int
    front_descriptors: int
    worker_descriptors: int


@dataclass
class Tally:
    done: Counter = field(default_factory=Counter)
    refusals: int = 0
    restarts: int = 0
    failures: list[str] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)


def soak(directory, requests, faults=FAULTS, rounds=ROUNDS):
    """Run a server through it all, and return what happened."""
    tally = Tally()
    with Server(directory, **SETTINGS) as server:
        server.wait_until_ready()
        asyncio.run(_rounds(server, np.array_split(np.arange(requests), rounds), faults, tally))
        tally.restarts = server.worker()["restarts"]
        server.process.terminate()
        if (status := server.wait_for_exit()) != 0 or "Traceback" in server.log:
            tally.failures.append(f"The server exited with {status}:\n{server.log[-4000:]}")
    if tally.restarts != len(faults):
        tally.failures.append(f"{len(faults)} faults led to {tally.restarts} restarts.")
    return tally


def growth(looks):
    """What grew after warming up, which for the worker starts again at the last fault."""
    for name, last in looks[-1]._asdict().items():
        first = getattr(looks[len(FAULTS) if "worker" in name else 2], name)
        if last - first > (FLAT_BYTES if "bytes" in name else FLAT_DESCRIPTORS):
            yield f"{name} grew from {first:,} to {last:,}."


async def _rounds(server, rounds, faults, tally):
    for numbers, fault in itertools.zip_longest(rounds, faults):
        steps = _with_fault(server, numbers, fault)
        urls = itertools.islice(itertools.cycle([server.url, server.grpc_url]), USERS)
        await asyncio.gather(*(_be_user(server, url, steps, tally) for url in urls))
        gc.collect()  # grpc.aio keeps a closed channel connected until its calls are collected.
        await asyncio.sleep(SETTLING_SECONDS)
        tally.looks.append(look := await asyncio.to_thread(_look, server))
        figures = [
            f"{k} {v / MIB:.0f} MiB" if "bytes" in k else f"{k} {v}"
            for k, v in look._asdict().items()
        ]
        print(
            f"{tally.done.total():>6} requests:",
            ", ".join(figures).replace("_bytes", ""),
            flush=True,
        )


def _with_fault(server, numbers, fault):
    for index, number in enumerate(numbers):
        if fault and index == len(numbers) // 2:
            os.kill(server.worker()["pid"], fault)
        yield number


async def _be_user(server, url, numbers, tally):
    kinds, chances = list(WEIGHTS), np.array(list(WEIGHTS.values())) / 100
    async with gridwarp.AsyncClient(url, retries=0, timeout=None) as client:
        for number in numbers:
            user = User(client, server, rng := np.random.default_rng(number))
            kind = rng.choice(kinds, p=chances)
            try:
                async with asyncio.timeout(LOST_AFTER_SECONDS):
                    await _until_admitted(kind, user, Sample.draw(rng), tally)
            except Exception as error:
                tally.failures.append(f"Request {number}, {kind.__name__} at {url}: {error!r}")
            tally.done[kind.__name__] += 1


async def _until_admitted(kind, user, sample, tally):
    """A refusal does not count as one of the requests, or few of them would reach a worker."""
    for attempt in itertools.count():
        try:
            return await kind(user, sample)
        except gridwarp.OverloadedError:
            tally.refusals += 1
        await asyncio.sleep(user.rng.uniform(0, min(0.1 * 2**attempt, 2)))
    return None


def _look(server):
    server.wait_until_ready()
    server.wait_until_idle()
    pids = {server.process.pid, *(front["pid"] for front in server.info()["fronts"])}
    fronts, worker = list(map(psutil.Process, pids)), psutil.Process(server.worker()["pid"])
    own = sum(map(_own_bytes, fronts)), _own_bytes(worker)
    descriptors = sum(front.num_fds() for front in fronts), worker.num_fds()
    return Look(*own, _arena_bytes(fronts[0]), *descriptors)


def _own_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def _arena_bytes(front):
    for descriptor in Path(f"/proc/{front.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:gridwarp" in str(descriptor.readlink()):
                return 512 * descriptor.stat().st_blocks
    raise AssertionError("the server has no shared memory")
