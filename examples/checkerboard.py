"""Draws a receding checkerboard twice: plainly warped on the left, antialiased on the right."""

import sys

import torch
from PIL import Image

import gridwarp_kernels as gk

WIDTH, HEIGHT, SQUARE = 440, 260, 4


def main(path: str = "checkerboard.png") -> None:
    cells = torch.arange(2 * SQUARE) // SQUARE
    tile = (255 * (cells[:, None] != cells)).to(torch.uint8)[None, None]
    # From a pixel of the picture to the floor, whose horizon lies 40 pixels above the top edge.
    to_floor = [[60, 0, -30 * WIDTH], [0, 0, 20_000], [0, 1, 40]]
    views = [
        gk.transform(
            tile, to_floor, inverse=True, width=WIDTH, height=HEIGHT, padding="wrap", antialias=on
        )[0, 0]
        for on in (False, True)
    ]
    gap = torch.full((HEIGHT, 8), 255, dtype=torch.uint8)
    Image.fromarray(torch.cat([views[0], gap, views[1]], dim=1).numpy()).save(path, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
