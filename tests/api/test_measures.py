"""Dots per inch, a GeoTIFF's place and a panorama's tags are updated or else dropped."""

import io
import re

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from gridwarp_service.formats import probe_image
from tests.service.formats.awkward import geotags, gpano, png_with_text
from tests.service.formats.files import exif_block, noise, pil_file, tiff_file
from tests.service.forms import post

PHOTO = noise((48, 64, 3))
FORMATS = "png", "jpeg", "webp", "tiff"


def dpi_of(file):
    image = Image.open(io.BytesIO(file))
    if image.format in ("PNG", "BMP"):
        return image.info.get("dpi")
    tags = image.getexif()
    return (float(tags[282]), float(tags[283])) if tags.get(296) == 2 else None


def exif_with(tags):
    (exif := Image.Exif()).update(tags)
    return exif


SCANS = {
    **{name: pil_file(PHOTO, name, dpi=(600, 300)) for name in ("PNG", "JPEG", "TIFF", "BMP")},
    **{
        f"{name}'s EXIF": pil_file(PHOTO, name, exif=exif_with({282: 600, 283: 300}))
        for name in ("PNG", "JPEG", "WEBP", "AVIF")
    },
    "centimetres": tiff_file(PHOTO, resolution=(600 / 2.54, 300 / 2.54), resolutionunit=3),
    "JFIF before EXIF": pil_file(PHOTO, "JPEG", dpi=(600, 300), exif=exif_with({282: 72, 283: 72})),
}


@pytest.mark.parametrize("kind", SCANS)
def test_half_the_pixels_have_half_the_dots(server, kind):
    for format in FORMATS:
        reply = post(server, "resize", image=SCANS[kind], scale=0.5, format=format)
        assert_allclose(dpi_of(reply.content), (300, 150), atol=0.02)
        if format == "jpeg":
            assert Image.open(io.BytesIO(reply.content)).info["jfif_density"] == (300, 150)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"width": 16, "height": 24}, (150, 150)),
        ({"width": 16, "height": 16, "fit": "pad"}, (150, 75)),
        ({"width": 16, "height": 16, "fit": "cover"}, (200, 100)),
        ({"width": 16, "boxes": (8, 8, 40, 40)}, (300, 150)),
        ({"width": 8, "shrink_on_load": True}, (75, 37.5)),
        ({"width": 22, "height": 48, "align_corners": True}, (200, 300)),
    ],
)
def test_dots_follow_each_kind_of_resize(any_client, options, expected):
    result = any_client.resize(SCANS["JPEG"], **options)
    assert_allclose(result.pil().info["dpi"], expected, atol=0.02)


def test_dots_turn_with_the_picture(client):
    turned = pil_file(PHOTO, "JPEG", dpi=(600, 300), exif=exif_block(6))
    assert_allclose(dpi_of(client.resize(turned, scale=0.5).content), (150, 300), atol=0.02)


def test_a_fraction_of_a_dot_outlasts_a_jpeg(client):
    small = client.resize(pil_file(PHOTO, "JPEG", dpi=(72, 72)), width=4, format="jpeg")
    assert_allclose(dpi_of(client.resize(small, width=64).content), (72, 72), atol=0.02)


@pytest.mark.parametrize("mode", ["RGB", "P", "F"])
@pytest.mark.parametrize("first", [{}, {"precision": "fp32"}], ids=["own", "floats"])
def test_dots_go_from_a_pil_image_through_two_calls_into_any_file(client, tmp_path, mode, first):
    image = Image.open(io.BytesIO(SCANS["JPEG"])).convert(mode)
    result = client.resize(client.resize(image, scale=0.5, **first), scale=0.5)
    are_floats = result.numpy().dtype.kind == "f"
    for format in FORMATS:
        result.save(path := tmp_path / f"out.{format}", range=(0, 255) if are_floats else None)
        assert_allclose(dpi_of(path.read_bytes()), (150, 75), atol=0.02)


def test_only_unsquare_pixels_have_a_shape_to_keep(client):
    def shape_after(resolution, **options):
        file = tiff_file(PHOTO, resolution=resolution, resolutionunit=1)
        return client.resize(file, format="png", **options).pil().info.get("aspect")

    assert shape_after((1, 1), width=8, height=48) is None
    assert shape_after((2, 1), scale=0.5) == (2, 1)
    assert shape_after((2, 1), scale=(0.5, 1)) is None


