"""Times one caller's SDK calls beside the same job in its own process, and prints a Markdown table.

The server is on loopback and shares the caller's cores. The two sides of a row take turns in
bursts, and a time is the median of all. The stages are the server's own account, and the rest is
the SDK, the wire and the front's handling of it. The exit status is 1 if the sides' pixels differ.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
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
CAMERA = {
    "matrix": np.array([[1600, 0, 960], [0, 1600, 540], [0, 0, 1.0]]),
    "distortion": np.array([-0.27, 0.04, 0, 0, 0]),
}
# More than any of the server's caches of plans holds, so that each call's geometry is new to it.
VARIATIONS = 1000
Taken = NDArray[Any] | bytes | list[NDArray[Any]]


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


def rows(rest: Any, grpc: Any, socket: Any, local: Any) -> Iterator[Row]:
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
    yield from chains(rest, image)
    for where, client in {"socket": socket, "local": local}.items():
        yield Row(
            f"{where}: 256×256 array and flow in, `.numpy()` out",
            *(partial(client.warp, *small), as_array),
            *("`remap`", partial(remap, *small)),
        )
        yield Row(
            f"{where}: array in, `.numpy()` out",
            *(partial(client.warp, image, field), as_array),
            *("`remap`", partial(remap, image)),
        )
    yield from (row._replace(name=f"socket: {row.name}") for row in chains(socket, image))


def face_matrices(count: int, seed: int) -> NDArray[Any]:
    """From a 1080p frame to the crops of faces that are 112 to 280 pixels wide."""
    random = np.random.default_rng(seed)
    faces = random.uniform((200, 200, -30, 0.4), (1700, 900, 30, 1), (count, 4))
    matrices = np.stack([cv2.getRotationMatrix2D(each[:2], *each[2:]) for each in faces])
    matrices[..., 2] += CROP[0] / 2 - faces[:, :2]
    return matrices


def whole_jobs(rest: Any, image: NDArray[Any], jpeg: bytes) -> Iterator[Row]:
    matrices = face_matrices(32, seed=0)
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
    stored = rest.store_field(undistortion())
    yield Row(
        "array through `reproject`",
        partial(rest.reproject, image, CAMERA),
        gridwarp.Result.numpy,
        *("`remap` by its stored map", lambda: rest.remap(image, stored).numpy()),
    )


def undistortion() -> NDArray[Any]:
    matrix, lens = CAMERA.values()
    return cv2.initUndistortRectifyMap(matrix, lens, None, matrix, FULL_HD[::-1], cv2.CV_32FC2)[0]


def chains(rest: Any, image: NDArray[Any]) -> Iterator[Row]:
    labels, map, size, small = image[..., 0] // 32, undistortion(), FULL_HD[::-1], (640, 360)
    our_angles, its_angles = (cycle(np.linspace(12, -12, VARIATIONS)) for _ in range(2))

    def chain() -> gridwarp.Result:
        steps = gridwarp.Steps().reproject(CAMERA).transform(rotate=next(our_angles))
        return rest.chain(image, steps.resize(width=small[0]), labels=labels)

    def in_turn() -> Taken:
        turn = cv2.getRotationMatrix2D((np.array(size) - 1) / 2, next(its_angles), 1)
        results = []
        for source, filter, shrink in [
            (image, cv2.INTER_LINEAR, cv2.INTER_AREA),
            (labels, cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT),
        ]:
            turned = cv2.warpAffine(cv2.remap(source, map, None, filter), turn, size, flags=filter)
            results.append(cv2.resize(turned, small, interpolation=shrink))
        return results

    yield Row(
        "`chain`: undistort an array and its labels, turn them, shrink to 640",
        *(chain, lambda result: [result.numpy(), result.labels.numpy()]),
        *("`remap`, `warpAffine`, `resize`, twice", in_turn),
        tolerance=1,  # OpenCV blurs three times, and shrinks with another filter.
    )
    lone = gridwarp.Steps().reproject(CAMERA)
    yield Row(
        "`chain` of that one step",
        *(partial(rest.chain, image, lone), gridwarp.Result.numpy),
        *("`reproject`", lambda: rest.reproject(image, CAMERA).numpy()),
    )

    every = [face_matrices(8, seed) for seed in range(VARIATIONS)]
    faces = np.stack([255 - cv2.warpAffine(image, matrix, CROP) for matrix in every[0]])
    ours, its = cycle(every), cycle(every)

    def pasted() -> NDArray[Any]:
        frame, flags = image.copy(), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for face, matrix in zip(faces, next(its), strict=True):
            cv2.warpAffine(face, matrix, size, frame, flags, cv2.BORDER_TRANSPARENT)
        return frame

    yield Row(
        "8 faces `onto` an array",
        *(
            lambda: rest.transform(faces, next(ours), inverse=True, onto=image),
            gridwarp.Result.numpy,
        ),
        *("`warpAffine` with a transparent border", pasted),
        tolerance=0.3,  # OpenCV's edges are hard.
    )


def agrees(row: Row) -> bool:
    """This warms both sides up, too."""
    taken = row.take(row.call()), row.peer()
    arrays = (np.dstack(each) if isinstance(each, list) else each for each in taken)
    ours, peers = (decode(each) if isinstance(each, bytes) else each for each in arrays)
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
        os.environ["GRIDWARP_DEVICE"] = options.device
        urls = server.url, server.grpc_url, server.socket_url, "local"
        with ExitStack() as stack:
            clients = [stack.enter_context(gridwarp.Client(url)) for url in urls]
            print_row("Call", "Ours, ms", "Peer", "Peer, ms", "Our time", *STAGES, "the rest")
            print("|---|--:|---|" + "--:|" * (3 + len(STAGES)))
            for row in rows(*clients):
                if any(part in row.name for part in options.filters or [""]):
                    if not agrees(row):
                        sys.exit(f"The two sides differ: {row.name}.")
                    print_row(*race(row, options.seconds))
    return 0


if __name__ == "__main__":
    sys.exit(main())
