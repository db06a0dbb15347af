"""A request in chunks is answered as it would be whole."""

import asyncio

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp.contract import chunks, statuses
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.api.test_grpc import Blocking
from tests.service.forms import make_image
from tests.service.grpc_api.messages import channel_to, image_of, warp
from tests.service.process import wait_for

WIRE = warp().SerializeToString()
HEAD = {"method": "Warp", "length": len(WIRE)}
LARGE = make_image(1300, 1201)
SHIFT = np.full((1300, 1201, 2), (3, 0), np.float32)


@pytest.fixture
def stub(server):
    with channel_to(server) as channel:
        yield GridwarpStub(channel)


@pytest.mark.parametrize("step", [7, 1000, len(WIRE)])
def test_any_client_may_cut_a_request_anywhere(stub, step):
    pieces = (pb.Chunk(data=WIRE[at : at + step]) for at in range(0, len(WIRE), step))
    replies = list(stub.Chunked(iter([pb.Chunk(**HEAD), *pieces])))
    reply = b"".join(chunk.data for chunk in replies)
    assert replies[0].length == len(reply)
    assert_array_equal(image_of(pb.Reply.FromString(reply)), image_of(stub.Warp(warp())))


@pytest.mark.parametrize(
    ("sent", "code", "cause"),
    [
        ([{"length": 5}], "malformed_body", "`method`"),
        ([HEAD | {"method": "Chunked"}], "malformed_body", "`method`"),
        ([HEAD | {"data": WIRE[:-1]}], "malformed_body", "end before"),
        ([HEAD | {"data": WIRE[:9]}, {"data": WIRE}], "malformed_body", "more than"),
        ([HEAD | {"data": b"\xff" * len(WIRE)}], "malformed_body", "not a WarpRequest"),
        ([HEAD | {"length": 2**40}], "too_large", "`max_body_bytes`"),
    ],
)
def test_chunks_that_make_no_request_are_refused(server, stub, sent, code, cause):
    with pytest.raises(grpc.RpcError) as caught:
        list(stub.Chunked(pb.Chunk(**fields) for fields in sent))
    error = statuses.from_trailers(list(caught.value.trailing_metadata()))
    assert (error.code, cause in error.detail) == (code, True)
    server.wait_until_idle()


@pytest.mark.parametrize("kind", [gridwarp.Client, Blocking], ids=["sync", "async"])
def test_the_sdk_sends_a_large_request_in_chunks(server, monkeypatch, kind):
    lengths, cut = [], chunks.cut
    monkeypatch.setattr(chunks, "cut", lambda *a: (lengths.append(len(c)) or c for c in cut(*a)))
    with kind(server.grpc_url) as client:
        moved = client.warp(LARGE, SHIFT, padding="wrap")
        assert_array_equal(moved.numpy(), np.roll(LARGE, -3, axis=1))
        assert max(lengths) < chunks.CHUNK_BYTES + 64 < LARGE.nbytes + SHIFT.nbytes < sum(lengths)
        stored = client.store_field(SHIFT)
        assert client.warp(LARGE, stored, padding="wrap").content == moved.content
        with pytest.raises(gridwarp.InvalidInputError, match="`flow` is 1201×1299"):
            client.warp(LARGE, SHIFT[1:])


def test_cancelling_an_async_call_in_chunks_ends_it_on_the_server(server):
    async def cancel():
        async with gridwarp.AsyncClient(server.grpc_url) as client:
            call = asyncio.create_task(client.warp(LARGE, SHIFT))
            await asyncio.to_thread(wait_for, server.jobs)
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            await asyncio.to_thread(wait_for, lambda: not server.info()["requests"])

    with server.worker_paused():
        asyncio.run(cancel())
    server.wait_until_idle()
