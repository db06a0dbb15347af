"""Sends the traffic in rounds, and looks at the idle server after each."""

import asyncio
import gc
import itertools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import gridwarp
from tests.soak.server import PLACES, Look
from tests.soak.traffic import WEIGHTS, Sample, User

USERS = 4 * PLACES
LOST_AFTER_SECONDS = 240
SETTLING_SECONDS = 2.5  # An idle server trims its heap within two seconds.
MIB = 2**20
# An allocator's free lists still move this much once it has seen every size.
FLAT_BYTES, FLAT_DESCRIPTORS = 24 * MIB, 2


@dataclass
class Tally:
    done: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    refusals: int = 0
    resent: int = 0
    failures: list[str] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)


def soak(server, requests, plan):
    """Run a round for each list of faults in the plan, stop the server, and say what happened."""
    tally = Tally()

    async def run_rounds():
        for numbers, faults in zip(np.array_split(range(requests), len(plan)), plan, strict=True):
            await _run_round(server, numbers, faults, tally)

    asyncio.run(run_rounds())
    _note_failure(server.stop, tally)
    return tally


def growth(first, last):
    for name, before, after in zip(Look._fields, first, last, strict=True):
        if after - before > (FLAT_BYTES if "bytes" in name else FLAT_DESCRIPTORS):
            yield f"{name} grew from {before:,} to {after:,}."


async def _run_round(server, numbers, faults, tally):
    waiting = asyncio.Queue(1)
    urls = itertools.islice(
        itertools.cycle([server.url, server.grpc_url, server.socket_url]), USERS
    )
    users = (_be_user(server, url, waiting, tally) for url in urls)
    await asyncio.gather(_deal(server, numbers, faults, waiting, tally), *users)
    gc.collect()  # grpc.aio keeps a closed channel connected until its calls are collected.
    await asyncio.sleep(SETTLING_SECONDS)
    tally.looks.append(look := await asyncio.to_thread(server.look))
    figures = [
        f"{k} {v / MIB:.0f} MiB" if "bytes" in k else f"{k} {v}" for k, v in look._asdict().items()
    ]
    summary = ", ".join(figures).replace("_bytes", "")
    print(f"{tally.done.total():>7,} requests, {len(tally.failures)} failed: {summary}", flush=True)


async def _deal(server, numbers, faults, waiting, tally):
    """Hand out the requests, and begin the faults in turn at even steps among them."""
    due = asyncio.Semaphore(0)

    async def cause_faults():
        for fault in faults:
            await due.acquire()
            await asyncio.to_thread(_note_failure, fault, tally, server)
            tally.faults[fault.__name__] += 1

    causing = asyncio.create_task(cause_faults())
    for share in np.array_split(numbers, len(faults) + 1):
        for number in share:
            await waiting.put(number)
        due.release()
    await causing
    for _ in range(USERS):
        await waiting.put(None)


def _note_failure(step, tally, *arguments):
    try:
        step(*arguments)
    except Exception as error:
        tally.failures.append(f"{step.__name__}: {error!r}")


async def _be_user(server, url, waiting, tally):
    kinds, chances = list(WEIGHTS), np.array(list(WEIGHTS.values())) / 100
    async with gridwarp.AsyncClient(url, retries=0, timeout=None) as client:
        while (number := await waiting.get()) is not None:
            user = User(client, server, rng := np.random.default_rng(number))
            kind = rng.choice(kinds, p=chances)
            try:
                async with asyncio.timeout(LOST_AFTER_SECONDS):
                    await _until_answered(kind, user, Sample.draw(rng), tally)
            except Exception as error:
                tally.failures.append(f"Request {number}, {kind.__name__} at {url}: {error!r}")
            tally.done[kind.__name__] += 1


async def _until_answered(kind, user, sample, tally):
    """A refusal does not count as one of the requests, or few of them would reach a worker."""
    for attempt in itertools.count():
        try:
            return await kind(user, sample)
        except gridwarp.OverloadedError:
            tally.refusals += 1
        except (gridwarp.UnavailableError, ConnectionError):
            if not user.server.has_an_outage:
                raise
            tally.resent += 1
        await asyncio.sleep(user.rng.uniform(0, min(0.1 * 2**attempt, 2)))
    return None
