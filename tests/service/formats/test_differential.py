"""Files from three writers, in seeded mixes of their settings, beside an independent reader."""

import io
import random

import cv2
import numpy as np
import pytest
import SimpleITK
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import WRITERS
from gridwarp_service.formats import plan_output, probe_image
from tests.service.formats.files import (
    noise,
    npy_file,
    pil_file,
    png_pixels,
    read_image,
    read_pixels,
    tiff_file,
)

SEEDS = range(150)
PILLOWS = {
    "PNG": ("1 L LA P RGB RGBA I;16", {"optimize": [False, True], "compress_level": [0, 1, 9]}),
    "JPEG": (
        "L RGB CMYK",
        {"subsampling": [0, 1, 2], "progressive": [0, 1], "restart_marker_blocks": [0, 1, 5]},
    ),
    "TIFF": (
        "1 L LA P RGB RGBA CMYK I;16 I F",
        {
            "compression": [None, "tiff_lzw", "tiff_adobe_deflate", "packbits", "lzma"],
            "strip_size": [64, 65536],
        },
    ),
    "TIFF fax": (
        "1",
        {
            "compression": ["group3", "group4", "tiff_ccitt"],
            "strip_size": [16, 65536],
            "tiffinfo": [{}, {262: 0}, {266: 2}, {292: 1}, {292: 5}],
        },
    ),
    "TIFF jpeg": ("L RGB YCbCr", {"compression": ["jpeg"], "strip_size": [512, 65536]}),
    "WEBP": ("RGB RGBA", {"lossless": [False, True]}),
    "BMP": ("1 L P RGB", {}),
    "GIF": ("P", {"interlace": [False, True]}),
}
OPENCVS = {
    ".png": ("u1 u2", {cv2.IMWRITE_PNG_STRATEGY: range(5)}),
    ".jpg": (
        "u1",
        {
            cv2.IMWRITE_JPEG_SAMPLING_FACTOR: [0x411111, 0x221111, 0x211111, 0x121111, 0x111111],
            cv2.IMWRITE_JPEG_PROGRESSIVE: [0, 1],
        },
    ),
    ".tiff": ("u1 u2 i2 f4", {cv2.IMWRITE_TIFF_COMPRESSION: [1, 5, 8, 32773]}),
    ".bmp": ("u1", {}),
}


class Draw(random.Random):
    def size(self):
        return self.randint(5, 40), self.randint(5, 40)

    def settings(self, choices):
        return {name: self.choice(each) for name, each in choices.items()}


def by_opencv(file):
    pixels = np.atleast_3d(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED))
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if pixels.shape[2] > 2 else pixels


def by_pillow(file):
    image = Image.open(io.BytesIO(file))
    mode = {"1": "L", "P": "RGB", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode, image.mode)
    return np.atleast_3d(image.convert(mode))


@pytest.mark.parametrize("kind", PILLOWS)
def test_pillows_files(kind):
    modes, choices = PILLOWS[kind]
    for draw in map(Draw, SEEDS):
        mode, size, settings = draw.choice(modes.split()), draw.size(), draw.settings(choices)
        deep = {"I;16": np.uint16, "I": np.int32, "F": np.float32}.get(mode)
        image = Image.fromarray(noise(size, deep) if deep else noise((*size, 3 + ("A" in mode))))
        file = pil_file(image.convert(mode), kind.split()[0], **settings)
        found = read_pixels(file)
        found = found * np.uint8(255) if found.dtype == bool else found
        assert_array_equal(found, by_pillow(file), f"{mode} {size} {settings}")


@pytest.mark.parametrize("suffix", OPENCVS)
def test_opencvs_files(suffix):
    dtypes, choices = OPENCVS[suffix]
    for draw in map(Draw, SEEDS):
        channels = draw.choice([1, 3] if suffix == ".jpg" else [1, 3, 4])
        pixels = noise((*draw.size(), channels), draw.choice(dtypes.split()))
        settings = [number for pair in draw.settings(choices).items() for number in pair]
        file = cv2.imencode(suffix, pixels, settings)[1].tobytes()
        said = f"{pixels.shape} {pixels.dtype} {settings}"
        assert_array_equal(read_pixels(file), by_opencv(file), said, strict=True)


def test_tifffiles_files():
    for draw in map(Draw, range(4 * len(SEEDS))):
        dtype = np.dtype(draw.choice(["u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"]))
        pages, channels = draw.choice([1, 1, 3]), draw.choice([1, 2, 3, 4, 6])
        values = noise((pages, *draw.size(), channels), dtype)
        settings = draw.settings(
            {
                "compression": [None, "zlib", "lzw", "zstd", "packbits", "lzma"],
                "tile": [None, (16, 16), (32, 16)],
                "rowsperstrip": [None, 1, 7],
                "byteorder": "<>",
                "bigtiff": [False, True],
                "metadata": [None, {}],
                "planarconfig": ["contig", "separate"] if channels > 1 else [None],
                "photometric": ["minisblack", "rgb"] if channels > 2 else ["minisblack"],
            }
        )
        settings["predictor"] = settings["compression"] in ("zlib", "lzw") and draw.random() < 0.5
        stored = np.moveaxis(values, -1, 1) if settings["planarconfig"] == "separate" else values
        found = np.moveaxis(read_image(tiff_file(stored.squeeze(), **settings))[0], 0, -1)
        said = f"{values.shape} {dtype} {settings}"
        assert_array_equal(found.reshape(values.shape), values, said)


def by_simpleitk(file, folder):
    (folder / "result.nii").write_bytes(file)
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(folder / "result.nii"))


# AVIF, EXR and GIF change the values, so each has tests of its own.
@pytest.mark.parametrize("format", sorted(WRITERS.keys() - {"avif", "exr", "gif"}))
def test_every_result_reads_back_the_same(format, tmp_path):
    writer = WRITERS[format]
    other_reader = {
        "png": png_pixels,
        "tiff": lambda file: tifffile.imread(io.BytesIO(file)),
        "nifti": lambda file: by_simpleitk(file, tmp_path),
    }.get(format, by_opencv)
    for draw in map(Draw, SEEDS):
        dtype = draw.choice(writer.dtypes or ["u1", "u2", "u4", "i1", "i2", "i4", "f4", "f8"])
        channels = draw.choice([each for each in range(1, 7) if each in writer.channels])
        depth = draw.choice([(), (2,), (3,)]) if writer.holds_data else ()
        values = noise((*depth, *draw.size(), channels), dtype)
        options = Options(format=format, layout="DHWC" if depth else "HWC")
        image = probe_image(npy_file(values), "image", options)
        output = plan_output(image, options, size=image.size)
        file = output.encode(output.finish(image.load())).content
        ours, theirs = np.moveaxis(read_image(file)[0], 0, -1), other_reader(file)
        said = f"{values.shape} {dtype}"
        assert_array_equal(ours.squeeze(), theirs.squeeze(), said)
        if format == "webp" and channels < 3:
            ours = ours[..., [0, 3][:channels]]
        if format == "jpeg":  # Noise loses its chroma, but not its brightness.
            assert_allclose(ours.mean(), values.mean(), atol=4, err_msg=said)
        else:
            assert_array_equal(ours.squeeze(), values.squeeze(), said)
