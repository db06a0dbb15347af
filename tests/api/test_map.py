import asyncio
import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp._client.mapping import async_pipeline, pipeline


def frame(value):
    return np.full((2, 2), value, np.int32)


def values(results):
    return [int(result.numpy()[0, 0]) for result in results]


def test_endless_source_that_reuses_its_buffer(any_client):
    taken, buffer = [], frame(0)

    def camera():
        for value in itertools.count():
            taken.append(value)
            buffer[:] = value
            yield buffer

    results = any_client.map("resize", camera(), scale=2, concurrency=3)
    for given, result in enumerate(itertools.islice(results, 12)):
        assert values([result]) == [given]
        assert len(taken) <= given + 3


def test_fields_may_be_shared_stored_or_one_each(connect, server, pixels, flow, shifted):
    client = connect(server.url)
    for op, field in [
        ("warp", flow),
        ("warp", client.store_field(flow)),
        ("warp", iter([flow, flow])),
        ("transform", [[1, 0, -1], [0, 1, 0]]),
    ]:
        results = client.map(op, iter([pixels, pixels]), field)
        assert_array_equal([result.numpy() for result in results], [shifted, shifted])


def test_bad_image_fails_in_its_turn(connect, server):
    client, images = connect(server.url), [frame(1), b"junk", "absent.png", frame(4)]
    results = client.map("resize", images, scale=2)
    assert values([next(results)]) == [1]
    with pytest.raises(gridwarp.UnsupportedFormatError):
        next(results)

    first, junk, absent, last = client.map("resize", images, scale=2, return_exceptions=True)
    assert values([first, last]) == [1, 4]
    assert (type(junk), type(absent)) == (gridwarp.UnsupportedFormatError, FileNotFoundError)


def test_results_come_before_the_news_that_fields_ran_out(connect, server, pixels, flow):
    results = connect(server.url).map("warp", [pixels] * 3, [flow] * 2)
    assert len(list(itertools.islice(results, 2))) == 2
    with pytest.raises(gridwarp.InvalidInputError, match="`flow` ran out before `image`"):
        next(results)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        (("blur", []), {}, gridwarp.InvalidInputError, "Unknown op 'blur'"),
        (("resize", []), {}, gridwarp.InvalidInputError, "`scale`"),
        (("resize", []), {"scale": 2, "concurrency": 0}, gridwarp.InvalidInputError, "concurrency"),
        (("resize", "image.png"), {"scale": 2}, TypeError, "iterable of images"),
        (("resize", [], 2), {}, TypeError, "no argument after"),
        (("warp", []), {}, TypeError, "needs its flow"),
    ],
)
def test_bad_arguments_are_refused_at_once(client, arguments, options, error, words):
    with pytest.raises(error, match=words):
        client.map(*arguments, **options)


def test_live_source_gets_each_result_before_it_gives_the_next_frame(server):
    async def run():
        answered, results = asyncio.Semaphore(0), []

        async def camera():
            for value in range(3):
                yield frame(value)
                await answered.acquire()

        async with asyncio.timeout(60), gridwarp.AsyncClient(server.url) as client:
            async for result in client.map("resize", camera(), scale=2):
                results.append(result)
                answered.release()
        return results

    assert values(asyncio.run(run())) == [0, 1, 2]


def test_calls_overlap_and_order_survives():
    done = [threading.Event() for _ in range(4)]
    done[3].set()

    def last_first(row):
        assert done[row["index"] + 1].wait(60)
        done[row["index"]].set()
        return row["index"]

    assert list(pipeline([{"index": i} for i in range(3)], dict, last_first, 3)) == [0, 1, 2]


def test_leaving_early_cancels_what_is_in_flight():
    async def run():
        all_started = asyncio.Barrier(3)

        async def rows():
            for index in itertools.count():
                yield {"index": index}

        async def only_the_first_ends(row):
            await all_started.wait()
            return await asyncio.Future() if row["index"] else "first"

        outcomes = async_pipeline(rows(), dict, only_the_first_ends, 3)
        assert await anext(outcomes) == "first"
        await outcomes.aclose()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(run())
