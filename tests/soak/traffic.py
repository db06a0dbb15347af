"""The soak's requests. Each has pixels of its own, and an answer that is known exactly."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import numpy as np
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp.contract import statuses
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.forms import picture
from tests.service.grpc_api import messages

# Streams that wait for a hung process must not fill the loop's threads, which the SDK needs.
_STREAM_READERS = ThreadPoolExecutor()


class Sample(NamedTuple):
    """An image, a flow that moves it sideways by whole pixels, and the result under `wrap`."""

    image: np.ndarray
    flow: np.ndarray
    shift: int
    moved: np.ndarray

    @classmethod
    def draw(cls, rng):
        height, width = rng.integers(5, 600 if rng.random() < 0.03 else 96, 2)
        image, shift = rng.integers(0, 256, (height, width, 3), np.uint8), int(rng.integers(-4, 5))
        flow = np.full((height, width, 2), (shift, 0), np.float32)
        return cls(image, flow, shift, np.roll(image, -shift, axis=1))


class User(NamedTuple):
    client: gridwarp.AsyncClient
    server: object
    rng: np.random.Generator


async def warp(user, sample):
    result = await user.client.warp(sample.image, sample.flow, padding="wrap")
    assert_array_equal(result.numpy(), sample.moved)


async def warp_png(user, sample):
    result = await user.client.warp(picture(sample.image), sample.flow, padding="wrap")
    assert_array_equal(result.numpy(), sample.moved)


async def warp_two(user, sample):
    first, second = await user.client.warp(
        [sample.image, ~sample.image], sample.flow, padding="wrap"
    )
    assert_array_equal([first.numpy(), second.numpy()], [sample.moved, ~sample.moved])


async def warp_stored(user, sample):
    field = await user.client.store_field(sample.flow)
    result = await user.client.warp(sample.image, field, padding="wrap")
    assert_array_equal(result.numpy(), sample.moved)


async def transform(user, sample):
    result = await user.client.transform(
        sample.image, [1, 0, -sample.shift, 0, 1, 0], padding="wrap"
    )
    assert_array_equal(result.numpy(), sample.moved)


async def resize(user, sample):
    result = await user.client.resize(sample.image, scale=2, mode="nearest")
    assert_array_equal(result.numpy(), sample.image.repeat(2, axis=0).repeat(2, axis=1))


async def chain(user, sample):
    steps = gridwarp.Steps().warp(sample.flow).transform(flip="y")
    labels = sample.image[..., 0]
    # Antialiasing a large sample would claim more than the soak's small budget.
    how = {"padding": "wrap", "antialias": False}
    result = await user.client.chain(sample.image, steps, labels=labels, **how)
    assert_array_equal(result.numpy(), sample.moved[::-1])
    assert_array_equal(result.labels.numpy(), sample.moved[::-1, :, 0])


async def splat(user, sample):
    result = await user.client.splat(sample.moved, sample.flow, reduce="sum", padding="wrap")
    assert_array_equal(result.numpy(), sample.image)


async def backward(user, sample):
    gradients = await user.client.backward(
        "warp", sample.image, sample.flow, grad=sample.moved.astype(np.float32), padding="wrap"
    )
    assert_array_equal(gradients["image"], sample.image)


async def stream(user, sample):
    request = messages.warp(sample.image, sample.flow, padding=[pb.PADDING_WRAP])
    frames = await _stream(user.server.ports["grpc_port"], [pb.Frame(warp=request)] * 2)
    assert [frame.index for frame in frames] == [0, 1]
    for frame in frames:
        if frame.HasField("error"):
            raise statuses.from_message(frame.error)
        assert_array_equal(messages.image_of(frame.reply), sample.moved)


async def damaged_file(user, sample):
    await _refused("damaged_file", user.client.warp(picture(sample.image)[:-40], sample.flow))


async def wrong_size(user, sample):
    await _refused("size_mismatch", user.client.warp(sample.image, sample.flow[1:]))


async def bomb(user, sample):
    await _refused("too_large", user.client.resize(sample.image, width=10**6, height=10**6))


async def give_up(user, sample):
    """Leave at any point: while uploading, queued, running or reading."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(warp(user, sample), user.rng.exponential(0.03))


async def half_upload(user, sample):
    _, writer = await asyncio.open_connection("127.0.0.1", user.server.ports["port"])
    writer.write(
        b"POST /v1/warp HTTP/1.1\r\nHost: soak\r\nContent-Length: 2000000\r\n"
        b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + sample.image.tobytes()
    )
    await asyncio.sleep(user.rng.exponential(0.01))
    writer.transport.abort()


async def _stream(port, frames):
    """Not `grpc.aio`: when a write fails, it reports INTERNAL in place of the stream's status."""
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        replies = GridwarpStub(channel).Stream(iter(frames))
        try:
            return await asyncio.get_running_loop().run_in_executor(_STREAM_READERS, list, replies)
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise gridwarp.UnavailableError(error.details()) from None
            raise statuses.from_trailers(list(error.trailing_metadata())) or error from None


async def _refused(code, call):
    try:
        await call
    except gridwarp.RequestError as error:
        found = error.code
    else:
        found = "ok"
    assert found == code


WEIGHTS = {
    **{warp: 20, warp_png: 12, warp_two: 5, warp_stored: 8, transform: 8, resize: 8},
    **{chain: 4, splat: 5, backward: 5, stream: 3},
    **{damaged_file: 4, wrong_size: 3, bomb: 3, give_up: 9, half_upload: 3},
}
"""Out of a hundred requests."""
