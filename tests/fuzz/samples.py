"""A small sound file of each kind that is read, and the call that it is sent in."""

import gzip

import cv2
import imagecodecs
import nibabel
import numpy as np
import OpenEXR
from PIL import Image

from tests import calibrations
from tests.service.formats import awkward, files, pictures, test_damage

PHOTO, FLOW = files.noise((24, 24, 3)), files.noise((5, 7, 2), np.float32)
SCAN = awkward.nifti_file(files.noise((3, 4, 5), np.int16), scl_slope=2, qform_code=1)
WARP = awkward.nifti_file(files.noise((3, 4, 2, 1, 3), np.float32), intent_code=1007)
FAX = files.pil_file(files.noise((32, 32), bool), "TIFF", compression="group4")
LIGHT, FRAMES = np.float16(PHOTO // 99), files.noise((3, 5, 6, 4)) // 128 * 255
TILES = OpenEXR.TileDescription()
TILES.xSize = TILES.ySize = 16
FIELDS = {name: test_damage.FILES[name] for name in ("flo", "kitti", "components", "pfm", "npy")}
IMAGES = {name: file for name, file in test_damage.FILES.items() if name not in FIELDS} | {
    "group 4": files.pil_file(PHOTO[..., 0] > 99, "TIFF", compression="group4"),
    "group 3": files.pil_file(PHOTO[..., 0] > 99, "TIFF", compression="group3"),
    "tiled fax": awkward.one_tile(FAX[8 : int.from_bytes(FAX[4:8], "little")], 32),
    "tiled ycbcr": files.tiff_file(
        PHOTO // 200, photometric="ycbcr", subsampling=(1, 1), tile=(16, 16), compression="lzw"
    ),
    "ycbcr": files.pil_file(
        Image.fromarray(PHOTO[:6]).convert("YCbCr"), "TIFF", compression="packbits"
    ),
    "palette tiff": files.pil_file(Image.fromarray(PHOTO[:6, :6]).quantize(4), "TIFF"),
    "sparse": files.tiff_file(
        iter([PHOTO[:16, :16, 0] // 200, None]),
        shape=(16, 32),
        dtype="u1",
        tile=(16, 16),
        compression="zlib",
    ),
    "12 bits": files.tiff_file(PHOTO[:4, :4, 0] * np.uint16(9), bitspersample=12),
    "time-lapse": files.tiff_file(
        PHOTO[:3, :5, :1].repeat(6, 2), imagej=True, metadata={"axes": "TYX"}
    ),
    "planes": files.tiff_file(
        PHOTO.transpose(2, 0, 1) // 200, photometric="rgb", planarconfig=2, compression="zlib"
    ),
    "strips": files.tiff_file(PHOTO // 200, compression="lzw", rowsperstrip=16),
    "jpeg tiff": files.tiff_file(PHOTO, compression="jpeg", tile=(16, 16)),
    "lossless jpeg tiff": files.tiff_file(
        PHOTO[..., 0] // 99 * np.uint16(999),
        compression="jpeg",
        compressionargs={"lossless": True, "bitspersample": 16},
        bitspersample=16,
    ),
    "old jpeg": awkward.old_jpeg_tiff(PHOTO, "whole"),
    "old jpeg strips": awkward.old_jpeg_tiff(PHOTO, "header", (2, 1), rows=8),
    "old jpeg tables": awkward.old_jpeg_tiff(PHOTO, "tables", rows=16),
    "grey old jpeg": awkward.old_jpeg_tiff(PHOTO[..., 0], "tables", rows=8),
    "spare deflate": awkward.spare_strip_tiff(PHOTO // 200, 16, 8, 8, t262=6, t530=[1, 1]),
    "spare packbits": awkward.spare_strip_tiff(PHOTO[..., 0] // 200, 16, 32773, 8),
    "spare lzma": awkward.spare_strip_tiff(PHOTO // 200, 16, 34925, 8, b"spare"),
    "spare zstandard": awkward.spare_strip_tiff(PHOTO // 200, 16, 50000, 8),
    "zstandard": files.tiff_file(PHOTO // 200, compression="zstd", predictor=True),
    "lzma": files.tiff_file(np.float32(PHOTO[..., 0] // 200), compression="lzma", predictor=True),
    "ome": files.tiff_file(PHOTO[:5, :6, :1].repeat(7, 2), ome=True, metadata={"axes": "ZYX"}),
    "cmyk": files.pil_file(Image.fromarray(PHOTO).convert("CMYK"), "JPEG"),
    "lossless": imagecodecs.jpeg8_encode(PHOTO // 200, lossless=True),
    "interlaced": files.png_file(PHOTO // 200, interlace=True),
    "lossless webp": files.pil_file(PHOTO // 200, "WEBP", lossless=True),
    "avif with alpha": files.pil_file(files.noise((24, 24, 4)) // 200, "AVIF"),
    "rare sampling": awkward.resampled_jpeg(PHOTO, b"\x31\x11\x11"),
    "cropped avif": awkward.cropped_avif(
        PHOTO[:6, :6] * np.uint16(4), 2, 2, 3, 3, bitspersample=10
    ),
    "avif grid": awkward.grid_avif(
        *awkward.avif_parts(files.pil_file(np.full((64, 64, 3), 99, np.uint8), "AVIF")),
        tile=(64, 64),
        size=(100, 64),
        across=2,
    ),
    "bit fields": awkward.bit_field_bmp(files.noise((4, 4), "u2"), (0xF00, 0xF0, 0xF, 0xF000)),
    "png text": awkward.png_with_text(
        PHOTO[:2, :2], "Raw profile type exif", awkward.raw_profile(6), kind=b"tEXt"
    ),
    "geotiff": files.tiff_file(
        PHOTO[:2, :4, 0], resolution=(300, 200), extratags=awkward.geotags()
    ),
    "microscope": files.tiff_file(
        PHOTO[:2, :2, 0], imagej=True, resolution=(2, 2), metadata={"unit": "um", "spacing": 3}
    ),
    "panorama": files.pil_file(
        PHOTO[:4, :8], "JPEG", dpi=(72, 72), xmp=awkward.gpano(1, 2, 8, 4, 16, 8)
    ),
    "png colour": awkward.png_with_chunks(
        PHOTO[:2, :2],
        cICP=bytes([12, 13, 0, 1]),
        gAMA=bytes([0, 0, 200, 0]),
        pHYs=b"\0\0\1\0" * 2 + b"\1",
    ),
    "heic": pictures.heic_file(PHOTO // 200, quality=30, chroma=420, exif=files.exif_block(6)),
    "heic of 10 bits": pictures.heic_file(files.noise((16, 16, 4), np.uint16), quality=10),
    "heic grid": pictures.heic_file(np.full((64, 100, 3), 99, np.uint8), quality=10, tile_size=64),
    **{
        f"exr by {name}": pictures.exr_file(
            {"RGB": LIGHT}, compression=getattr(OpenEXR, f"{name.upper()}_COMPRESSION")
        )
        for name in ("rle", "zip", "piz", "pxr24", "b44", "dwaa", "htj2k32")
    },
    "exr in tiles": pictures.exr_file({"Y": LIGHT[..., 0]}, type=OpenEXR.tiledimage, tiles=TILES),
    "exr windows": pictures.exr_file(
        {"RGB": np.float32(LIGHT[:4, :4])},
        dataWindow=((-1, 2), (2, 5)),
        displayWindow=((0, 0), (5, 6)),
        chromaticities=(0.7, 0.3, 0.2, 0.8, 0.1, 0.05, 0.32, 0.34),
    ),
    "exr parts": pictures.exr_of_parts(
        a={"RGB": LIGHT[:2].copy()}, b={"Z": LIGHT[:2, :, 0].copy()}
    ),
    "animated gif": pictures.animation(FRAMES, "GIF", duration=50, disposal=2, loop=2),
    "animated webp": pictures.animation(FRAMES, "WEBP", duration=50),
    "animated png": pictures.apng((FRAMES[0], 0, 0, 0, 0), (FRAMES[1, :2, :3] // 2, 1, 2, 2, 1)),
    "hdf5": files.hdf5_file(image=PHOTO),
    "nifti": SCAN,
    "nifti 2": awkward.nifti_file(files.noise((3, 4), np.uint32), kind=nibabel.Nifti2Image),
    "gzipped nifti": gzip.compress(SCAN),
}
FIXED = dict(zip(("map1", "map2"), cv2.convertMaps(FLOW, None, cv2.CV_16SC2), strict=True))
FRAME = np.zeros(calibrations.SIZE[::-1], np.uint8)
# By name: the op, the part that is mutated and its file, the other parts, and the options.
KINDS = {
    **{name: ("resize", "image", file, {}, {"scale": 1}) for name, file in IMAGES.items()},
    **{
        name: (
            "warp",
            "flow",
            file,
            {"image": FRAME},
            {"flow_resize": "keep"} | ({"disparity": "left"} if name == "pfm" else {}),
        )
        for name, file in FIELDS.items()
    },
    "fixed point": ("remap", "map", files.npz_file(**FIXED), {"image": FRAME}, {}),
    "valid vectors": (
        "warp",
        "flow",
        files.npz_file(flow=FLOW, valid=FLOW[..., 0] > 0.5),
        {"image": FRAME},
        {"flow_resize": "keep"},
    ),
    "colour as a profile": (
        "resize",
        "image",
        IMAGES["png colour"],
        {},
        {"scale": 1, "format": "webp"},
    ),
    "profile to srgb": (
        "resize",
        "image",
        files.pil_file(PHOTO[:2, :2], "TIFF", icc_profile=pictures.adobe_rgb()),
        {},
        {"scale": 1, "colorspace": "srgb", "linear_light": True},
    ),
    "st map": ("remap", "map", IMAGES["exr windows"], {"image": PHOTO}, {"map_units": "st"}),
    "nifti field": ("warp", "flow", WARP, {"image": SCAN}, {}),
    **{
        f"{name} calibration": ("reproject", "camera", file, {"image": FRAME}, {"width": 8})
        for name, file in (calibrations.FILES | calibrations.FAMILIES).items()
    },
    **{
        f"matrices as {name}": ("transform", "matrix", file, {"image": PHOTO}, {})
        for name, file in {
            "text": b"[[[1, 0, 2.5], [0, 1, 0]]]",
            "npy": files.npy_file(np.eye(3)),
            "a table": b"Shifts\r\nm00;m01;m02;m10;m11;m12;\r\n\r\n1;0;2,5;0;1;0;\r\n",
        }.items()
    },
}
