"""The pacing of gRPC's reads, on a budget of its own."""

import asyncio

from gridwarp_service.grpc.pacing import ReadPacer
from gridwarp_service.memory.budget import Budget
from gridwarp_service.memory.counter import SharedCounter

FRAME = bytes(1000)


def test_a_frame_on_its_way_claims_every_copy_that_reading_makes():
    budget = Budget(100_000, SharedCounter(memoryview(bytearray(8)).cast("q"), 0))
    claimed = []

    async def read():
        claimed.append(budget.in_use)
        return FRAME

    async def read_two():
        paced = ReadPacer(budget, len(FRAME), fronts=1).paced(read)
        return [await paced(), await paced()]

    assert asyncio.run(read_two()) == [FRAME, FRAME]
    assert claimed == [0, 3000]  # Nothing foretells the first frame's size.
    assert budget.in_use == 0
