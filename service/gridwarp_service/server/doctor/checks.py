"""The calls that the doctor makes: a check of each op and its gradients, and a few timings."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp import Client, GridwarpError, Result, Steps
from gridwarp_service.server.doctor.report import Check, Timing

_Arrays = Mapping[str, NDArray[Any]]

# Odd, so that partial blocks run.
_HEIGHT, _WIDTH = 19, 45
# fp32 coordinates, and sums of a few dozen values near 1; docs/numerics.md has the parts.
_FP32_ERROR = 2e-5
_FP16_ERROR = 2**-10
_SECONDS_PER_TIMING = 0.5


class _Case(NamedTuple):
    name: str
    call: Callable[..., _Arrays]
    """Takes a client, and options that override the case's own."""
    tolerance: float
    """Absolute, but relative to the largest value if a float result has values above 1."""


def run_checks(clients: Mapping[str, Client], oracle: Client) -> Iterator[Check]:
    """Compare each transport's results with those of `oracle`, a reference backend in fp64."""
    for case in _cases():
        expected = case.call(oracle, precision="fp64")
        for transport, client in clients.items():
            try:
                failure = _compare(case.call(client), expected, case.tolerance)
            except GridwarpError as error:
                failure = f"failed: {error.detail}"
            yield Check(name=case.name, transport=transport, failure=failure)


def _compare(actual: _Arrays, expected: _Arrays, tolerance: float) -> str | None:
    for name, values in expected.items():
        if actual[name].shape != values.shape:
            return f"differs from the reference in shape: {actual[name].shape}, not {values.shape}."
        scale = max(1, np.abs(values).max()) if actual[name].dtype.kind == "f" else 1
        error = np.abs(actual[name] - values).max()
        if not error <= tolerance * scale:  # NaN must fail too.
            return f"differs from the reference by {error:.3g}."
    return None


def _cases() -> Iterator[_Case]:
    random = np.random.default_rng(0)

    def uniform(*shape: int, low: float = 0, high: float = 1) -> NDArray[np.float32]:
        return random.uniform(low, high, shape).astype(np.float32)

    image, flow = uniform(_HEIGHT, _WIDTH, 3), uniform(_HEIGHT, _WIDTH, 2, low=-4, high=4)
    size: dict[str, Any] = {"height": 8, "width": 21}
    ops: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "warp": ([flow], {}),
        "remap": ([3 * flow + 9], {}),
        "grid_sample": ([flow / 3.7], {}),
        "transform": ([[[0.91, 0.23, 1.53], [-0.19, 0.87, 2.57]]], {}),
        "resize": ([], size),
        "splat": ([flow], {"reduce": "sum"}),
        "reproject": (["equirect"], {"yaw": 20, "pitch": 10}),
    }
    for op, (fields, options) in ops.items():
        inputs = (image, *fields)
        grad = uniform(*size.values(), 3) if op == "resize" else uniform(*image.shape)
        yield _Case(op, partial(_forward, op, inputs, **options), _FP32_ERROR)
        backward = partial(_backward, op, inputs, grad=grad, **options)
        yield _Case(f"{op}'s gradients", backward, _FP32_ERROR)

    octets = (255 * image).astype(np.uint8)
    volume = uniform(5, 6, 7, 2), uniform(5, 6, 7, 3, low=-2, high=2)
    shrink = (image, [[0.41, 0.1, 0.2], [0, 0.37, 0.3]])
    yield _Case("uint8 warp by a stored flow", partial(_warp_stored, octets, flow), 1)
    # The socket's workers read and write a frame of this size in the client's own memory.
    frame, drift = np.tile(octets, (9, 4, 1)), np.tile(flow, (9, 4, 1))
    yield _Case("uint8 warp of a larger frame", partial(_twice, "warp", (frame, drift)), 1)
    yield _Case("uint8 resize", partial(_forward, "resize", (octets,), **size), 2)
    half = partial(_forward, "warp", (image, flow), precision="fp16")
    yield _Case("fp16 warp", half, _FP16_ERROR)
    yield _Case("3-D warp", partial(_forward, "warp", volume, layout="DHWC"), _FP32_ERROR)
    antialiased = partial(_forward, "transform", shrink)
    yield _Case("antialiased transform", antialiased, _FP32_ERROR)
    wide = partial(_forward, "transform", (image, [[0.04, 0, 0.2], [0, 1, 0], [0.001, 0, 1]]))
    yield _Case("transform from reduced copies", wide, _FP32_ERROR)
    boxes = [[0.5, 2, 30, 17], [20, 0, 44.5, 9]]
    crops = partial(_forward, "resize", (image,), boxes=boxes, fit="pad", std=2, **size)
    yield _Case("normalised crops", crops, _FP32_ERROR)
    holes = np.where(image[..., :1] < 0.2, np.float32(-9), image)
    yield _Case(
        "warp around holes", partial(_forward, "warp", (holes, flow), nodata=-9), _FP32_ERROR
    )
    for reduce in ("softmax", "max"):
        ranked = partial(_forward, "splat", (image, flow, image[..., 0]), reduce=reduce)
        yield _Case(f"splat by {reduce}", ranked, _FP32_ERROR)
    steps = Steps().transform(rotate=12).warp(flow / 9).reproject("equirect", yaw=20).resize(**size)
    yield _Case("chain, with points", partial(_chain, image, steps), _FP32_ERROR)
    pasted = partial(_forward, "transform", (image[:9, :9],), rotate=12, onto=image, feather=2)
    yield _Case("transform onto an image", pasted, _FP32_ERROR)
    # This flow shrinks the picture, so that none of its vectors points outside.
    inward = np.moveaxis(np.indices((_HEIGHT, _WIDTH), np.float32), 0, -1)[..., ::-1] / -8 + 1
    yield _Case("flow_compose", partial(_forward, "flow_compose", (inward, flow)), _FP32_ERROR)
    yield _Case("flow_invert", partial(_forward, "flow_invert", (-inward,)), _FP32_ERROR)
    yield _Case("flow_resize", partial(_forward, "flow_resize", (flow,), **size), _FP32_ERROR)


