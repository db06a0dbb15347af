"""Jobs that wait together run together, and none can tell."""

import asyncio

import pytest

from gridwarp_service.hub.scheduler import Job, Scheduler
from tests.service.forms import make_flow, make_image, picture, post, post_as_one_batch

SIZES = [(1, 1), (33, 7), (64, 129), (5, 300)]
WARPS = [("warp", {"image": picture(make_image(*s)), "flow": make_flow(*s)}) for s in SIZES]
OTHERS = [
    ("warp", {"image": make_image(), "flow": make_flow(), "precision": "bf16"}),
    ("warp", {"image": make_image(), "flow": make_flow(), "mask": True, "format": "npz"}),
    ("resize", {"image": make_image(40, 50), "width": 13}),
    ("resize", {"image": make_image(9, 11), "width": 30}),
    ("transform", {"image": make_image(), "matrix": "1,0.2,0,0,1,0.5"}),
    ("transform", {"image": make_image(8, 9), "matrix": "0.7,0,1,0.1,1,0"}),
]


@pytest.mark.parametrize("requests", [WARPS, WARPS + OTHERS], ids=["one op", "mixed"])
def test_concurrent_requests_share_a_batch_and_get_the_bytes_they_get_alone(server, requests):
    alone = [post(server, route, **form).raise_for_status() for route, form in requests]
    together = post_as_one_batch(server, requests)
    assert {reply.headers["x-batch-size"] for reply in alone} == {"1"}
    assert {reply.headers["x-batch-size"] for reply in together} == {str(len(requests))}
    assert [reply.content for reply in together] == [reply.content for reply in alone]
    assert server.info()["queued_jobs"] == 0


def batches_of(sizes, *, limit, abandoned=()):
    async def schedule():
        scheduler = Scheduler(limit)
        jobs = [Job([], size) for size in sizes]
        requests = [asyncio.create_task(scheduler.run(job)) for job in jobs]
        await asyncio.sleep(0)
        for index in abandoned:
            requests[index].cancel()
        await asyncio.sleep(0)
        batches = []
        while scheduler.queued:
            batches.append([job.nbytes for job in await scheduler.next_batch(list)])
        return batches

    return asyncio.run(schedule())


def test_batches_keep_their_order_and_their_byte_limit():
    assert batches_of([40, 60, 1, 500, 2, 3], limit=100) == [[40, 60], [1], [500], [2, 3]]


def test_an_abandoned_job_is_not_run():
    assert batches_of([1, 2, 3], limit=100, abandoned=[1]) == [[1, 3]]
