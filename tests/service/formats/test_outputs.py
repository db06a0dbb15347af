import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError
from gridwarp._schemas import Options
from gridwarp_service._formats import plan_output, probe_image
from tests.service.formats.files import noise, npy_file, pil_file, png_file, png_pixels

MASK = noise((1, 5, 7), bool)


def plan(content, *, size=None, batch=None, **options):
    options = Options.parse(options)
    image = probe_image(memoryview(content), "image", options)
    return image, plan_output(image, options, size=size or image.size, batch=batch)


def rewrite(content, **options):
    """Take a file through the service's steps with a copy in place of the kernel."""
    image, output = plan(content, **options)
    result = output.view(memoryview(bytearray(output.nbytes)))
    result[...] = image.load()
    return output.encode(result, MASK if options.get("mask") else None)


def load(content):
    return np.load(io.BytesIO(content))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_comes_back_intact_whatever_the_precision(dtype, channels):
    pixels = noise((5, 7, channels), dtype)
    assert_array_equal(png_pixels(rewrite(png_file(pixels), precision="bf16")), pixels, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 1), (5, 3), (5, 4)])
def test_narrow_grey_png_is_not_taken_for_colour(shape):
    pixels = noise((*shape, 1))
    assert_array_equal(png_pixels(rewrite(png_file(pixels))), pixels, strict=True)


def test_tall_png_that_does_not_compress():
    pixels = noise((200_000, 1, 1))
    assert_array_equal(png_pixels(rewrite(png_file(pixels))), pixels)


@pytest.mark.parametrize("shape", [(32, 48), (32, 48, 3)])
def test_jpeg_is_written_as_pillow_writes_it(shape):
    pixels = noise(shape)
    ours = rewrite(npy_file(pixels), format="jpeg", quality=80)
    theirs = pil_file(pixels, "JPEG", quality=80)
    assert_array_equal(Image.open(io.BytesIO(ours)), Image.open(io.BytesIO(theirs)))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5, 7), None),
        ((5, 7, 3), None),
        ((3, 5, 7), None),
        ((1, 3, 5, 7), None),
        ((2, 5, 7, 3), None),
        ((4, 5, 7), "DHW"),
        ((2, 4, 5, 7, 3), "NDHWC"),
    ],
)
def test_tensor_keeps_its_layout(shape, layout):
    array = noise(shape, np.int32)
    assert_array_equal(load(rewrite(npy_file(array), layout=layout)), array, strict=True)


def test_batched_field_gives_the_result_a_batch_axis():
    assert load(rewrite(npy_file(noise((5, 7, 3))), batch=4)).shape == (4, 5, 7, 3)


@pytest.mark.parametrize(
    ("precision", "computed", "carried"),
    [
        ("auto", "uint8", "uint8"),
        ("fp16", "float16", "float16"),
        ("bf16", "bfloat16", "float32"),
        ("fp32", "float32", "float32"),
        ("fp64", "float64", "float64"),
    ],
)
def test_precision_sets_a_tensors_dtype(precision, computed, carried):
    pixels = noise((5, 7, 3))
    options = {"precision": precision, "format": "npy"}
    assert plan(png_file(pixels), **options)[1].dtype.name == computed
    assert_array_equal(
        load(rewrite(png_file(pixels), **options)), pixels.astype(carried), strict=True
    )


def test_fp16_is_refused_only_for_values_that_it_cannot_hold():
    output = plan(npy_file(noise((5, 7), np.uint16)), precision="fp16")[1]
    output.check_values(np.uint16([65_504]))
    with pytest.raises(InvalidInputError, match="fp16"):
        output.check_values(np.uint16([65_505]))


@pytest.mark.parametrize(("shape", "mask"), [((5, 7, 3), MASK[0]), ((1, 5, 7, 3), MASK)])
def test_npz_holds_the_mask_beside_the_image(shape, mask):
    archive = load(rewrite(npy_file(noise(shape)), format="npz", mask=True))
    assert_array_equal(archive["image"], noise(shape), strict=True)
    assert_array_equal(archive["mask"], mask, strict=True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_mask_is_multiplied_into_alpha(dtype, channels):
    pixels = noise((5, 7, channels), dtype)
    colours = 1 if channels < 3 else 3
    alpha = pixels[..., -1] if channels > colours else np.iinfo(dtype).max
    expected = np.dstack([pixels[..., :colours], alpha * MASK[0]])
    assert_array_equal(png_pixels(rewrite(png_file(pixels), mask=True)), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_range_stretches_rounds_and_saturates(dtype):
    values = np.array([[-2, -1, -0.5, 0.5, 1, np.inf, np.nan]], dtype)
    pixels = png_pixels(rewrite(npy_file(values), format="png", range="-1,1"))
    assert pixels.ravel().tolist() == [0, 0, 64, 191, 255, 255, 0]


def test_bool_picture_is_black_and_white():
    pixels = png_pixels(rewrite(npy_file(MASK[0]), format="png"))
    assert_array_equal(pixels[..., 0], MASK[0] * 255)


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (noise((5, 7, 5)), {"format": "png", "layout": "HWC"}, "5 channels"),
        (noise((5, 7, 4)), {"format": "jpeg"}, "4 channels"),
        (noise((2, 5, 7, 3)), {"format": "png"}, "a batch of 2"),
        (noise((4, 5, 7)), {"format": "jpeg", "layout": "DHW"}, "a volume"),
        (noise((5, 7)), {"format": "jpeg", "size": (1, 70_000)}, "65,500"),
        (noise((5, 7)), {"format": "jpeg", "mask": True}, "a mask.*format=png"),
        (noise((5, 7)), {"mask": True}, "a mask.*format=npz"),
        (noise((5, 7)), {"range": "0,1"}, "`range`"),
        (noise((5, 7), np.float32), {"format": "png"}, "range=lo,hi"),
        (noise((5, 7), np.int16), {"format": "png"}, "range=lo,hi"),
        (noise((5, 7), np.uint16), {"format": "jpeg"}, "range=lo,hi"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_in_the_plan(array, options, words):
    with pytest.raises(InvalidInputError, match=words):
        plan(npy_file(array), **options)