def _forward(op: str, inputs: tuple[Any, ...], client: Client, **options: Any) -> _Arrays:
    return {"image": getattr(client, op)(*inputs, **options).numpy()}


def _twice(op: str, inputs: tuple[Any, ...], client: Client, **options: Any) -> _Arrays:
    """Make a call again, once its connection's memory has grown to hold the reply."""
    _forward(op, inputs, client, **options)
    return _forward(op, inputs, client, **options)


def _backward(op: Any, inputs: tuple[Any, ...], client: Client, **options: Any) -> _Arrays:
    return client.backward(op, *inputs, **options)


def _chain(image: Any, steps: Steps, client: Client, **options: Any) -> _Arrays:
    result: Any = client.chain(image, steps, points=[[20.0, 9.0], [31.5, 7.0]], **options)
    return {"image": result.numpy(), "points": result.points}


def _warp_stored(image: Any, flow: Any, client: Client, **options: Any) -> _Arrays:
    return _forward("warp", (image, client.store_field(flow)), client, **options)


def run_timings(clients: Mapping[str, Client]) -> Iterator[Timing]:
    """Time a few common calls over each transport, one call at a time."""
    frame = np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    y, x = np.indices(frame.shape[:2], np.float32)
    flow = 8 * np.stack([np.sin(y / 90), np.cos(x / 120)], axis=-1)
    for transport, client in clients.items():
        calls = {
            "1080p warp by a stored flow": partial(client.warp, frame, client.store_field(flow)),
            "1080p resize to 360p": partial(client.resize, frame, width=640),
            "256×256 warp": partial(client.warp, frame[:256, :256], flow[:256, :256]),
        }
        for name, call in calls.items():
            call_ms, compute_ms = _medians(call)
            yield Timing(name=name, transport=transport, call_ms=call_ms, compute_ms=compute_ms)


def _medians(call: Callable[[], Result]) -> tuple[float, float]:
    call()  # This one may compile.
    calls, computes, end = [], [], time.perf_counter() + _SECONDS_PER_TIMING
    while (began := time.perf_counter()) < end:
        result = call()
        result.numpy()
        calls.append(1000 * (time.perf_counter() - began))
        computes.append(result.timing["compute"])
    return round(statistics.median(calls), 2), round(statistics.median(computes), 2)
