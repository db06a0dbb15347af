"""Draw a picture and a flow, start a server, warp the one by the other, and save all three."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import gridwarp

WIDTH, HEIGHT = 1280, 720
OUT = Path("out")
STARTUP_SECONDS = 600

Plane = NDArray[np.float64]


def main() -> None:
    OUT.mkdir(exist_ok=True)
    image, flow, warped = OUT / "image.png", OUT / "flow.npy", OUT / "warped.png"
    draw_sunset().save(image)
    np.save(flow, whirlpools())

    print("Starting the server. The first start compiles its kernels.", flush=True)
    with running_server(OUT / "server.log") as url, gridwarp.Client(url) as client:
        result = client.warp(image, flow, mode="bicubic", padding="reflection")
        device = httpx.get(f"{url}/v1/info").json()["workers"][0]["device"]
    result.save(warped)

    stages = ", ".join(f"{stage} {ms:.1f} ms" for stage, ms in result.timing.items())
    print(f"Warped {image} by {flow} on {device} with the {result.backend} backend ({stages}).")
    print(f"Saved {warped.resolve()}")


@contextmanager
def running_server(log: Path) -> Iterator[str]:
    """Run `gridwarp serve` on free loopback ports, and give its URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    url = f"http://{host}:{port}"
    command = [sys.executable, "-m", "gridwarp", "serve", "--host", host, "--port", str(port)]
    command += ["--grpc-port", "0"]
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as server:
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def is_ready(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/readyz").is_success
    return False


def draw_sunset() -> Image.Image:
    """A striped sun behind hills, over a receding grid whose straight lines show any bend."""
    # Drawn at twice the size and averaged down, which smooths every edge.
    rows, columns = np.indices((2 * HEIGHT, 2 * WIDTH)) / 2
    x, y = (columns - WIDTH / 2) / HEIGHT, rows / HEIGHT - 0.62  # The horizon is at y = 0.

    sky = gradient(y, {-0.62: (12, 8, 48), -0.3: (88, 24, 116), 0: (250, 96, 110)})
    radius = np.hypot(x, y + 0.22)
    sky += np.exp(-12 * radius**2)[..., None] * (70, 36, 0)
    sun = (radius < 0.24) & ((y * 28) % 1 > (y + 0.28) * 2.2)
    sky[sun] = gradient(y[sun], {-0.46: (255, 240, 120), 0: (255, 60, 130)})
    for phase, height, colour in ((1.0, 0.2, (70, 22, 104)), (4.0, 0.11, (34, 12, 70))):
        peaks = sum(np.abs(np.sin(k * (3 * x + phase))) / k for k in (1, 2.3, 5.1))
        sky[-y < height * peaks * np.abs(x)] = colour

    depth = 1 / (np.abs(y) + 0.06)
    to_line = np.minimum(np.abs((2 * x * depth) % 1 - 0.5), np.abs(depth % 1 - 0.5))
    lines = np.exp(-((to_line / 0.035) ** 2)) * np.clip(6 * y, 0, 1)
    ground = gradient(y, {0: (120, 36, 130), 0.12: (28, 12, 66), 0.38: (8, 6, 32)})
    ground += lines[..., None] * (30, 210, 220)

    pixels = np.where((y < 0)[..., None], sky, ground).clip(0, 255)
    return Image.fromarray(pixels.astype(np.uint8)).reduce(2)


def gradient(position: Plane, stops: dict[float, tuple[int, int, int]]) -> Plane:
    channels = zip(*stops.values(), strict=True)
    return np.stack([np.interp(position, list(stops), channel) for channel in channels], axis=-1)


def whirlpools() -> NDArray[np.float32]:
    """An H×W×2 flow of (u, v) in pixels that turns the picture about three points."""
    y, x = np.indices((HEIGHT, WIDTH))
    pixel = x + 1j * y
    source = pixel
    for centre, reach, turn in (
        (640 + 300j, 190, 2.6),
        (230 + 520j, 150, -2),
        (1050 + 520j, 150, 2),
    ):
        offset = source - centre
        source = centre + offset * np.exp(1j * turn * np.exp(-((np.abs(offset) / reach) ** 2)))
    flow = source - pixel
    return np.stack([flow.real, flow.imag], axis=-1).astype(np.float32)


if __name__ == "__main__":
    main()
