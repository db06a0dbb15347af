"""HEIC, as phones save their photos, decoded by libheif.

libheif crops and turns the main picture as the container says, which overrules any EXIF
orientation. Depth maps, gain maps and further pictures are passed over.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp_service.formats import _heif, _tags
from gridwarp_service.formats._format import (
    Encoded,
    FileFormat,
    animated,
    blaming_the_file,
    damaged,
    filled_by,
    picture_axes,
    unsupported,
)

_CODINGS = b"hvc1", b"grid", b"iden"


def probe(data: memoryview, part: str) -> Encoded:
    try:
        import pillow_heif  # Late, so that the server runs without it and its licence.
    except ModuleNotFoundError:
        what = "a HEIC picture, and this server lacks pillow-heif"
        raise unsupported(part, what, "Send it as JPEG or PNG") from None

    def open_main() -> Any:
        file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        return file[file.primary_index]

    if _heif.is_sequence(data) and not _heif.has_items(data):
        raise animated(part, "HEIC")
    with blaming_the_file(part, "HEIC"):
        main, items = _heif.read_items(data)
        pictures = [item for item in items if b"ispe" in item.properties]
        if main.kind not in _CODINGS:
            raise NotImplementedError("its pictures are not plain HEVC")
        image = open_main()
        (width, height), info = image.size, image.info
        _heif.check_cost(pictures, width * height)
        pillow_heif.set_orientation(info)
        tagged = _tags.describe(info.get("exif") or b"", info.get("xmp") or b"", width, height)
        profile, codes = info.get("icc_profile"), info.get("nclx_profile") or {}
        given = codes.get("color_primaries", 0), codes.get("transfer_characteristics", 0)
        colour = b"" if profile else _heif.colour_chunks(given, main.properties)
    bands, white = image.mode.partition(";")[0], 2 ** info["bit_depth"] - 1
    picture = replace(
        tagged,
        orientation=1,
        alpha=image.has_alpha,
        profile=profile,
        png_colour=colour,
        white=white if white > 255 else None,
    )

    def fill(out: NDArray[Any]) -> None:
        try:
            pixels = np.asarray(open_main())
        except Exception:  # Its words are those of whichever tile's thread failed first.
            raise damaged(part, "HEIC", "its pixels are cut short or garbled") from None
        if (pixels.shape, pixels.dtype) != (out.shape, out.dtype):
            raise damaged(part, "HEIC", "its pixels are not as its header says")
        out[...] = pixels
        if bands.endswith("a"):  # Premultiplied.
            straight = pixels[..., :-1] * (np.float32(white) / np.maximum(pixels[..., -1:], 1))
            out[..., :-1] = np.rint(straight.clip(max=white))

    shape, layout = picture_axes(height, width, len(bands))
    return filled_by(fill, "heic", np.min_scalar_type(white), shape, layout, picture)


FORMAT = FileFormat("HEIC", rb".{4}ftyp(.{4})*?he[iv][cxms]", probe, heap_per_pixel=24)
