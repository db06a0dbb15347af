"""GIF, of one frame."""

from functools import partial

from PIL.GifImagePlugin import GifImageFile

from gridwarp_service.formats import _pillow
from gridwarp_service.formats._record import FileFormat

_probe = partial(_pillow.probe, "GIF", GifImageFile, max_pixels_per_byte=4096)  # LZW's best.
FORMAT = FileFormat("GIF", rb"GIF8[79]a", _probe, heap_per_pixel=12)
