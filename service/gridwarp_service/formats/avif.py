"""AVIF, at 8 bits."""

from functools import partial

from PIL.AvifImagePlugin import AvifImageFile

from gridwarp_service.formats import _pillow
from gridwarp_service.formats._record import FileFormat

FORMAT = FileFormat(
    "AVIF",
    rb".{4}ftyp(.{4})*avi[fs]",
    partial(_pillow.probe, "AVIF", AvifImageFile),
    heap_per_pixel=20,
)
