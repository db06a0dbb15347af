"""Which threads do a request's slow work, and that they give it up when its caller leaves."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from gridwarp import GridwarpError
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from gridwarp_service import ops
from gridwarp_service.front import codecs
from gridwarp_service.front.plans import Copies, Planner, reading_bytes
from gridwarp_service.front.preparation import Preparer
from gridwarp_service.memory.arena import Arena, Regions
from gridwarp_service.memory.fields import LocalFieldStore
from gridwarp_service.settings import Settings
from tests.calibrations import OWN
from tests.service.forms import make_image
from tests.service.process import PATIENCE_SECONDS

LENS = json.dumps(OWN).encode()


def reprojection(camera=b"equirect", **options):
    parts = {"image": [make_image()], "camera": [camera], "to_camera": [LENS]}
    return Call.parse(OPS["reproject"], parts, options)


@pytest.fixture
def hub():
    arena = Arena(Regions.within(2**26, 0, maps=2**20))
    return SimpleNamespace(arena=arena, fields=LocalFieldStore(arena), host_backend=None)


def test_long_calibrations_and_costly_maps_stay_off_the_threads_for_small_files(hub):
    assert reading_bytes(reprojection(LENS)) <= codecs.SMALL_BYTES
    assert reading_bytes(reprojection(LENS.ljust(100_000))) > codecs.SMALL_BYTES
    for width, is_small in {"40": True, "400": False}.items():
        plan = Planner(Settings(), hub, None).make(reprojection(width=width), Copies(), False)
        assert (plan.decoding_bytes <= codecs.SMALL_BYTES) == is_small


def test_making_a_map_and_waiting_for_it_both_end_with_their_own_request(hub):
    [item] = ops.validate(reprojection(width="9"), Settings(), hub.fields)
    preparer, is_making = Preparer(hub), threading.Event()

    def make_for_ever(buffer):
        while True:
            is_making.set()
            yield

    map = item.sources[1]

    async def begin(threads):
        has_begun, has_stopped = threading.Event(), threading.Event()

        def decode():
            has_begun.set()
            with pytest.raises(GridwarpError):
                preparer.make(map.input, map.recipe._replace(make=make_for_ever))
            has_stopped.set()

        task = asyncio.create_task(threads.run(1, decode))
        for event in (has_begun, is_making):
            assert await asyncio.to_thread(event.wait, PATIENCE_SECONDS)
        return task, has_stopped

    async def leave_in_turn():
        threads = codecs.Codecs(2)
        maker, waiter = await begin(threads), await begin(threads)
        for task, has_stopped in (waiter, maker):
            assert not has_stopped.is_set()
            task.cancel()
            assert await asyncio.to_thread(has_stopped.wait, PATIENCE_SECONDS)

    asyncio.run(leave_in_turn())
    assert hub.fields.derived.describe()["count"] == 0
