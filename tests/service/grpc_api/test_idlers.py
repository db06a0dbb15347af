"""Calls that send nothing, half of a message or far too much, beside those that behave."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import psutil
import pytest

import gridwarp
from gridwarp.contract import statuses
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.grpc_api.messages import channel_to, image_of, tensor
from tests.service.grpc_api.wire import Wire
from tests.service.process import Server, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

MIB = 2**20
BUDGET = 192 * MIB
PICTURE = np.full((1080, 1920, 3), 7, np.uint8)
REQUEST = pb.ResizeRequest(image=[tensor(PICTURE)], width=2, height=1, mode="MODE_NEAREST")
FRAME = pb.Frame(resize=REQUEST)
TINY_FRAME = pb.Frame(resize={"image": [tensor(PICTURE[:12, :16])], "width": 1})
# Only a hung test waits this long. At a second for every four idlers, 1,000 would take far longer.
TIMEOUT_SECONDS = 60
IDLERS = {
    "idle streams": lambda wire: wire.open("Stream"),
    "idle calls": lambda wire: wire.open("Warp"),
    "half-sent frames": lambda wire: wire.half_send("Stream", 1000),
    "half-sent calls": lambda wire: wire.half_send("Warp", 1000),
}


@pytest.fixture(scope="module", params=[1, 2], ids=["one front", "two fronts"])
def small(request, tmp_path_factory):
    limits = {"memory_bytes": BUDGET, "max_requests": 64, "fronts": request.param}
    with Server(tmp_path_factory.mktemp("small"), **limits) as server:
        server.wait_until_ready()
        yield server
        server.wait_until_idle()
        assert "Traceback" not in server.log


def assert_newcomers_are_answered(server, wire, sent=FRAME):
    with channel_to(server) as channel, gridwarp.Client(server.url, retries=0) as client:
        stub = GridwarpStub(channel)
        (frame,) = stub.Stream(iter([sent]), timeout=TIMEOUT_SECONDS)
        replies = [stub.Resize(sent.resize, timeout=TIMEOUT_SECONDS)]
        assert client.resize(PICTURE, width=2).numpy().max() == 7
    frames = frame, pb.FrameReply.FromString(wire.ask("Stream", sent))
    assert [each.error.detail for each in frames] == ["", ""]
    replies += [each.reply for each in frames]
    replies.append(pb.Reply.FromString(wire.ask("Resize", sent.resize)))
    assert [image_of(reply).max() for reply in replies] == [7] * 4


def test_newcomers_pass_idlers_of_every_kind(server):
    with Wire(server) as wire:
        idlers = {idle(wire) for idle in IDLERS.values() for _ in range(300)}
        with channel_to(server) as channel:
            (frame,) = GridwarpStub(channel).Stream(iter([TINY_FRAME]), timeout=TIMEOUT_SECONDS)
        assert image_of(frame.reply).max() == 7
        assert pb.FrameReply.FromString(wire.ask("Stream", TINY_FRAME)).HasField("reply")
        # A call counts from its headers on, as a REST upload does. A frame counts once whole.
        wait_for(lambda: server.info()["requests"] == 600)
        assert not idlers & wire.ended
    server.wait_until_idle()


@pytest.mark.lengthy
def test_large_newcomers_pass_a_thousand_idlers(small):
    with Wire(small) as wire:
        idlers = {idle(wire) for idle in IDLERS.values() for _ in range(250)}
        assert_newcomers_are_answered(small, wire)
        assert not idlers & wire.ended


@pytest.mark.lengthy
def test_streams_that_rest_after_a_large_frame_claim_nothing(small):
    with ExitStack() as stack:
        wire = stack.enter_context(Wire(small))
        for _ in range(12):
            assert pb.FrameReply.FromString(wire.ask("Stream", FRAME)).HasField("reply")
            # The reply's own few bytes are let go only after it has been sent.
            assert min(small.info()["bytes_in_flight"] for _ in range(10)) < 1024
            small.wait_until_idle()
        assert_newcomers_are_answered(small, wire)


@pytest.mark.lengthy
def test_stalled_messages_give_up_their_memory_and_an_older_idle_stream_stays(small):
    outbox = queue.SimpleQueue()
    with channel_to(small) as channel, ExitStack() as stack:
        idle = GridwarpStub(channel).Stream(iter(outbox.get, None))
        stack.callback(outbox.put, None)
        outbox.put(TINY_FRAME)
        next(idle)
        before = resident_of_each(small)
        wires = [stack.enter_context(Wire(small)) for _ in range(12)]
        for wire, method in zip(wires, ["Stream", "Warp"] * 6, strict=True):
            wire.half_send(method, BUDGET // 5)
        # Each front has room for a third of the budget, where 2.4 budgets were sent.
        wait_for(lambda: max(resident_of_each(small) - before) < BUDGET // 3)
        # One stalled message may stay. A large newcomer could pass the room with it, and be ended.
        assert_newcomers_are_answered(small, wires[0], TINY_FRAME)
        outbox.put(FRAME)
        assert image_of(next(idle).reply).max() == 7


def resident_of_each(server):
    fronts = server.info()["fronts"]
    return np.array([psutil.Process(each["pid"]).memory_info().rss for each in fronts])


def resident_bytes(server):
    return resident_of_each(server).sum()


@pytest.mark.lengthy
@pytest.mark.parametrize("connections", [1, 48])
def test_idle_streams_that_all_wake_at_once_are_shed_and_their_memory_returns(small, connections):
    """The peak is not bounded: on loopback, frames arrive faster than they can be noticed."""
    frame = pb.Frame(resize={"image": [tensor(np.zeros((4000, 5000), np.uint8))]})
    wire = frame.SerializeToString()

    def outcome(stream):
        try:
            return pb.FrameReply.FromString(next(stream)).error.http_status
        except grpc.RpcError as error:
            return statuses.from_trailers(error.trailing_metadata()).status

    with ExitStack() as stack, ThreadPoolExecutor(48) as pool:
        channels = [stack.enter_context(channel_to(small)) for _ in range(connections)]
        outboxes, streams = [queue.SimpleQueue() for _ in range(48)], []
        for outbox, channel in zip(outboxes, channels * 48, strict=False):
            method = channel.stream_stream("/gridwarp.v1.Gridwarp/Stream")
            streams.append(method(iter(outbox.get, None)))
            stack.callback(outbox.put, None)
            outbox.put(b"")
            assert outcome(streams[-1]) == 422
        before = resident_bytes(small)
        for outbox in outboxes:
            outbox.put(wire)
        outcomes = set(pool.map(outcome, streams))
    assert {429} < outcomes <= {413, 422, 429}  # At least one frame arrived whole.
    wait_for(lambda: resident_bytes(small) - before < BUDGET // 2)
    with Wire(small) as newcomer:
        assert_newcomers_are_answered(small, newcomer)


@pytest.mark.lengthy
def test_thousands_of_calls_that_come_at_once_all_reach_a_handler(small):
    with Wire(small) as wire:
        calls = [wire.open("Unknown") for _ in range(4000)]
        wire.wait_until_ended(calls)
        assert wire.answered == set(calls)
