"""Files of kinds that the usual writers do not make."""

import io
import re
import struct
import zlib

import imagecodecs
import nibabel
import numpy as np
from PIL import Image, PngImagePlugin

from gridwarp.contract.pictures.png import chunk
from tests.fuzz.mutations import retagged
from tests.service.formats.files import exif_block, pil_file

XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def plain_tiff(strip, height, width, **tags):
    """Write a TIFF of one strip. Its SHORT tags are given by number, as `t259=4`."""
    tags = {256: width, 257: height, 273: 8, 278: height, 279: len(strip)} | {
        int(name[1:]): value for name, value in tags.items()
    }
    strip += bytes(len(strip) % 2)
    entries = (
        struct.pack("<HHI2H", tag, 3, np.size(value), *[*np.ravel(value), 0][:2])
        for tag, value in sorted(tags.items())
    )
    directory = struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory


def tiff_of(pieces, height, width, **tags):
    """Write a TIFF whose `pieces` lie one after another from byte 8. Its tags are as `t259=[5]`."""
    tags = {256: width, 257: height} | {int(name[1:]): each for name, each in tags.items()}
    body, entries = b"".join(pieces), []
    body += bytes(len(body) % 2)
    for tag, values in sorted(tags.items()):
        if values is not None:
            packed = np.asarray(values, "<u4").tobytes()
            is_inline = len(packed) == 4
            place = packed if is_inline else struct.pack("<I", 8 + len(body))
            entries.append(struct.pack("<HHI4s", tag, 4, np.size(values), place))
            body += b"" if is_inline else packed
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + directory


def _offsets(pieces):
    return np.cumsum([8, *map(len, pieces)])[:-1].tolist()


STRIP_ENCODERS = {
    1: lambda rows: rows.tobytes(),
    5: lambda rows: imagecodecs.lzw_encode(rows.tobytes()),
    7: lambda rows: imagecodecs.jpeg8_encode(rows, 90),
    8: lambda rows: zlib.compress(rows.tobytes()),
    32773: lambda rows: imagecodecs.packbits_encode(rows.tobytes()),
    34925: lambda rows: imagecodecs.lzma_encode(rows.tobytes()),
    50000: lambda rows: imagecodecs.zstd_encode(rows.tobytes()),
}


def spare_strip_tiff(pixels, rows, compression, spare_rows=0, spare_bytes=b"", **tags):
    """Write pixels in strips. The last codes `spare_rows` more, and ends in `spare_bytes`."""
    padded = np.concatenate([pixels, pixels[-1:].repeat(spare_rows, axis=0)])
    coded = np.packbits(padded, axis=1) if pixels.dtype == bool else padded
    strips = list(map(STRIP_ENCODERS[compression], np.split(coded, range(rows, len(pixels), rows))))
    strips[-1] += spare_bytes
    samples = 1 if pixels.ndim == 2 else 3
    own = {
        "t258": [1 if pixels.dtype == bool else 8 * pixels.itemsize] * samples,
        "t259": compression,
        "t262": 1 if samples == 1 else 6 if compression == 7 else 2,
        "t273": _offsets(strips),
        "t277": samples,
        "t278": rows,
        "t279": list(map(len, strips)),
    }
    return tiff_of(strips, *pixels.shape[:2], **own | tags)


