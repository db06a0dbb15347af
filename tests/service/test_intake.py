"""The pacing of gRPC's reads, on a budget of its own."""

import asyncio

from gridwarp_service._budget import Budget
from gridwarp_service._count import Count
from gridwarp_service._intake import Intake

FRAME = bytes(1000)


def test_a_frame_on_its_way_claims_every_copy_that_reading_makes():
    budget = Budget(100_000, Count(memoryview(bytearray(8)).cast("q"), 0))
    claimed = []

    async def read():
        claimed.append(budget.in_use)
        return FRAME

    async def read_two():
        paced = Intake(budget, len(FRAME), fronts=1).paced(read)
        return [await paced(), await paced()]

    assert asyncio.run(read_two()) == [FRAME, FRAME]
    assert claimed == [0, 3000]  # Nothing foretells the first frame's size.
    assert budget.in_use == 0
