"""Writes an array as a picture file, for both the server and the SDK's `save`.

Each format's module has a `WRITER`, and imports its library only when it writes.
"""

from gridwarp.contract.pictures.colour import profile_for
from gridwarp.contract.pictures.measures import Panorama, Place, Resolution
from gridwarp.contract.pictures.record import ExrTags, Picture, Timing, Writer
from gridwarp.contract.pictures.rules import (
    WRITERS,
    arrange,
    as_pixels,
    check_fits,
    check_levels,
    check_meaning,
    unwritable,
    white_of,
)
from gridwarp.contract.pictures.scan import Scan

__all__ = [
    "WRITERS",
    "ExrTags",
    "Panorama",
    "Picture",
    "Place",
    "Resolution",
    "Scan",
    "Timing",
    "Writer",
    "arrange",
    "as_pixels",
    "check_fits",
    "check_levels",
    "check_meaning",
    "profile_for",
    "unwritable",
    "white_of",
]
