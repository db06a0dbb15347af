"""`save` writes the file that the server would have written."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

import gridwarp
from gridwarp.contract.formats import FILE_TYPES, PICTURE_FORMATS
from tests.service.formats.awkward import geotags, gpano, nifti_file, png_with_chunks
from tests.service.formats.files import noise, pil_file, png_file, tiff_file

SIZE = 8, 10
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LABELS = Image.fromarray(noise((*SIZE, 3))).quantize(5)
IMAGES = {
    "jpeg": pil_file(noise((*SIZE, 3)), "JPEG", icc_profile=PROFILE),
    "rgba": png_file(noise((*SIZE, 4))),
    "deep": png_file(noise((*SIZE, 2), np.uint16)),
    "labels": pil_file(LABELS, "PNG"),
    "labels in a tiff": pil_file(LABELS, "TIFF"),
    "rgba tiff": pil_file(noise((*SIZE, 4)), "TIFF"),
    "dyes": tiff_file(noise((2, *SIZE), np.uint16), imagej=True),
    "12 bits": tiff_file(noise(SIZE, np.uint16) >> 4, bitspersample=12),
    "fax": pil_file(noise(SIZE, bool), "TIFF", compression="group4"),
    "heights": tiff_file(noise(SIZE, np.float32), extratags=[(42113, "s", 0, "nan")]),
    "hdr": imagecodecs.avif_encode(
        noise((*SIZE, 3), np.uint16) >> 6, bitspersample=10, primaries=9, transfer=16
    ),
    "scan": nifti_file(noise((10, 8, 3), np.int16), np.diag([2, 3, 4, 1])),
    "display p3": png_with_chunks(noise((*SIZE, 3)), cICP=bytes([12, 13, 0, 1])),
    "grey with a gamma": png_with_chunks(noise(SIZE), gAMA=(55_556).to_bytes(4)),
    "dots": pil_file(noise((*SIZE, 3)), "JPEG", dpi=(300, 200)),
    "panorama": pil_file(noise((*SIZE, 3)), "JPEG", xmp=gpano(5, 2, 10, 8, 40, 20)),
    "map": tiff_file(noise(SIZE), extratags=geotags()),
    "array": noise((*SIZE, 4)),
    "planes": noise((2, *SIZE), np.uint16),
    "six bands": noise((6, *SIZE), np.float32),
}


def outcome(work):
    try:
        return work()
    except gridwarp.InvalidInputError as error:
        return error.code


@pytest.mark.parametrize("kind", IMAGES)
def test_every_picture_in_every_format(client, tmp_path, kind):
    options = {"scale": 2, "mode": "nearest" if "labels" in kind else "bilinear"}
    options["layout"] = "CHW" if kind == "six bands" else None

    def saved(result, path):
        result.save(path)
        return path.read_bytes()

    for format in PICTURE_FORMATS:
        for mask in {False, format not in ("jpeg", "nifti")}:
            path, how = tmp_path / f"out{FILE_TYPES[format].suffix}", options | {"mask": mask}
            result = client.resize(IMAGES[kind], **how)
            ours = outcome(lambda: saved(result, path))  # noqa: B023
            servers = outcome(lambda: client.resize(IMAGES[kind], format=format, **how).content)  # noqa: B023
            assert ours == servers, (format, mask)


def test_a_time_lapse(any_client, tmp_path):
    frames = tiff_file(noise((3, *SIZE)), imagej=True, metadata={"axes": "TYX"})
    any_client.resize(frames, scale=2).save(tmp_path / "out.tif")
    direct = any_client.resize(frames, scale=2, format="tiff")
    assert (tmp_path / "out.tif").read_bytes() == direct.content
    assert_array_equal(direct.numpy(), any_client.resize(frames, scale=2).numpy(), strict=True)


def test_holes_stay_holes_in_the_next_call(client):
    heights = tiff_file(np.float32([[5, 5, 5, -9]] * 2), extratags=[(42113, "s", 0, "-9")])
    assert client.resize(client.resize(heights, scale=1), scale=0.5).numpy().tolist() == [[5, 5]]
