"""The EXIF block and the XMP packet in which a written picture says how it is to be shown."""

from functools import lru_cache

from gridwarp.contract.pictures.measures import Resolution
from gridwarp.contract.pictures.record import Picture

EXIF_PREFIX = b"Exif\0\0"
XMP_KEYWORD = b"XML:com.adobe.xmp"
"""What a PNG calls the packet."""
ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 274, 282, 283, 296
NO_UNIT, INCH, CENTIMETRE = 1, 2, 3

FLIPS = {1: "", 2: "W", 3: "HW", 4: "H", 5: "", 6: "W", 7: "HW", 8: "H"}
"""The axes that an orientation reverses, after rows and columns have changed places for 5 to 8."""

SPHERE_TAGS = (
    "CroppedAreaLeftPixels",
    "CroppedAreaTopPixels",
    "CroppedAreaImageWidthPixels",
    "CroppedAreaImageHeightPixels",
    "FullPanoWidthPixels",
    "FullPanoHeightPixels",
)

_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" '
    'GPano:ProjectionType="equirectangular" {}/></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
)


def exif_block(picture: Picture, *, with_resolution: bool) -> bytes:
    """Write the orientation and the resolution, with no prefix. Empty if there is neither."""
    return _write_exif(picture.orientation, picture.resolution if with_resolution else None)


@lru_cache(maxsize=64)  # Pillow takes as long over these tags as libjpeg over a small picture.
def _write_exif(orientation: int, dots: Resolution | None) -> bytes:
    tags: dict[int, float] = {ORIENTATION: orientation} if orientation != 1 else {}
    if dots:
        unit = INCH if dots.is_absolute else NO_UNIT
        tags |= {X_RESOLUTION: dots.x, Y_RESOLUTION: dots.y, RESOLUTION_UNIT: unit}
    if not tags:
        return b""
    from PIL import Image

    (exif := Image.Exif()).update(tags)
    return exif.tobytes().removeprefix(EXIF_PREFIX)


def xmp_packet(picture: Picture, size: tuple[int, ...]) -> bytes:
    """Write a panorama's GPano tags for this (height, width). Empty for any other picture."""
    if not (part := picture.panorama):
        return b""
    height, width = size
    across, down = width / part.width, height / part.height
    numbers = part.left * across, part.top * down, width, height, across, down
    pairs = zip(SPHERE_TAGS, map(round, numbers), strict=True)
    return _PACKET.format(" ".join(f'GPano:{name}="{number}"' for name, number in pairs)).encode()


def swaps_sides(orientation: int) -> bool:
    return orientation >= 5
