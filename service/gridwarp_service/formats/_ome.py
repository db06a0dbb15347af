"""An OME-TIFF's XML: a bound on the work that it asks of tifffile, which believes every number."""

import math
from contextlib import suppress
from xml.parsers import expat

_MAX_PLANES = 2**20
# The XML parser copies a namespace into the name of every element that uses it.
_MAX_NAMESPACE_LENGTH = 256


def read_description(xml: str, pages: int) -> dict[str, str]:
    """Give the attributes of the first image's pixels, such as `PhysicalSizeX`.

    Raises:
        ValueError: The XML is far larger once expanded, or claims too many planes.
    """
    planes, pixels = 0.0, dict[str, str]()

    def count_planes(name: str, attributes: dict[str, str]) -> None:
        nonlocal planes
        if name.endswith("Pixels") and not pixels:
            pixels.update(attributes)
        namespaces = (value for key, value in attributes.items() if key.startswith("xmlns"))
        if max(map(len, namespaces), default=0) > _MAX_NAMESPACE_LENGTH:
            raise ValueError(f"its OME-XML has a namespace of over {_MAX_NAMESPACE_LENGTH} letters")
        planes += _planes_in(name, attributes, pages)
        if not planes <= _MAX_PLANES + 2 * pages:
            raise ValueError(f"its OME-XML describes over {_MAX_PLANES:,} planes that it lacks")

    def refuse_doctype(*_: object) -> None:
        raise ValueError("its OME-XML has a DOCTYPE")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = count_planes, refuse_doctype
    with suppress(expat.ExpatError):  # tifffile passes over such XML too.
        parser.Parse(xml, True)
    return pixels


def _planes_in(element: str, attributes: dict[str, str], pages: int) -> float:
    def number(key: str, default: float) -> float:
        return float(attributes.get(key, default))

    if element.endswith("Pixels"):
        return math.prod(max(abs(number(f"Size{axis}", 1)), 1) for axis in "ZCT")
    if element.endswith("TiffData"):
        return abs(number("PlaneCount", number("NumPlanes", "IFD" in attributes))) or pages
    if element[:-1].endswith("Along"):  # A further axis, folded into Z, C or T.
        return abs((number("End", 0) - number("Start", 0)) / number("Step", 1))
    return 0
