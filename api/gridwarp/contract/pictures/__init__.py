"""How an array becomes a picture's file. The server and the SDK's `save` both write through this.

Each format's module has its `WRITER`, and loads its library only when it writes.
"""

from gridwarp.contract.pictures.record import Panorama, Picture, Writer
from gridwarp.contract.pictures.rules import (
    WRITERS,
    arrange,
    as_pixels,
    check_fits,
    check_levels,
    profile_for,
    white_of,
)
from gridwarp.contract.pictures.scan import Scan

__all__ = [
    "WRITERS",
    "Panorama",
    "Picture",
    "Scan",
    "Writer",
    "arrange",
    "as_pixels",
    "check_fits",
    "check_levels",
    "profile_for",
    "white_of",
]
