"""Streams, deadlines, cancellation, and how the listener starts and stops."""

import queue
import signal
import socket

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from gridwarp_service.grpc.stream import WINDOW
from tests.service.grpc_api.messages import FLOW, IMAGE, arrays, channel_to, image_of, tensor, warp
from tests.service.process import Server, wait_for


def numbered(value, side=4):
    image = np.full((side, side), value, np.uint8)
    return pb.Frame(resize=pb.ResizeRequest(image=[tensor(image)], width=1))


def test_a_bad_frame_gets_its_own_error_and_the_stream_goes_on(channel, stub):
    backward = pb.BackwardRequest(warp=warp(), grad=[tensor(IMAGE.astype(np.float32))])
    frames = [pb.Frame(warp=warp()), pb.Frame(warp=warp(flow=FLOW[:5])), pb.Frame()]
    frames += [pb.Frame(backward=backward), numbered(9)]
    wire = [b"\xff\xff", *(frame.SerializeToString() for frame in frames)]
    stream = channel.stream_stream("/gridwarp.v1.Gridwarp/Stream", None, pb.FrameReply.FromString)
    replies = list(stream(iter(wire)))

    assert [reply.index for reply in replies] == list(range(6))
    codes = [reply.error.code for reply in replies]
    assert codes == ["malformed_body", "", "size_mismatch", "missing_op", "", ""]
    np.testing.assert_array_equal(image_of(replies[1].reply), image_of(stub.Warp(warp())))
    assert arrays(replies[4].reply.results[0]).keys() == {"grad_image", "grad_flow"}
    assert image_of(replies[5].reply).item() == 9


def test_a_client_that_hangs_up_on_its_reply_is_no_fault_of_the_servers(server, stub):
    request = pb.TransformRequest(
        image=[tensor(IMAGE)], matrix=[1, 0, 0, 0, 1, 0], width=2000, height=2000
    )
    earlier = len(server.log)
    for _ in range(4):  # Each reply is past the client's limit, so it cancels at the first bytes.
        with pytest.raises(grpc.RpcError):
            stub.Transform(request)
        with pytest.raises(grpc.RpcError):
            list(stub.Stream(iter([pb.Frame(transform=request)])))
    server.wait_until_idle()
    assert "ERROR" not in server.log[earlier:]


def test_a_frame_is_answered_before_the_next_is_sent(stub):
    outbox = queue.SimpleQueue()
    replies = stub.Stream(iter(outbox.get, None))
    for value in range(3):
        outbox.put(numbered(value))
        assert image_of(next(replies).reply).item() == value
    outbox.put(None)
    assert list(replies) == []


def test_a_stream_holds_only_its_window_and_keeps_its_order(server, stub):
    with server.worker_paused():
        # Large frames among small ones, so that later ones are ready first.
        stream = stub.Stream(numbered(value, 4 if value % 3 else 900) for value in range(60))
        wait_for(lambda: server.jobs() >= WINDOW)
        assert {server.jobs() for _ in range(20)} == {WINDOW}
    replies = [frame.reply for frame in stream]
    assert [image_of(reply).item() for reply in replies] == list(range(60))
    assert max(reply.batch_size for reply in replies) <= WINDOW


@pytest.mark.parametrize("ending", ["deadline", "cancel", "cancel a stream"])
def test_work_that_was_given_up_is_not_run(server, stub, ending):
    idle_bytes = server.info()["bytes_in_flight"]
    with server.worker_paused():
        occupant = stub.Warp.future(warp())
        wait_for(lambda: server.worker()["running_jobs"] == 1)
        if ending == "deadline":
            assert stub.Warp.future(warp(), timeout=0.3).code() == StatusCode.DEADLINE_EXCEEDED
        else:
            if ending == "cancel":
                call, count = stub.Warp.future(warp()), 1
            else:
                call, count = stub.Stream(map(numbered, range(20))), WINDOW
            wait_for(lambda: server.info()["queued_jobs"] == count)
            assert call.cancel()
        # A refusal on the same connection comes only after the server has heard of the ending.
        assert stub.Warp.future(pb.WarpRequest()).code() == StatusCode.INVALID_ARGUMENT
        queued = server.info()["queued_jobs"]
        follower = stub.Warp.future(warp())
        wait_for(lambda: server.info()["queued_jobs"] > queued)
    assert (occupant.result().batch_size, follower.result().batch_size) == (1, 1)
    assert wait_for(lambda: server.info()["bytes_in_flight"] <= idle_bytes)
    assert "Traceback" not in server.log


def test_a_port_is_never_shared(tmp_path):
    # gRPC servers ask for SO_REUSEPORT by default, and two that do would both start.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        with Server(tmp_path, grpc_port=port) as server:
            assert server.wait_for_exit() == 1
    assert server.log.splitlines() == [
        f"gridwarp: Cannot listen on 127.0.0.1 port {port}: Address already in use. "
        "Check `host` and `grpc_port`."
    ]


@pytest.mark.lengthy
def test_a_server_from_start_to_sigterm(tmp_path):
    status = health_pb2.HealthCheckResponse
    with Server(tmp_path, max_body_bytes=100_000, backend="reference") as server:
        server.wait_until_listening()
        with channel_to(server) as channel, gridwarp.Client(server.grpc_url) as client:
            health = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert [next(health).status for _ in range(2)] == [status.NOT_SERVING, status.SERVING]

            with pytest.raises(gridwarp.TooLargeError, match="`max_body_bytes`"):
                client.resize(np.zeros((400, 400), np.uint8), width=1)

            stub, outbox = GridwarpStub(channel), queue.SimpleQueue()
            with server.worker_paused():
                call, stream = stub.Warp.future(warp()), stub.Stream(iter(outbox.get, None))
                outbox.put(numbered(7))
                wait_for(lambda: server.jobs() == 2)
                server.process.send_signal(signal.SIGTERM)
                assert [update.status for update in health] == [status.NOT_SERVING]

            assert image_of(call.result()).shape == IMAGE.shape
            assert image_of(next(stream).reply).item() == 7
            with pytest.raises(grpc.RpcError, match="stopping"):
                next(stream)
            assert stream.code() == StatusCode.UNAVAILABLE
            outbox.put(None)
            assert server.wait_for_exit() == 0
    assert "Traceback" not in server.log