@pytest.mark.parametrize(
    "how",
    [
        {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um", "spacing": 3}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3},
        },
    ],
    ids=["ImageJ", "OME"],
)
def test_a_microscopes_voxels_keep_their_size(client, how):
    stack = tiff_file(noise((6, 8, 8)), **how | {"metadata": how["metadata"] | {"axes": "ZYX"}})
    halved = client.resize(stack, scale=0.5, format="tiff").content
    with tifffile.TiffFile(io.BytesIO(halved)) as file:
        found = *file.pages.first.resolution, file.imagej_metadata["spacing"]
        assert file.imagej_metadata["unit"] == "micron"
    assert_allclose(found, (2, 2, 6))


def on_the_map(file):
    """Where the centre of each pixel lies, by the GeoTIFF standard."""
    with tifffile.TiffFile(io.BytesIO(file)) as tiff:
        tags, (height, width) = tiff.geotiff_metadata, tiff.pages.first.shape[:2]
    assert (tags["ProjectedCSTypeGeoKey"], tags["GTCitationGeoKey"]) == (32633, "UTM")
    centres = np.dstack(np.meshgrid(range(width), range(height)))
    raster = centres + (0.5 if tags["GTRasterTypeGeoKey"] == 1 else 0)
    if "ModelTransformation" in tags:
        matrix = np.array(tags["ModelTransformation"])
        return raster @ matrix[:2, :2].T + matrix[:2, 3]
    points = np.reshape(tags["ModelTiepoint"], (-1, 6))
    if "ModelPixelScale" in tags:
        return (raster - points[0, :2]) * tags["ModelPixelScale"][:2] * (1, -1) + points[0, 3:5]
    fit = np.linalg.solve(np.c_[points[:, :2], np.ones(3)], points[:, 3:5])
    return raster @ fit[:2] + fit[2]


def map_of_itself(tags):
    """A GeoTIFF whose two bands hold each pixel's own place."""
    how = {"extratags": tags, "photometric": "minisblack", "planarconfig": "contig"}
    return tiff_file(on_the_map(tiff_file(np.zeros((48, 64, 2)), **how)), **how)


MAPS = {
    "corner": geotags(),
    "centre": geotags(2),
    "inner tiepoint": geotags(t33550=(10, 30, 0), t33922=(5, 7, 0, 1000, 2000, 0)),
    "matrix": geotags(2, t34264=(8, 6, 0, 100, 6, -8, 0, 200, 0, 0, 0, 0, 0, 0, 0, 1)),
    "control points": geotags(t33922=(0, 0, 0, 5, 9, 0, 60, 4, 0, 99, 7, 0, 3, 40, 0, 8, -70, 0)),
    "turned": [*geotags(), (274, "H", 1, 6)],
    "mirrored": [*geotags(2), (274, "H", 1, 2)],
}


@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.5},
        {"width": 100, "height": 21},
        {"width": 30, "align_corners": True},
        {"width": 40, "height": 40, "fit": "pad"},
        {"width": 20, "height": 20, "fit": "cover"},
        {"width": 20, "height": 20, "boxes": [(3.5, 2, 40, 30), (20, 10, 48, 48)]},
    ],
    ids=range(6),
)
def test_each_pixel_lies_where_its_content_does(client, kind, options):
    results = client.resize(map_of_itself(MAPS[kind]), format="tiff", antialias=False, **options)
    for result in results if "boxes" in options else [results]:
        inside = np.s_[6:-6, 6:-6]
        assert_allclose(on_the_map(result.content)[inside], result.numpy()[inside], atol=0.01)


@pytest.mark.parametrize("as_pil", [False, True])
def test_a_place_goes_through_two_calls_and_save(any_client, tmp_path, as_pil):
    file = tiff_file(noise((64, 64), np.uint16), resolution=(600, 600), extratags=geotags())
    image = Image.open(io.BytesIO(file)) if as_pil else file
    any_client.resize(any_client.resize(image, scale=0.5), scale=0.5).save(tmp_path / "out.tif")
    tags = Image.open(tmp_path / "out.tif").tag_v2
    assert (tags[282], tags[33550], tags[33922]) == (150, (40, 40, 0), (0, 0, 0, 5e5, 4e6, 0))


