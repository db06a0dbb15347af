"""Start a server, run a warp and a chain on drawn samples, and save everything in `out`."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import scene
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

import gridwarp

OUT = Path("out")
STARTUP_SECONDS = 600
PANEL_WIDTH, PANEL_HEIGHT, CAPTION_HEIGHT, GAP = 640, 360, 34, 12


def main() -> None:
    OUT.mkdir(exist_ok=True)
    print("Starting the server. The first start compiles its kernels.", flush=True)
    with running_server(OUT / "server.log") as url, gridwarp.Client(url) as client:
        print(f"It runs on {httpx.get(f'{url}/v1/info').json()['workers'][0]['device']}.")
        warp(client)
        chain(client)


def warp(client: gridwarp.Client) -> None:
    """Warp an image by a flow."""
    scene.sunset().save(image := OUT / "image.png")
    np.save(flow := OUT / "flow.npy", scene.whirlpools())

    result = client.warp(image, flow, mode="bicubic", padding="reflection")

    result.save(OUT / "warped.png")
    report(f"Warped {image} by {flow}", result, OUT / "warped.png")


def chain(client: gridwarp.Client) -> None:
    """Undistort, level, crop and shrink a frame in one call, with its labels, points and a box."""
    frame, labels = scene.through_camera()
    frame.save(OUT / "frame.png")
    labels.save(OUT / "labels.png")
    (camera := OUT / "camera.json").write_text(json.dumps(scene.CAMERA))
    points, boxes = scene.crossings(), [Image.fromarray(np.equal(labels, scene.SUN)).getbbox()]

    steps = gridwarp.Steps().reproject(camera, fov=108).transform(rotate=scene.TILT_DEGREES)
    steps = steps.resize(boxes=[160, 90, 1120, 630], width=PANEL_WIDTH)
    result = client.chain(frame, steps, labels=labels, points=points, boxes=boxes)

    assert isinstance(result.labels, gridwarp.Result)
    before = panel(
        "A tilted fisheye frame, with labels, points and a box", frame, labels, points, boxes
    )
    moved = result.pil(), result.labels.pil(), result.points, result.boxes
    after = panel("One call later: undistorted, levelled, cropped and resized", *moved)
    figure = Image.new("RGB", (2 * PANEL_WIDTH + GAP, before.height), "white")
    figure.paste(before)
    figure.paste(after, (PANEL_WIDTH + GAP, 0))
    figure.save(OUT / "chain.png")
    report(f"Took {OUT / 'frame.png'} through {len(steps)} steps", result, OUT / "chain.png")


def panel(
    caption: str, image: Image.Image, labels: Image.Image, points: ArrayLike, boxes: ArrayLike
) -> Image.Image:
    """Draw an image with its points and boxes, and with its labels in a corner."""
    scale = PANEL_WIDTH / image.width
    drawing = Image.new("RGB", (PANEL_WIDTH, PANEL_HEIGHT + CAPTION_HEIGHT), "white")
    drawing.paste(image.resize((PANEL_WIDTH, PANEL_HEIGHT)))
    inset = labels.convert("RGB").resize((PANEL_WIDTH // 4, PANEL_HEIGHT // 4))
    drawing.paste(inset, (GAP, GAP))
    pen = ImageDraw.Draw(drawing)
    pen.rectangle((GAP, GAP, GAP + inset.width, GAP + inset.height), outline="white")
    for box in scale * np.asarray(boxes):
        pen.rectangle(box.tolist(), outline="white", width=2)
    for point in scale * (np.asarray(points) + 0.5) - 0.5:
        pen.circle(point.round().tolist(), 4, "white", "black")
    middle = PANEL_WIDTH / 2, PANEL_HEIGHT + CAPTION_HEIGHT / 2
    pen.text(middle, caption, "black", ImageFont.load_default(19), anchor="mm")
    return drawing


def report(deed: str, result: gridwarp.Result, path: Path) -> None:
    stages = ", ".join(f"{stage} {ms:.1f} ms" for stage, ms in result.timing.items())
    print(f"{deed} with the {result.backend} backend ({stages}).\n  See {path.resolve()}")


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


if __name__ == "__main__":
    main()
