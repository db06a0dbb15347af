"""Make files with other people's writers, and read them the way that the service does."""

import io
import struct

import h5py
import numpy as np
import png
import tifffile
from PIL import Image

from gridwarp.contract.options import Options
from gridwarp_service.formats import probe_field, probe_image


def noise(shape, dtype=np.uint8):
    rng = np.random.default_rng(0)
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype.name, endpoint=True).astype(dtype)
    return rng.random(shape) < 0.5 if dtype.kind == "b" else rng.random(shape).astype(dtype)


def npy_file(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npz_file(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


def flo_file(flow):
    height, width, _ = flow.shape
    return b"PIEH" + struct.pack("<ii", width, height) + flow.astype("<f4").tobytes()


def pfm_file(values, scale=-1.0, newline="\n"):
    height, width = values.shape[:2]
    lines = ["PF" if values.ndim == 3 else "Pf", f"{width} {height}", str(scale), ""]
    return (
        newline.join(lines).encode() + values[::-1].astype("<f4" if scale < 0 else ">f4").tobytes()
    )


def kitti_file(flow):
    known = np.isfinite(flow).all(axis=2)
    return png_file(np.dstack([np.nan_to_num(flow) * 64 + 2**15, known]).astype(np.uint16))


def hdf5_file(**arrays):
    file = io.BytesIO()
    with h5py.File(file, "w") as archive:
        for name, array in arrays.items():
            archive.create_dataset(name, data=array, compression="gzip")
    return file.getvalue()


def tiff_file(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def exif_block(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def pil_file(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format, **options
    )
    return file.getvalue()


def png_file(pixels, **options):
    height, width, channels = pixels.shape
    options = {"bitdepth": 8 * pixels.itemsize, "greyscale": channels < 3} | options
    file = io.BytesIO()
    writer = png.Writer(width, height, alpha=channels in (2, 4), **options)
    writer.write(file, pixels.reshape(height, -1).tolist())
    return file.getvalue()


def png_pixels(content):
    """Decode to H×W×C with pypng, which shares no code with libpng."""
    width, height, rows, info = png.Reader(bytes=content).read()
    dtype = np.uint16 if info["bitdepth"] == 16 else np.uint8
    return np.array([list(row) for row in rows], dtype).reshape(height, width, -1)


def read_image(content, **options):
    """Decode an image to N×C×H×W, not premultiplied."""
    return probe_image(memoryview(content), "image", Options.parse(options), plain=True).load()


def read_pixels(content, **options):
    """Decode a picture to H×W×C."""
    return read_image(content, **options)[0].transpose(1, 2, 0)


def read_field(content, image_size, part="flow", **options):
    """Decode a field to N×H×W×V."""
    options = Options.parse(options)
    return probe_field(memoryview(content), part, options, image_size=image_size).load()
