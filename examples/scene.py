"""The demo's inputs, drawn from formulas: a sunset with labels, a camera's view, and a flow."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WIDTH, HEIGHT = 1280, 720
FOCAL, TILT_DEGREES = 560, 9
CAMERA = {
    "model": "fisheye",
    "width": WIDTH,
    "height": HEIGHT,
    "matrix": [[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]],
    "distortion": [0, 0, 0, 0],
}
SKY, SUN, HILLS, GROUND = range(4)
LABEL_COLOURS = (30, 34, 54), (255, 205, 60), (90, 200, 130), (90, 130, 250)

Plane = NDArray[np.float64]
# A place is x + iy, in pixels from the picture's centre.
Places = NDArray[np.complex128]

_HORIZON = 0.12 * HEIGHT
_TILT = np.exp(1j * np.radians(TILT_DEGREES))
_CENTRE = complex(WIDTH - 1, HEIGHT - 1) / 2


def sunset() -> Image.Image:
    """Draw the scene as an ideal, level camera sees it."""
    return _draw(_places())[0]


def through_camera() -> tuple[Image.Image, Image.Image]:
    """Draw the scene and its labels as `CAMERA`, a tilted fisheye, sees them."""
    places = _places()
    angle = np.abs(places) / FOCAL
    return _draw(places * np.tan(angle) / angle / _TILT)


def crossings() -> Plane:
    """Return where the camera sees a straight row of the grid's crossings, as K×2 pixels."""
    depth = 4.5
    x, y = (np.arange(-5, 5) + 0.5) / (2 * depth), 1 / depth - 0.06
    places = (x * HEIGHT + 1j * (y * HEIGHT + _HORIZON)) * _TILT
    slope = np.abs(places) / FOCAL
    pixels = places * np.arctan(slope) / slope + _CENTRE
    return np.stack([pixels.real, pixels.imag], axis=-1)


def _places() -> Places:
    """Two samples each way for every pixel. Averaging them smooths the edges."""
    rows, columns = np.indices((2 * HEIGHT, 2 * WIDTH)) / 2 - 0.25
    return columns + 1j * rows - _CENTRE


def _draw(places: Places) -> tuple[Image.Image, Image.Image]:
    """Draw a striped sun behind hills, over a receding grid whose straight lines show any bend."""
    x, y = places.real / HEIGHT, (places.imag - _HORIZON) / HEIGHT

    sky = _gradient(y, {-0.62: (12, 8, 48), -0.3: (88, 24, 116), 0: (250, 96, 110)})
    radius = np.hypot(x, y + 0.22)
    sky += np.exp(-12 * radius**2)[..., None] * (70, 36, 0)
    labels = np.where(radius < 0.24, SUN, SKY)
    stripes = (labels == SUN) & ((y * 28) % 1 > (y + 0.28) * 2.2)
    sky[stripes] = _gradient(y[stripes], {-0.46: (255, 240, 120), 0: (255, 60, 130)})
    for phase, height, colour in ((1.0, 0.2, (70, 22, 104)), (4.0, 0.11, (34, 12, 70))):
        peaks = sum(np.abs(np.sin(k * (3 * x + phase))) / k for k in (1, 2.3, 5.1))
        hill = -y < height * peaks * np.abs(x).clip(max=1)
        sky[hill], labels[hill] = colour, HILLS

    depth = 1 / (np.abs(y) + 0.06)
    to_line = np.minimum(np.abs((2 * x * depth) % 1 - 0.5), np.abs(depth % 1 - 0.5))
    lines = np.exp(-((to_line / 0.035) ** 2)) * np.clip(6 * y, 0, 1)
    ground = _gradient(y, {0: (120, 36, 130), 0.12: (28, 12, 66), 0.38: (8, 6, 32)})
    ground += lines[..., None] * (30, 210, 220)
    labels[y >= 0] = GROUND

    pixels = np.where((y < 0)[..., None], sky, ground).clip(0, 255)
    label_map = Image.fromarray(labels[::2, ::2].astype(np.uint8))
    label_map.putpalette(np.ravel(LABEL_COLOURS).tolist())
    return Image.fromarray(pixels.astype(np.uint8)).reduce(2), label_map


def _gradient(position: Plane, stops: dict[float, tuple[int, int, int]]) -> Plane:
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
