"""Seeded inputs, and the forms that carry them."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.service.process import wait_for

RUBBERWHALE = Path(__file__).parents[3] / "shared/data/middlebury_rubberwhale"


def make_image(height=12, width=17, channels=3):
    return np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)


def make_flow(height=12, width=17):
    return np.random.default_rng(width).uniform(-3, 3, (height, width, 2)).astype(np.float32)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def picture(array, format="png"):
    file = io.BytesIO()
    Image.fromarray(array).save(file, format)
    return file.getvalue()


def load(content):
    return np.load(io.BytesIO(content))


def post(server, route, **fields):
    """Arrays go as npy files, bytes as files, lists as repeated parts and the rest as text."""
    parts = [
        (name, _as_part(item))
        for name, value in fields.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return server.http.post(f"/v1/{route}", files=parts)


def result_of(reply):
    assert reply.status_code == 200, reply.text
    return load(reply.content)


def store(server, field, **options):
    reply = post(server, "fields", field=field, **options)
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def post_as_one_batch(server, requests):
    """Queue (route, fields) requests in order behind a paused worker, and return their replies."""
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        with server.worker_paused():
            pool.submit(post, server, "resize", image=make_image(), width=4)
            wait_for(lambda: server.worker()["running_jobs"] == 1)
            replies = []
            for route, fields in requests:
                replies.append(pool.submit(post, server, route, **fields))
                wait_for(lambda: server.info()["queued_jobs"] == len(replies))
        return [reply.result() for reply in replies]


def rubberwhale_error(server):
    """Warp the second frame back, and return its mean error against the first and the backend."""
    if not RUBBERWHALE.is_dir():
        pytest.skip("the Middlebury RubberWhale pair is not in ../shared/data")
    image, flow = ((RUBBERWHALE / name).read_bytes() for name in ("frame11.png", "flow10.flo"))
    reply = post(server, "warp", image=image, flow=flow, precision="fp32", format="npz", mask=True)
    result = load(reply.raise_for_status().content)
    first = np.asarray(Image.open(RUBBERWHALE / "frame10.png"), np.float64)
    return np.abs(result["image"] - first)[result["mask"]].mean(), reply.headers["x-backend"]


def assert_problem(reply, status, code, *mentions):
    problem = reply.json()
    assert (reply.status_code, problem["status"], problem["code"]) == (status, status, code), (
        problem
    )
    for words in mentions:
        assert words in problem["detail"]
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.headers["x-request-id"]
    assert ("retry-after" in reply.headers) == (status in (429, 503))


def _as_part(value):
    if isinstance(value, np.ndarray):
        value = npy(value)
    return ("upload", value) if isinstance(value, bytes) else (None, str(value))
