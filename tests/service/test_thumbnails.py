"""`shrink_on_load` gives nearly the pixels of a full decode, in the same places."""

import io

import numpy as np
import pytest
from PIL import Image

from gridwarp.contract.options import ResizeOptions
from gridwarp_service.formats import probe_image
from gridwarp_service.ops.resize import shrink_on_load
from tests.service.forms import assert_problem, make_image, picture, post, result_of


def photo(height, width, mode="RGB", orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    smooth = Image.fromarray(make_image(6, 8)).resize((width, height), Image.Resampling.BICUBIC)
    smooth.convert(mode).save(file := io.BytesIO(), "JPEG", quality=95, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(
    "image",
    [
        photo(480, 640),
        *(photo(477, 633, orientation=turn) for turn in (1, 3, 6, 8)),
        photo(480, 640, "L"),
        photo(480, 640, "CMYK"),
    ],
    ids=["colour", "odd", "turned 3", "turned 6", "turned 8", "grey", "CMYK"],
)
@pytest.mark.parametrize("size", [{"width": 30}, {"scale": 0.11}, {"width": 50, "height": 20}])
def test_it_is_close_to_a_full_decode(server, image, size):
    form = {"image": image, "format": "npy", "precision": "fp32", **size}
    quick, full = (result_of(post(server, "resize", **form, shrink_on_load=x)) for x in (1, 0))
    assert quick.shape == full.shape
    assert 0 < np.abs(quick - full).mean() < 1.5


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({"width": 25}, 8),
        ({"width": 26}, 4),
        ({"width": 100}, 2),
        ({"width": 101}, None),
        ({"width": 25, "height": 300}, None),
        ({"width": 25, "boxes": [0, 0, 100, 100]}, 2),
        ({"width": 25, "mode": "nearest"}, None),
        ({"width": 25, "antialias": False}, None),
        ({"width": 25, "align_corners": True}, None),
    ],
)
def test_the_decoder_leaves_half_to_the_filter(options, factor):
    options = ResizeOptions.parse({"shrink_on_load": True, **options})
    assert (shrink_on_load(options, probe_image(photo(320, 400))) or [None])[0] == factor


def test_other_formats_and_gradients_are_as_without_it(server):
    grad = make_image(6, 8).astype(np.float32)
    for route, form in {
        "resize": {"image": picture(make_image(96, 128))},
        "resize/backward": {"image": photo(96, 128), "grad": grad},
    }.items():
        replies = (post(server, route, **form, width=8, shrink_on_load=x) for x in (1, 0))
        assert len({reply.raise_for_status().content for reply in replies}) == 1


def test_damage_is_still_found(server):
    reply = post(server, "resize", image=photo(480, 640)[:-999], width=30, shrink_on_load=True)
    assert_problem(reply, 422, "damaged_file")
