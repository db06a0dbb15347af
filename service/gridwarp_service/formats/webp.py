"""WebP, of one frame."""

from functools import partial

from PIL.WebPImagePlugin import WebPImageFile

from gridwarp.contract.pictures import WRITERS
from gridwarp_service.formats import _pillow
from gridwarp_service.formats._record import FileFormat

_probe = partial(_pillow.probe, "WebP", WebPImageFile)
FORMAT = FileFormat("WebP", rb"RIFF.{4}WEBP", _probe, WRITERS["webp"], heap_per_pixel=20)
