"""BMP."""

from functools import partial

from PIL.BmpImagePlugin import BmpImageFile

from gridwarp_service.formats import _pillow
from gridwarp_service.formats._record import FileFormat

_probe = partial(_pillow.probe, "BMP", BmpImageFile, max_pixels_per_byte=128)  # Run lengths' best.
FORMAT = FileFormat("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", _probe, heap_per_pixel=12)
