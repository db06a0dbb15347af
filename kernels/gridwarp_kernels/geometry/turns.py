"""The matrices that flip an image and turn it about its centre, as Pillow does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .errors import GeometryError
from .lenses import Floats


def plan_turns(
    image: Sequence[int],
    sides: Sequence[int | None],
    rotate: ArrayLike | None,
    flip: str | None,
    expand: bool,
) -> tuple[Floats, tuple[int, ...]]:
    """Make an affine matrix from the image to the result for each angle, and find that one's size.

    The image is flipped, and then turned counter-clockwise by `rotate` degrees. Its centre goes to
    the result's. A side that `sides` leaves out is the image's, or with `expand` is long enough to
    hold all of it at every angle. A volume's slices turn alike.
    """
    degrees = np.asarray(0 if rotate is None else rotate, np.float64)
    if degrees.ndim > 1 or not np.isfinite(degrees).all():
        raise GeometryError("`rotate` must be a finite angle in degrees, or a list of them.")
    angles, axes = np.radians(degrees.ravel() % 360), len(image)
    cos, sin = np.round([np.cos(angles), np.sin(angles)], 15)  # So quarter turns are exact.
    linear = np.tile(np.eye(axes), (len(angles), 1, 1))
    linear[:, :2, :2] = np.stack([cos, sin, -sin, cos], axis=-1).reshape(-1, 2, 2)
    linear *= [-1 if axis in (flip or "") else 1 for axis in "xyz"[:axes]]

    old = new = np.array(image[::-1], np.float64)
    if expand and len(angles):
        extents = abs(linear) @ old
        # Pillow rounds both edges outwards about the old centre, except in quarter turns.
        rounded = np.ceil((old + extents) / 2) - np.floor((old - extents) / 2)
        new = np.where((cos * sin == 0)[:, None], extents, rounded).max(axis=0)
    size = tuple(given or int(side) for given, side in zip(sides, new[::-1], strict=True))
    shift = (np.array(size[::-1]) - 1) / 2 - linear @ ((old - 1) / 2)
    return np.concatenate([linear, shift[..., None]], axis=2), size
