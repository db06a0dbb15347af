"""A stopping server gives each call a reply, or a status on which its client tries again."""

import collections
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import numpy as np
import pytest

from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.grpc_api.messages import IMAGE, channel_to, image_of, tensor, warp
from tests.service.grpc_api.wire import Wire, connect, prefix
from tests.service.process import Server, wait_for

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]

CALLERS, BACKOFF_SECONDS = 48, 1
LARGE = warp(np.zeros((500, 500, 3), np.uint8), np.zeros((500, 500, 2), np.float32))


def keep_calling(server, stub, number, outcomes):
    """Until the server has gone, whatever it answers."""
    request = LARGE if number % 8 > 5 else warp()
    while server.process.poll() is None:
        try:
            if number % 2:
                stub.Warp(request)
            else:
                list(stub.Stream(iter([pb.Frame(warp=request)] * 3)))
            outcomes[number].append("OK")
        except grpc.RpcError as error:
            outcomes[number].append(error.code().name)
            time.sleep(BACKOFF_SECONDS)


def stop_while_busy(server, number, *, holds_worker=False):
    """How many calls ended in each way. Half of the callers share two channels."""
    outcomes = [[] for _ in range(CALLERS)]
    with ExitStack() as stack, ThreadPoolExecutor(CALLERS) as pool, ExitStack() as pause:
        pause.callback(server.process.kill)
        channels = [stack.enter_context(channel_to(server)) for _ in range(CALLERS // 2)]
        for caller, channel in enumerate(channels + sorted(channels[:2] * 12, key=id)):
            pool.submit(keep_calling, server, GridwarpStub(channel), caller, outcomes)
        wait_for(lambda: all(outcomes))
        if holds_worker:
            pause.enter_context(server.worker_paused())
            wait_for(server.jobs)
        server.process.send_signal(number)
        assert server.wait_for_exit() == 0
    return collections.Counter(outcome for each in outcomes for outcome in each)


@pytest.mark.parametrize(
    ("fronts", "number", "is_out_of_time"), [(1, signal.SIGTERM, False), (2, signal.SIGINT, True)]
)
def test_busy_callers_that_back_off_are_never_cancelled(tmp_path, fronts, number, is_out_of_time):
    with Server(tmp_path, fronts=fronts, drain_seconds=0.3 if is_out_of_time else 600) as server:
        server.wait_until_ready()
        outcomes = stop_while_busy(server, number, holds_worker=is_out_of_time)
    assert outcomes.keys() == {"OK", "UNAVAILABLE"}
    assert all(line[:4].isdigit() for line in server.log.splitlines())  # gRPC wrote nothing.


def is_refused(server):
    with suppress(ConnectionError), connect(server):
        return False
    return True


def test_a_drain_finishes_what_is_under_way_and_waits_for_nothing_else(tmp_path):
    message = warp().SerializeToString()
    wide = pb.ResizeRequest(image=[tensor(IMAGE)], width=1100, height=1100)
    with Server(tmp_path, drain_seconds=600) as server, ExitStack() as stack:
        server.wait_until_ready()
        uploader, deaf = (stack.enter_context(Wire(server)) for _ in range(2))
        stub = GridwarpStub(stack.enter_context(channel_to(server)))
        uploader.send(upload := uploader.open("Warp"), prefix(len(message)) + message[:100])
        uploader.wait_until_ended([uploader.open("Unknown")])
        with server.worker_paused():
            accepted = stub.Resize.future(wide)
            wait_for(server.jobs)
            server.process.terminate()
            wait_for(lambda: is_refused(server))
            assert stub.Warp.future(warp()).code() == grpc.StatusCode.UNAVAILABLE
        assert image_of(accepted.result()).shape == (1100, 1100, 3)
        uploader.send(upload, message[100:])
        uploader.wait_until_ended([upload])
        reply = pb.Reply.FromString(uploader.replies[upload][len(prefix(0)) :])
        assert image_of(reply).shape == IMAGE.shape
        assert server.wait_for_exit() == 0
        deaf.wait_until_closed()
