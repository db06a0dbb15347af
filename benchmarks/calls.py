"""Times one caller's SDK calls beside the same job in its own process, and prints a Markdown table.

The server is on loopback and shares the caller's cores. The two sides of a row take turns in
bursts, and a time is the median of all. The stages are the server's own account, and the rest is
the SDK, the wire and the front's handling of it. The exit status is 1 if the sides' pixels differ.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pyvips
from numpy.typing import NDArray

import gridwarp
from benchmarks.cpu import cpu_name
from benchmarks.cpu_inputs import FULL_HD, SMALL, motion, photo
from benchmarks.service import print_row
from gridwarp.contract.calls import STAGES
from tests.service.process import Server

TWELVE_MP, THUMBNAIL_WIDTH = (3000, 4000), 256
CROP = 112, 112
BURSTS = 6
Taken = NDArray[Any] | bytes


class Row(NamedTuple):
    name: str
    call: Callable[[], gridwarp.Result]
    take: Callable[[gridwarp.Result], Taken]
    peer_name: str
    peer: Callable[[], Taken]
    tolerance: float = 0.1
    """For the mean difference, in grey levels."""


def encode(suffix: str, pixels: NDArray[Any]) -> bytes:
    return cv2.imencode(suffix, pixels)[1].tobytes()


def decode(file: bytes, colours: int = cv2.IMREAD_COLOR_RGB) -> NDArray[Any]:
    return cv2.imdecode(np.frombuffer(file, np.uint8), colours)


def rows(rest: Any, grpc: Any) -> Iterator[Row]:
    image, flow, large = photo(FULL_HD), motion(FULL_HD), encode(".jpg", photo(TWELVE_MP))
    jpeg, png, field = encode(".jpg", image), encode(".png", image), rest.store_field(flow)
    as_array, as_file = gridwarp.Result.numpy, lambda result: result.content
    pyvips.cache_set_max(0)

    def remap(pixels: NDArray[Any], flow: NDArray[Any] = flow) -> NDArray[Any]:
        return cv2.remap(pixels, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)

    def warp(source: object) -> Callable[[], gridwarp.Result]:
        return partial(rest.warp, source, field)

    small = photo(SMALL), motion(SMALL)
    yield Row(
        "256×256 array and flow in, `.numpy()` out",
        *(partial(rest.warp, *small), as_array),
        *("`remap`", partial(remap, *small)),
    )
    yield Row("array in, `.numpy()` out", warp(image), as_array, "`remap`", partial(remap, image))
    yield Row(
        "JPEG in, `.numpy()` out",
        *(warp(jpeg), as_array),
        *("`imdecode`, `remap`", lambda: remap(decode(jpeg))),
    )
    yield Row(
        "PNG in, PNG out",
        *(warp(png), as_file),
        "`imdecode`, `remap`, `imencode`",
        lambda: encode(".png", remap(decode(png, cv2.IMREAD_COLOR))),
    )
    yield Row(
        "array and flow over gRPC",
        *(partial(grpc.warp, image, flow), as_array),
        *("the same over REST", lambda: rest.warp(image, flow).numpy()),
    )
    for suffix, options in {"": {}, ", `shrink_on_load`": {"shrink_on_load": True}}.items():
        yield Row(
            f"thumbnail of a 12 MP JPEG{suffix}",
            *(partial(rest.resize, large, width=THUMBNAIL_WIDTH, **options), as_array),
            *("libvips", lambda: pyvips.Image.thumbnail_buffer(large, THUMBNAIL_WIDTH).numpy()),
            tolerance=3,  # libvips has another filter.
        )
    yield from whole_jobs(rest, image, jpeg)


def whole_jobs(rest: Any, image: NDArray[Any], jpeg: bytes) -> Iterator[Row]:
    faces = np.random.default_rng(0).uniform((200, 200, -30, 0.4), (1700, 900, 30, 1), (32, 4))
    matrices = np.stack([cv2.getRotationMatrix2D(each[:2], *each[2:]) for each in faces])
    matrices[..., 2] += CROP[0] / 2 - faces[:, :2]
    how = {"mean": 127.5, "std": 127.5, "out_layout": "NCHW", "precision": "fp16"}
    how["antialias"] = False  # As OpenCV.

    def crops() -> NDArray[Any]:
        frame = decode(jpeg)
        each = [cv2.warpAffine(frame, matrix, CROP) for matrix in matrices]
        return cv2.dnn.blobFromImages(each, 1 / 127.5, CROP, (127.5,) * 3).astype(np.float16)

    yield Row(
        "32 crops of a JPEG, not antialiased, as NCHW fp16",
        partial(rest.transform, jpeg, matrices, width=CROP[0], height=CROP[1], **how),
        *(gridwarp.Result.numpy, "`imdecode`, `warpAffine`, `blobFromImages`", crops),
        tolerance=0.3 / 127.5,  # OpenCV rounds before it normalises.
    )
    lens, matrix = (
        np.array([-0.27, 0.04, 0, 0, 0]),
        np.array([[1600, 0, 960], [0, 1600, 540], [0, 0, 1.0]]),
    )
    map, _ = cv2.initUndistortRectifyMap(
        matrix, lens, np.eye(3), matrix, FULL_HD[::-1], cv2.CV_32FC2
    )
    stored = rest.store_field(map)
    yield Row(
        "array through `reproject`",
        partial(rest.reproject, image, {"matrix": matrix, "distortion": lens}),
        gridwarp.Result.numpy,
        *("`remap` by its stored map", lambda: rest.remap(image, stored).numpy()),
    )


def agrees(row: Row) -> bool:
    """This warms both sides up, too."""
    taken = row.take(row.call()), row.peer()
    ours, peers = (decode(each) if isinstance(each, bytes) else each for each in taken)
    return bool(np.abs(ours.astype(np.float32) - peers).mean() <= row.tolerance)


def race(row: Row, seconds: float) -> list[str]:
    timings = []

    def call() -> None:
        row.take(result := row.call())
        timings.append(result.timing)

    times: dict[Callable[[], object], list[float]] = {call: [], row.peer: []}
    for side in [*times] * BURSTS:
        until = time.perf_counter() + seconds / BURSTS
        while (began := time.perf_counter()) < until:
            side()
            times[side].append(1000 * (time.perf_counter() - began))
    ours, peers = map(statistics.median, times.values())
    stages = [statistics.median(timing[stage] for timing in timings) for stage in STAGES]
    parts = (f"{each:.1f}" for each in (*stages, ours - sum(stages)))
    return [row.name, f"{ours:.2f}", row.peer_name, f"{peers:.2f}", f"{ours / peers:.2f}×", *parts]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each side")
    parser.add_argument("--device", default="cpu", help="gridwarp's; the peers use the CPU")
    options = parser.parse_args()
    libvips = f"{pyvips.version(0)}.{pyvips.version(1)}"
    print(f"{cpu_name()}, OpenCV {cv2.__version__}, libvips {libvips}.\n")
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), device=options.device) as server,
    ):
        server.wait_until_ready()
        with gridwarp.Client(server.url) as rest, gridwarp.Client(server.grpc_url) as grpc:
            print_row("Call", "Ours, ms", "Peer", "Peer, ms", "Our time", *STAGES, "the rest")
            print("|---|--:|---|" + "--:|" * (3 + len(STAGES)))
            for row in rows(rest, grpc):
                if any(part in row.name for part in options.filters or [""]):
                    if not agrees(row):
                        sys.exit(f"The two sides differ: {row.name}.")
                    print_row(*race(row, options.seconds))
    return 0


if __name__ == "__main__":
    sys.exit(main())
