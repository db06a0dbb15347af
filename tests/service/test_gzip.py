"""A body with a `Content-Encoding` is inflated within the limits, or refused with the reason."""

import asyncio
import gzip

import numpy as np
import pytest
from starlette.requests import Request

from gridwarp import TooLargeError
from gridwarp_service.rest.request import Body
from tests.service.bodies import JSON, as_form, as_json, in_pieces
from tests.service.forms import assert_problem, make_image, npy, result_of
from tests.service.process import Server

GZIP = {"content-encoding": "gzip"}
IMAGE = make_image(300, 400)
FIELDS = {"image": npy(IMAGE), "flow": npy(np.zeros((300, 400, 2), np.float32))}
KINDS = {"form": as_form, "json": lambda **fields: (as_json(**fields), JSON)}
FORM, FORM_HEADERS = as_form(**FIELDS)
PACKED = gzip.compress(FORM)


def send(server, body, headers):
    reply = server.http.post("/v1/warp", content=body, headers=headers)
    server.wait_until_idle()
    return reply


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["gzip", "identity, X-GZIP"])
def test_gzip_is_inflated(server, kind, encoding):
    body, headers = KINDS[kind](**FIELDS)
    reply = send(server, gzip.compress(body), headers | {"content-encoding": encoding})
    np.testing.assert_array_equal(result_of(reply), IMAGE)


@pytest.mark.parametrize("encoding", ["br", "deflate", "zstd", "gzip, gzip"])
def test_another_encoding_is_refused_by_name(server, encoding):
    reply = send(server, PACKED, FORM_HEADERS | {"content-encoding": encoding})
    assert_problem(reply, 415, "unsupported_format", f"`Content-Encoding` {encoding!r}")
    assert reply.headers["accept-encoding"] == "gzip"


@pytest.mark.parametrize(
    "body",
    [FORM, PACKED[:-1], PACKED[:-8] + bytes(8), PACKED + b"more"],
    ids=["plain", "cut short", "wrong checksum", "followed"],
)
def test_broken_gzip_is_called_that(server, body):
    assert_problem(send(server, body, FORM_HEADERS | GZIP), 400, "malformed_body", "not the gzip")


def body_of(chunks, max_body_bytes):
    chunks = iter(chunks)

    async def receive():
        chunk = next(chunks, b"")
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    scope = {"type": "http", "headers": [(b"content-encoding", b"gzip")]}
    return Body(Request(scope, receive), max_body_bytes)


async def gather(body):
    return [chunk async for chunk in body.chunks()]


@pytest.mark.parametrize("nbytes", [1, 7, 2**20])
def test_several_members_may_be_cut_anywhere(nbytes):
    members = [bytes(200_000), b"", bytes(range(256)), bytes(2**17)]
    packed, whole = b"".join(map(gzip.compress, members)), b"".join(members)
    assert b"".join(asyncio.run(gather(body_of(in_pieces(packed, nbytes), len(whole))))) == whole


@pytest.mark.parametrize(
    ("packed", "mentions"),
    [(gzip.compress(bytes(1001)), "inflates"), (gzip.compress(b"") * 51, "is longer")],
    ids=["inflated", "sent"],
)
def test_both_lengths_are_held_to_the_limit(packed, mentions):
    with pytest.raises(TooLargeError, match=mentions):
        asyncio.run(gather(body_of([packed], 1000)))


def test_other_tasks_get_turns_while_one_chunk_inflates():
    async def count_turns():
        inflating, turns = asyncio.create_task(gather(body_of([packed], 2**30))), 0
        while not inflating.done():
            turns += 1
            await asyncio.sleep(0)
        return turns

    packed = gzip.compress(bytes(2**24))
    assert asyncio.run(count_turns()) >= 2**24 // 2**16


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("limit", "settings"),
    [("max_body_bytes", {"max_body_bytes": "8MiB"}), ("memory_bytes", {"memory_bytes": "16MiB"})],
)
def test_each_kind_of_body_is_held_to_the_limits(tmp_path, limit, settings):
    with Server(tmp_path, **settings) as server:
        server.wait_until_listening()
        for kind in KINDS.values():
            body, headers = kind(image=bytes(2**25))
            for reply in (
                send(server, body, headers),
                send(server, in_pieces(body, 2**20), headers),
                send(server, gzip.compress(body), headers | GZIP),
            ):
                assert_problem(reply, 413, "too_large", limit)
