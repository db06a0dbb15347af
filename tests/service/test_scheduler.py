"""Which jobs each lane of a worker is given."""

import asyncio

import pytest

from gridwarp_service.hub.scheduler import Job, Scheduler

SHORT, MEDIUM, LONG = 1e6, 1e9, 1e12


class Worker:
    """Lanes that take what they are given at once, and hold it until they are told to finish."""

    def __init__(self, loop):
        self.loop = loop
        self.scheduler = Scheduler(max_batch_bytes=100)
        self.lanes = {}
        self.results = {}

    def submit(self, name, work=SHORT, nbytes=1):
        job = Job((b"", []), 0, nbytes, work, request_id=name)
        self.scheduler.submit(job, lambda result: self.results.update({name: result.code}))
        return job

    def running(self):
        return [job for batch in self.lanes.values() for job in batch]

    def take(self, finished=()):
        """What each lane has once the free ones have asked for work."""

        async def ask(lane):
            self.lanes[lane] = await self.scheduler.next_batch(lane, self.running)

        async def ask_all():
            free = (lane for lane in ("long", "medium", "short", "side") if lane not in self.lanes)
            await asyncio.wait([asyncio.create_task(ask(lane)) for lane in free], timeout=0.001)

        for lane in finished:
            del self.lanes[lane]
        self.loop.run_until_complete(ask_all())
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        return {lane: "".join(job.request_id for job in jobs) for lane, jobs in self.lanes.items()}

    def die(self):
        self.scheduler.retry(self.running())
        self.lanes = {}


@pytest.fixture
def worker():
    with asyncio.Runner() as runner:
        yield Worker(runner.get_loop())


def test_batches_keep_their_order_and_their_byte_limit(worker):
    for name, nbytes in zip("abcdef", [40, 60, 1, 500, 2, 3], strict=True):
        worker.submit(name, nbytes=nbytes)
    batches = [worker.take(), *(worker.take(["short"]) for _ in range(3))]
    assert batches == [{"short": names} for names in ("ab", "c", "d", "ef")]


def test_a_batch_stays_short(worker):
    for name in "abcde":
        worker.submit(name, 60 * SHORT)
    assert worker.take() == {"short": "abc"}


def test_an_abandoned_job_is_not_run(worker):
    jobs = [worker.submit(name) for name in "abc"]
    worker.scheduler.withdraw(jobs[1])
    assert (worker.take(), worker.results) == ({"short": "ac"}, {"b": "unavailable"})


def test_a_job_waits_only_for_others_of_its_own_length(worker):
    for name, work in zip("LKMNst", [LONG, LONG, MEDIUM, MEDIUM, SHORT, SHORT], strict=True):
        worker.submit(name, work)
    assert worker.take() == {"long": "L", "medium": "M", "short": "st"}


@pytest.mark.parametrize(
    ("backends", "lane"),
    [(["triton"], "short"), (["cpu"], "medium"), (["triton", "reference"], "long")],
)
def test_a_jobs_length_is_that_on_the_slowest_backend(worker, backends, lane):
    worker.scheduler.open(backends)
    worker.submit("a", MEDIUM / 2)
    assert worker.take() == {lane: "a"}


def test_after_a_death_short_jobs_run_alone_and_a_long_one_holds_nobody_up(worker):
    for name, work in zip("Lab", [LONG, SHORT, SHORT], strict=True):
        worker.submit(name, work)
    worker.take()
    worker.die()
    worker.submit("c")
    assert worker.take() == {"side": "a"}
    worker.die()
    assert worker.results == {"a": "worker_crashed"}
    assert worker.take() == {"side": "b"}
    assert worker.take(["side"]) == {"long": "L", "short": "c"}


def test_a_long_job_is_blamed_only_for_a_death_with_nothing_beside_it(worker):
    worker.submit("L", LONG)
    worker.take()
    worker.die()
    worker.submit("a")
    assert worker.take() == {"long": "L", "short": "a"}
    worker.die()
    assert worker.take() == {"side": "a"}
    assert worker.take(["side"]) == {"side": "L"}
    assert not worker.results
    worker.die()
    assert worker.results == {"L": "worker_crashed"}
