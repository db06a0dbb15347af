"""Make HEIC and OpenEXR files, animations and colour profiles, with other people's writers."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import OpenEXR
import pillow_heif
from PIL import Image, ImageCms, ImageSequence

from tests.service.formats.files import pil_file, png_file

D65 = [0.3127, 0.329, 1]
P3 = [0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1]
ADOBE = [0.64, 0.33, 1, 0.21, 0.71, 1, 0.15, 0.06, 1]


def light_of(levels):
    """Undo sRGB's curve, as IEC 61966-2-1 gives it."""
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def levels_of(light):
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * abs(light) ** (1 / 2.4) - 0.055)


def display_p3():
    curve = np.rint(light_of(np.linspace(0, 1, 4096)) * 65535).astype(np.uint16)
    return imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=P3, transferfunction=curve)


def adobe_rgb():
    return imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=ADOBE, gamma=563 / 256)


def uneven_profile():
    """Make a profile whose red has another curve than its green and blue, as a monitor's may."""
    levels = np.linspace(0, 1, 256)
    curves = np.rint(np.stack([levels**1.8, levels**2.2, levels**2.2]) * 65535).astype(np.uint16)
    return imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=P3, transferfunction=curves)


def in_srgb(pixels, profile):
    source, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
    return np.asarray(ImageCms.profileToProfile(Image.fromarray(pixels), source, srgb))


def smooth(height=48, width=64):
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return np.dstack([x, y, 1 - x * y]) * 0.8 + 0.1


def heic_file(pixels, **options):
    """Write losslessly. uint16 becomes 10 bits."""
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[np.atleast_3d(pixels).shape[2]]
    mode += ";16" * (pixels.dtype == np.uint16)
    image = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0} | options
    image.save(file := io.BytesIO(), enc_params={"preset": "ultrafast"}, **options)
    return file.getvalue()


def exr_file(channels, **header):
    channels = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File(header, channels).write(file := io.BytesIO())
    return file.getvalue()


def exr_of_parts(**parts):
    made = [OpenEXR.Part({}, channels, name) for name, channels in parts.items()]
    OpenEXR.File(made).write(file := io.BytesIO())
    return file.getvalue()


def read_exr(content):
    file = OpenEXR.File(io.BytesIO(content))
    return dict(file.header()), {name: each.pixels for name, each in file.channels().items()}


def animation(frames, format, **options):
    first, *later = map(Image.fromarray, frames)
    exact = {"lossless": True} if format == "WEBP" else {}
    return pil_file(first, format, save_all=True, append_images=later, **exact | options)


def play(content, mode="RGB"):
    """Give an animation's format, frames, their milliseconds, and what Pillow calls its loop."""
    image, frames, durations = Image.open(io.BytesIO(content)), [], []
    for frame in ImageSequence.Iterator(image):
        frames.append(np.asarray(frame.convert(mode)))
        durations.append(frame.info.get("duration"))
    return image.format, np.stack(frames), durations, image.info.get("loop")


def apng(*frames):
    """Write an APNG from (pixels, left, top, disposal, blending). The first fills the canvas."""

    def chunk(kind, content):
        crc = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", crc)

    pieces, number = (
        [png_file(frames[0][0])[:33], chunk(b"acTL", struct.pack(">II", len(frames), 0))],
        0,
    )
    for pixels, left, top, *how in frames:
        height, width, _ = pixels.shape
        control = struct.pack(">5I2H2B", number, width, height, left, top, 1, 30, *how)
        rows = (row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)
        stream = zlib.compress(b"".join(b"\0" + row for row in rows))
        data = (
            chunk(b"fdAT", struct.pack(">I", number + 1) + stream)
            if number
            else chunk(b"IDAT", stream)
        )
        pieces += chunk(b"fcTL", control), data
        number += 2 if number else 1
    return b"".join([*pieces, chunk(b"IEND", b"")])


def st_map(height, width):
    """Give the ST map that leaves an image of this size as it is."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([(x + 0.5) / width, 1 - (y + 0.5) / height]).astype(np.float32)
