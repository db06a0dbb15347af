"""XMP: the tags that editors and panorama stitchers leave in a picture.

Tags are found by pattern. An XML parser would expand entities, and refuse a packet that is cut.
"""

import re

from gridwarp.contract.pictures import Panorama
from gridwarp.contract.pictures.tags import SPHERE_TAGS

_MAX_SIDE = 2**31


def read_orientation(xmp: bytes) -> int | None:
    value = _find(xmp, b"tiff:Orientation")
    return int(value) if value.isdigit() else None


def read_panorama(xmp: bytes, width: int, height: int) -> Panorama | None:
    """Read the GPano tags of a picture that has this size once upright.

    As in Google's Photo Sphere specification, they outlast a resize that keeps the aspect, and
    any other aspect shows that they are stale. Stale, partial or impossible tags give None.
    """
    if b"GPano:" not in xmp or _find(xmp, b"GPano:ProjectionType") not in (b"", b"equirectangular"):
        return None
    try:
        left, top, across, down, full_width, full_height = (
            float(_find(xmp, f"GPano:{name}".encode())) for name in SPHERE_TAGS
        )
    except ValueError:
        return None
    # Writers round each number on its own, which can leave it a pixel out.
    fits = 1 < across <= full_width + 1 < _MAX_SIDE and abs(left) <= full_width
    fits &= top >= 0 and top + 1 < top + down <= full_height + 1 < _MAX_SIDE
    if not fits or abs(width * down - height * across) > max(across, down, width, height):
        return None
    return Panorama(
        left / full_width, top / full_height, min(across / full_width, 1), down / full_height
    )


def _find(xmp: bytes, name: bytes) -> bytes:
    """Give a tag's value, as an attribute or as an element. It is empty if there is none."""
    found = re.search(name + rb"""(?:\s{0,99}=\s{0,99}["']|>)\s{0,99}([\w.+-]{1,20})""", xmp)
    return found[1].lower() if found else b""