def old_jpeg_tiff(pixels, flavour, sampling=(2, 2), rows=None, **tags):
    """Write a TIFF with the compression 6, in strips of `rows`.

    The flavour `whole` points to one JPEG file, `header` to its header alone, and `tables` to each
    of its tables.
    """
    (height, width), samples = pixels.shape[:2], 1 if pixels.ndim == 2 else 3
    sampling = sampling if samples == 3 else (1, 1)
    file = pil_file(
        pixels,
        "JPEG",
        quality=90,
        subsampling=[(1, 1), (2, 1), (2, 2)].index(sampling),
        restart_marker_rows=(rows or 0) // (8 * sampling[1]),
    )
    segments, at = {}, 2
    while 0xDA not in segments:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4])
        segments.setdefault(file[at + 1], []).append(file[at + 5 : end])
        at = end
    strips = re.split(rb"\xff[\xd0-\xd7]", file[at:-2])
    if flavour == "whole":
        pieces = strips = [file]
        own = {"t513": 8, "t514": len(file)}
    elif flavour == "header":
        pieces, own = [file[:at], *strips], {"t513": 8, "t514": at}
    else:
        kinds = {"t519": segments[0xDB], "t520": segments[0xC4][::2], "t521": segments[0xC4][1::2]}
        # As the specification has it, each sample has tables of its own.
        tables = [each[min(n, 1)] for each in kinds.values() for n in range(samples)]
        pieces = [*tables, *strips]
        own = dict(zip(kinds, np.reshape(_offsets(tables), (3, -1)), strict=True))
    own |= {
        "t258": [8] * samples,
        "t259": 6,
        "t262": 1 if samples == 1 else 6,
        "t273": _offsets(pieces)[-len(strips) :],
        "t277": samples,
        "t278": rows or height,
        "t279": list(map(len, strips)),
        "t512": 1,
        "t530": sampling if samples == 3 else None,
    }
    return tiff_of(pieces, height, width, **own | tags)


def fax(codes, height, width, compression=4):
    bits = np.array([bit == "1" for bit in codes if bit != " "])
    return plain_tiff(np.packbits(bits).tobytes(), height, width, t259=compression, t262=0)


def one_tile(codes, side, compression=4):
    """A square fax whose codes are stored as a tile."""
    file = plain_tiff(codes, side, side, t259=compression, t262=0)
    tags = {273: [], 278: [], 279: [], 322: [side], 323: [side], 324: [8], 325: [len(codes)]}
    return retagged(file, *((tag, values, False) for tag, values in tags.items()))


def bit_field_bmp(words, masks):
    """Rows of an even length, from the top."""
    height, width = words.shape
    info = struct.pack("<IiiHHI20x4I", 108, width, -height, 1, 8 * words.itemsize, 3, *masks)
    start = 14 + 108
    head = b"BM" + struct.pack("<I4xI", start + words.nbytes, start)
    return head + info.ljust(108, b"\0") + words.tobytes()


