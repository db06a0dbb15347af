"""Idle connections to the gRPC port, on a server with few file descriptors."""

import os
import queue
import signal
import sys
from contextlib import ExitStack

import grpc
import psutil
import pytest

from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.grpc_api.messages import IMAGE, channel_to, image_of, warp
from tests.service.grpc_api.wire import connect
from tests.service.process import SERVE, Server, wait_for

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]

DESCRIPTORS = 256
LIMITED = "prlimit", f"--nofile={DESCRIPTORS}", *SERVE


@pytest.mark.parametrize("fronts", [1, 2])
def test_silent_connections_leave_descriptors_and_soon_make_way(tmp_path, fronts):
    limits = {"upload_timeout_seconds": 2, "grpc_connection_seconds": 1, "fronts": fronts}
    outbox, states = queue.SimpleQueue(), []
    with Server(tmp_path, command=LIMITED, **limits) as server, ExitStack() as stack:
        server.wait_until_ready()
        streaming, resting, late = (stack.enter_context(channel_to(server)) for _ in range(3))
        stream = GridwarpStub(streaming).Stream(iter(outbox.get, None))
        stack.callback(outbox.put, None)
        GridwarpStub(resting).Warp(warp())
        resting.subscribe(states.append)
        info = server.info()

        silent = [stack.enter_context(connect(server)) for _ in range(300 * fronts)]
        silent[-1].settimeout(10)
        silent[-1].recv(1)  # The server has come to the end of them.
        for front in info["fronts"]:
            assert psutil.Process(front["pid"]).num_fds() < DESCRIPTORS * 3 // 4
        os.kill(info["workers"][0]["pid"], signal.SIGKILL)

        reply = GridwarpStub(late).Warp(warp(), wait_for_ready=True, timeout=60)
        assert image_of(reply).shape == IMAGE.shape
        assert server.worker()["pid"] != info["workers"][0]["pid"]
        wait_for(lambda: grpc.ChannelConnectivity.IDLE in states[1:])
        resting.unsubscribe(states.append)
        assert image_of(GridwarpStub(resting).Warp(warp())).shape == IMAGE.shape
        outbox.put(pb.Frame(warp=warp()))
        assert image_of(next(stream).reply).shape == IMAGE.shape
