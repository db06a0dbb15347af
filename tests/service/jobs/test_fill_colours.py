"""`fill` may be a colour, which is written at the image's own depth."""

import numpy as np
import pytest
from PIL import Image

import gridwarp

AWAY = [1, 0, 100, 0, 1, 0]


def blank(*channels, dtype="u1"):
    return np.zeros((6, 8, *channels), dtype)


@pytest.mark.parametrize(
    ("image", "colour", "expected"),
    [
        (blank(3), "#ff8000", [255, 128, 0]),
        (blank(3), " #F80 ", [255, 136, 0]),
        (blank(3), "Teal", [0, 128, 128]),
        (blank(3, dtype="u2"), "#ff8000", [65535, 128 * 257, 0]),
        (blank(), "white", 255),
        (blank(4), "#ff0000", [255, 0, 0, 255]),
        (Image.new("RGBA", (8, 6)), "#ff000080", [255, 0, 0, 128]),
        (Image.new("LA", (8, 6)), "#333", [51, 255]),
    ],
)
def test_a_colour_suits_the_image(client, image, colour, expected):
    steps = gridwarp.Steps().transform(AWAY).transform(flip="x")
    results = (
        client.transform(image, AWAY, fill=colour),
        client.resize(image, width=8, height=12, fit="pad", fill=colour),
        client.splat(image, np.full((6, 8, 2), 100, "f4"), fill=colour),
        client.chain(image, steps, fill=colour),
    )
    assert [result.numpy()[0, 0].tolist() for result in results] == [expected] * 4


@pytest.mark.parametrize(
    ("image", "colour", "cause"),
    [
        (blank(), "red", "is grey"),
        (blank(3), "#ff000080", "has no alpha"),
        (blank(3, dtype="f4"), "red", "holds float32"),
        (blank(2), "red", "has 2 channels"),
        (Image.new("P", (8, 6)), "red", "palette indices"),
        (blank(3), "#ff000", "a colour like #ff0000"),
        (blank(3), "reddish", "a colour like #ff0000"),
    ],
)
def test_a_colour_that_the_image_cannot_hold_is_refused(client, image, colour, cause):
    with pytest.raises(gridwarp.InvalidInputError, match=cause):
        client.transform(image, AWAY, fill=colour, mode="nearest")