def resampled_jpeg(pixels, samplings, mode="RGB"):
    """Write a valid JPEG whose blocks are reassigned to its components, which scrambles it.

    All of them are given one table of codes, so any order of blocks can be read. The new size
    takes no more blocks than there are.
    """
    image = Image.fromarray(pixels).convert(mode)
    file = bytearray(pil_file(image, "JPEG", subsampling=0, keep_rgb=True))
    frame = file.index(b"\xff\xc0") + 5
    file[frame : frame + 4] = struct.pack(">HH", image.height // 3, image.width // 3)
    file[frame + 6 : frame + 5 + 3 * len(samplings) : 3] = samplings
    return bytes(file)


def png_with_text(pixels, keyword, text, *, kind):
    info = PngImagePlugin.PngInfo()
    if kind == b"iTXt":
        info.add_itxt(keyword, text, zip=True)
    else:
        content = b"\0" + zlib.compress(text) if kind == b"zTXt" else text
        info.add(kind, keyword.encode() + b"\0" + content)
    return pil_file(pixels, "PNG", pnginfo=info)


def raw_profile(orientation):
    block = exif_block(orientation)
    return f"\nexif\n{len(block):8}\n{block[:9].hex()}\n{block[9:].hex()}\n".encode()


def cropped_avif(pixels, left, top, width, height, **options):
    """Add a crop box to an AVIF's tables, since no writer at hand makes one."""
    file = bytearray(imagecodecs.avif_encode(pixels, 100, **options))
    centre = 2 * left + width - pixels.shape[1], 2, 2 * top + height - pixels.shape[0], 2
    clap = struct.pack(">I4s4IiIiI", 40, b"clap", width, 1, height, 1, *centre)

    def grow(at, by):
        struct.pack_into(">I", file, at, struct.unpack_from(">I", file, at)[0] + by)

    ipma = file.index(b"ipma") - 4
    count = file[ipma + 18]
    for kind, by in {b"meta": 41, b"iprp": 41, b"ipco": 40, b"ipma": 1}.items():
        grow(file.index(kind) - 4, by)
    grow(file.index(b"iloc") + 18, 41)
    file[ipma + 18] += 1
    file.insert(ipma + 19 + count, 0x80 | count + 1)
    return bytes(file[:ipma] + clap + file[ipma:])


def avif_parts(file):
    """The `av1C` box and the AV1 data of an AVIF that has one item."""
    at = file.index(b"av1C") - 4
    coding = file[at : at + int.from_bytes(file[at : at + 4])]
    return coding, file[file.index(b"mdat") + 4 :]


def grid_avif(coding, stream, tile, size, across=1, pieces=1):
    """A row of `across` tiles that share one AV1 stream. Each lists it `pieces` times."""

    def box(kind, layout="", *values, then=b""):
        content = struct.pack(f">{layout}", *values) + then
        return struct.pack(">I4s", 8 + len(content), kind) + content

    tiles, grid = range(2, 2 + across), struct.pack(">3xBHH", across - 1, *size)
    kinds = box(b"infe", "B3xH2x4sx", 2, 1, b"grid")
    places, uses = struct.pack(">4H2I", 1, 1, 0, 1, 0, len(grid)), struct.pack(">H2B", 1, 1, 1)
    for item in tiles:
        kinds += box(b"infe", "B3xH2x4sx", 2, item, b"av01")
        places += struct.pack(">4H", item, 1, 0, pieces)
        places += struct.pack(">2I", len(grid), len(stream)) * pieces
        uses += struct.pack(">H3B", item, 2, 2, 0x83)
    properties = box(b"ispe", "4xII", *size) + box(b"ispe", "4xII", *tile) + coding
    tables = [
        box(b"hdlr", "8x4s13x", b"pict"),
        box(b"pitm", "4xH", 1),
        box(b"iloc", "B3xBxH", 1, 0x44, 1 + across, then=places),
        box(b"iinf", "4xH", 1 + across, then=kinds),
        box(b"iref", "4x", then=box(b"dimg", f"{2 + across}H", 1, across, *tiles)),
        box(
            b"iprp", then=box(b"ipco", then=properties) + box(b"ipma", "4xI", 1 + across, then=uses)
        ),
        box(b"idat", then=grid + stream),
    ]
    return box(b"ftyp", "4s4x8s", b"avif", b"avifmif1") + box(b"meta", "4x", then=b"".join(tables))


def nifti_file(values, affine=None, kind=nibabel.Nifti1Image, **header):
    """`values` have x first."""
    image = kind(values, np.eye(4) if affine is None else affine, dtype=values.dtype)
    file = bytearray(image.to_bytes())
    written = kind.header_class.from_fileobj(io.BytesIO(file))
    for name, value in header.items():
        written[name] = value
    return written.binaryblock + bytes(file[len(written.binaryblock) :])


def png_with_chunks(pixels, **chunks):
    file = pil_file(pixels, "PNG")
    added = (piece for kind, each in chunks.items() for piece in chunk(kind.encode(), each))
    return b"".join((file[:33], *added, file[33:]))


def gpano(left, top, width, height, full_width, full_height, form=' GPano:{0}="{1}"'):
    numbers = {
        "CroppedAreaLeftPixels": left,
        "CroppedAreaTopPixels": top,
        "CroppedAreaImageWidthPixels": width,
        "CroppedAreaImageHeightPixels": height,
        "FullPanoWidthPixels": full_width,
        "FullPanoHeightPixels": full_height,
    }
    return "".join(form.format(*each) for each in numbers.items()).encode()


def geotags(raster_type=1, **geometry):
    """In UTM zone 33, by default with 10 m a pixel from the corner (500000, 4000000)."""
    geometry = geometry or {"t33550": (10, 10, 0), "t33922": (0, 0, 0, 500_000, 4_000_000, 0)}
    keys = (1, 1, 0, 3, 1025, 0, 1, raster_type, 1026, 34737, 4, 0, 3072, 0, 1, 32633)
    tags = [(int(name[1:]), "d", len(values), values) for name, values in geometry.items()]
    return [*tags, (34735, "H", len(keys), keys), (34737, "s", 0, "UTM|")]
