"""Programs that fork, each in a fresh interpreter: `python -m tests.api.forking NAME SETTINGS`.

In pytest's own process, what other tests have left of gRPC would decide the outcome.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from functools import partial

import numpy as np
import pytest

import gridwarp

PATIENCE_SECONDS = 120
inherited = {}


def frame(value):
    return np.full((2, 2), value, np.int32)


def value_of(result):
    return int(result.numpy()[0, 0])


def done(outcome):
    return asyncio.run(outcome) if asyncio.iscoroutine(outcome) else outcome


def echo(client, value):
    return value_of(done(client.resize(frame(value), scale=1)))


def echo_inherited(value):
    return echo(inherited["client"], value)


def in_child(work):
    """The child ends as a program does, with its finalisers, and not as a `Pool`'s worker."""
    if not (child := os.fork()):
        end_when_hung()
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def end_when_hung():
    signal.alarm(PATIENCE_SECONDS)


def check_pool():
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert pool.map(echo_inherited, range(24), 1) == list(range(24))


def assert_refused(client):
    with pytest.raises(gridwarp.GridwarpError, match=r"forked .* http.* `spawn`") as caught:
        echo(client, 0)
    assert caught.value.code == "forked"
    done(client.close())


def discard_inherited(*, close):
    client = inherited.pop("client")
    if close:
        done(client.close())
    del client
    gc.collect()


def used_client(settings):
    inherited["client"] = gridwarp.Client(**settings)
    assert echo_inherited(-1) == -1
    check_pool()
    for close in (True, False):
        in_child(partial(discard_inherited, close=close))
    in_child(lambda: echo(gridwarp.Client(**settings), 0))
    assert echo_inherited(-2) == -2


def result_in_shared_memory(settings):
    """The parent drops a result, and reuses its memory, while the child still has it."""
    client, (wait, go) = gridwarp.Client(**settings), os.pipe()

    def large(value):
        return client.resize(np.full((300, 300), value, np.int32), scale=1)

    large(0)
    kept = large(1)
    if not (child := os.fork()):
        os.read(wait, 1)
        sys.exit(int((kept.numpy() != 1).any()))
    del kept
    assert [value_of(large(value)) for value in (2, 3, 4)] == [2, 3, 4]
    os.write(go, b".")
    assert os.waitpid(child, 0)[1] == 0


def unused_clients(settings):
    for kind in (gridwarp.Client, gridwarp.AsyncClient):
        inherited["client"] = kind(**settings)
        check_pool()


def used_async_client(settings):
    inherited["client"], loop = gridwarp.AsyncClient(**settings), asyncio.new_event_loop()

    def echo_in_parent(value):
        return value_of(loop.run_until_complete(inherited["client"].resize(frame(value), scale=1)))

    assert echo_in_parent(-1) == -1
    if not settings["url"].startswith("grpc"):
        check_pool()
    else:
        in_child(lambda: assert_refused(inherited["client"]))
        in_child(lambda: assert_refused(gridwarp.Client(**settings)))
    for close in (True, False):
        in_child(partial(discard_inherited, close=close))
    assert echo_in_parent(-2) == -2


def map_in_progress(settings):
    """Fork with two calls in flight. The test says when they are, and holds them until then."""
    parent = os.getpid()

    def source():
        yield from map(frame, range(2))
        input()
        if os.fork():
            print("forked", flush=True)
            assert os.wait()[1] == 0
        end_when_hung()
        yield frame(2)

    with gridwarp.Client(**settings) as client:
        outcomes = list(client.map("resize", source(), scale=1, return_exceptions=True))
    if os.getpid() != parent and settings["url"].startswith("grpc"):
        assert [outcome.code for outcome in outcomes] == ["forked"] * 3
    else:
        assert list(map(value_of, outcomes)) == [0, 1, 2]


def async_map_in_progress(settings):
    results = gridwarp.AsyncClient(**settings).map("resize", map(frame, range(3)), scale=1)

    async def step():
        return value_of(await anext(results))

    def go_on_in_child():
        with pytest.raises(gridwarp.GridwarpError, match="after the fork"):
            asyncio.run(step())

    with asyncio.Runner() as runner:
        assert runner.run(step()) == 0
        if not (child := os.fork()):
            end_when_hung()
            go_on_in_child()
            os._exit(0)  # Leaving the runner would close the parent's loop.
        assert os.waitpid(child, 0)[1] == 0
        assert [runner.run(step()), runner.run(step())] == [1, 2]


def another_thread_reads_a_field(settings):
    client, reading = gridwarp.Client(**settings), threading.Event()

    class Endless(os.PathLike):
        def __fspath__(self):
            reading.set()
            threading.Event().wait()

    def warp(flow):
        results = client.map("warp", [frame(1)], flow, vector_axis="last")
        assert list(map(value_of, results)) == [1]

    threading.Thread(target=warp, args=[Endless()], daemon=True).start()
    reading.wait()
    in_child(lambda: warp(np.zeros((2, 2, 2))))


def own_asyncio_channel(settings):
    import grpc

    async def connect():
        channel = grpc.aio.insecure_channel(settings["url"].partition("://")[2])
        await channel.channel_ready()
        return channel

    inherited["channel"] = asyncio.new_event_loop().run_until_complete(connect())
    if not (child := os.fork()):
        end_when_hung()
        assert_refused(gridwarp.AsyncClient(**settings))
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


class Echoes:
    def __init__(self, client):
        self.client = client

    def __len__(self):
        return 48

    def __getitem__(self, value):
        return self.client.resize(frame(value), scale=1).torch()[0, 0]


def data_loader(settings):
    import torch

    dataset = Echoes(gridwarp.Client(**settings))
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        assert dataset[7] == 7
        assert torch.cat(list(loader)).tolist() == list(range(48))


def grpc_without_fork_handlers(settings):
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    client = gridwarp.Client(**settings)
    assert echo(client, 1) == 1
    in_child(lambda: assert_refused(client))


if __name__ == "__main__":
    end_when_hung()
    globals()[sys.argv[1]](json.loads(sys.argv[2]))
