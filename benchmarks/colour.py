"""Times SDK calls with `linear_light` and with `colorspace` beside the plain call, as Markdown.

The server is on loopback and shares the caller's cores. The three calls of a row take turns, and a
time is the median.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gridwarp
from benchmarks.calls import TWELVE_MP
from benchmarks.cpu import cpu_name
from benchmarks.cpu_inputs import FULL_HD, photo
from benchmarks.service import print_row
from tests.service.formats.files import pil_file
from tests.service.formats.pictures import display_p3, heic_file, uneven_profile
from tests.service.process import Server

VARIANTS: list[dict[str, Any]] = [{}, {"linear_light": True}, {"colorspace": "srgb"}]
FOR_A_MODEL = {"width": 224, "height": 224, "fit": "cover", "mean": 114, "std": 58}


def rows(
    client: gridwarp.Client, socket: gridwarp.Client
) -> Iterator[tuple[str, Callable[..., gridwarp.Result]]]:
    pixels, tagged = photo(FULL_HD), partial(pil_file, icc_profile=display_p3(), quality=90)
    large, jpeg, png = (
        tagged(photo(TWELVE_MP), "JPEG"),
        tagged(pixels, "JPEG"),
        tagged(pixels, "PNG"),
    )
    yield "12 MP JPEG to a model's 224×224", partial(client.resize, large, **FOR_A_MODEL)
    yield "1080p JPEG to a JPEG 640 wide", partial(client.resize, jpeg, width=640, format="jpeg")
    yield "1080p JPEG, rotated, to JPEG", partial(client.transform, jpeg, rotate=5, format="jpeg")
    yield "1080p PNG, rotated, to PNG", partial(client.transform, png, rotate=5, format="png")
    alpha = tagged(np.dstack([pixels, pixels[..., 1]]), "PNG")
    yield "1080p PNG with alpha to 640 wide", partial(client.resize, alpha, width=640)
    odd = tagged(pixels, "JPEG", icc_profile=uneven_profile())
    yield (
        "1080p JPEG with a curve for each channel, to 640 wide",
        partial(client.resize, odd, width=640),
    )
    deep = heic_file(pixels * np.uint16(257), quality=50, chroma=420, icc_profile=display_p3())
    yield "1080p HEIC of 10 bits to 640 wide", partial(client.resize, deep, width=640)
    yield "1080p array to 640 wide", partial(client.resize, pixels, width=640)
    yield "1080p array, rotated", partial(client.transform, pixels, rotate=5)
    yield "1080p array to 640 wide, by the socket", partial(socket.resize, pixels, width=640)


def milliseconds(call: Callable[..., gridwarp.Result], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in VARIANTS]
    for options in VARIANTS:
        call(**options)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for options, own in zip(VARIANTS, times, strict=True):
            start = time.perf_counter()
            call(**options)
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.colour", description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="for each row")
    seconds = parser.parse_args().seconds
    print(cpu_name(), end="\n\n")
    print_row("Call", "Plain, ms", "`linear_light`", "`colorspace=srgb`")
    print_row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), device="cpu") as server:
        server.wait_until_ready()
        with gridwarp.Client(server.url) as client, gridwarp.Client(server.socket_url) as socket:
            for name, call in rows(client, socket):
                plain, *others = milliseconds(call, seconds)
                print_row(name, f"{plain:.1f}", *(f"{each / plain:.2f}×" for each in others))


if __name__ == "__main__":
    main()