@pytest.mark.parametrize(
    ("op", "operand", "has_dots", "has_place"),
    [
        ("transform", [[1, 0, 0], [0, 1, 0]], True, True),
        ("transform", [[1, 0, 5], [0, 1, 0]], True, False),
        ("transform", [[0.8, 0.6, 0], [-0.6, 0.8, 0]], True, False),
        ("transform", [[2, 0, 0], [0, 2, 0]], False, False),
        ("transform", [[1, 0, 0], [0, 1, 0], [0.001, 0, 1]], False, False),
        *((op, noise((48, 64, 2), "f"), False, False) for op in ("warp", "splat", "remap")),
    ],
    ids=range(8),
)
def test_other_ops_keep_only_what_stays_true(client, op, operand, has_dots, has_place):
    file = tiff_file(PHOTO, resolution=(600, 600), extratags=geotags())
    result = getattr(client, op)(file, operand, format="tiff").content
    assert dpi_of(result) == ((600, 600) if has_dots else None)
    assert (33922 in Image.open(io.BytesIO(result)).tag_v2) == has_place


@pytest.mark.parametrize(
    "tags",
    [
        geotags(t33550=(np.nan, 1, 0), t33922=(0,) * 6),
        geotags(t33550=(1e308, 1, 0), t33922=(0,) * 6),
        geotags(t33922=(0,) * 5),
        geotags(t33922=(0,) * 6 * 2**14),
        [(33922, "s", 0, "north")],
    ],
    ids=range(5),
)
def test_a_place_that_makes_no_sense_is_passed_over(client, tags):
    result = client.resize(tiff_file(PHOTO, extratags=tags), scale=0.5, format="tiff")
    assert 33922 not in Image.open(io.BytesIO(result.content)).tag_v2


CROPPED = 64, 32, 128, 96, 512, 256


@pytest.mark.parametrize("form", [' GPano:{0}="{1}"', "<GPano:{0}> {1} </GPano:{0}>"])
def test_every_format_says_which_part_of_the_sphere_it_shows(form):
    xmp = gpano(*CROPPED, form)
    for file in (
        *(pil_file(PHOTO, format, xmp=xmp) for format in ("JPEG", "WEBP", "AVIF")),
        pil_file(PHOTO.transpose(1, 0, 2), "JPEG", xmp=xmp, exif=exif_block(6)),
        pil_file(PHOTO, "TIFF", tiffinfo={700: xmp}),
        png_with_text(PHOTO, "XML:com.adobe.xmp", xmp, kind=b"iTXt"),
    ):
        assert probe_image(file).encoded.picture.panorama == (0.125, 0.125, 0.25, 0.375)


@pytest.mark.parametrize(
    "xmp",
    [
        gpano(64, 32, 128, 64, 512, 256),
        gpano(64, 200, 128, 96, 512, 256),
        gpano(64, 32, 128, 96, 0, 256),
        gpano(64, 32, 128, 96, "inf", "nan"),
        gpano(*CROPPED) + b' GPano:ProjectionType="cylindrical"',
    ],
    ids=["another aspect", "beyond the pole", "no width", "no numbers", "no sphere"],
)
def test_stale_or_impossible_sphere_tags_are_passed_over(xmp):
    assert probe_image(pil_file(PHOTO, "JPEG", xmp=xmp)).encoded.picture.panorama is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scale": 0.5}, [16, 8, 32, 24, 128, 64]),
        ({"scale": 1, "boxes": (16, 8, 48, 40)}, [48, 24, 32, 32, 256, 128]),
        ({"width": 64, "height": 128, "fit": "pad"}, []),
    ],
)
def test_sphere_tags_follow_a_resize(client, options, expected):
    file = pil_file(PHOTO, "JPEG", xmp=gpano(*CROPPED))
    for image, format in zip([file, Image.open(io.BytesIO(file))] * 2, FORMATS, strict=True):
        result = client.resize(image, format=format, **options).content
        xmp = Image.open(io.BytesIO(result)).info.get("xmp", b"")
        assert list(map(int, re.findall(rb'Pixels="(\d+)"', xmp))) == expected


def test_a_turned_panorama_is_still_known_to_be_cropped(client):
    band = pil_file(noise((32, 128, 3)), "JPEG", xmp=gpano(0, 16, 128, 32, 128, 64))
    turned = client.reproject(band, "equirect", yaw=90)
    view = {"fov": 60, "width": 16, "height": 16}
    expected = client.reproject(band, "equirect", yaw=90, **view)
    assert_allclose(client.reproject(turned, "equirect", **view).numpy(), expected.numpy(), atol=1)
    assert "xmp" not in expected.pil().info
