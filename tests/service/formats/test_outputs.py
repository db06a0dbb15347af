import io

import ml_dtypes
import numpy as np
import pytest
import safetensors
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from gridwarp import InvalidInputError
from gridwarp.contract.options import Options
from gridwarp_service.formats import plan_output, probe_image
from tests.service.formats.files import exif_block, noise, npy_file, pil_file, png_file, png_pixels

MASK = noise((1, 5, 7), bool)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def plan(content, *, size=None, batch=None, **options):
    options = Options.parse(options)
    image = probe_image(memoryview(content), "image", options)
    return image, plan_output(image, options, size=size or image.size, batch=batch)


def rewrite(content, **options):
    """Take a file through the service's steps with a copy in place of the kernel."""
    image, output = plan(content, **options)
    result = output.view(memoryview(bytearray(output.nbytes)))
    result[...] = image.load()
    return output.encode(output.finish(result, MASK if options.get("mask") else None)).content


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


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("precision", ["auto", "fp32", "fp64"])
def test_premultiplying_loses_nothing(dtype, precision):
    levels = np.arange(256) * (np.iinfo(dtype).max // 255)
    pixels = np.dstack(np.meshgrid(levels, np.r_[1, 2, levels])).astype(dtype)
    assert plan(png_file(pixels))[0].coding.is_premultiplied
    assert_array_equal(load(rewrite(png_file(pixels), format="npy", precision=precision)), pixels)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_webp_is_lossless_unless_given_a_quality(channels):
    pixels = noise((5, 7, channels))
    expected = np.asarray(Image.fromarray(pixels.squeeze()).convert("RGBA"))
    written = [rewrite(png_file(pixels), format="webp", quality=q) for q in (None, 50)]
    lossless, lossy = (np.asarray(Image.open(io.BytesIO(w)).convert("RGBA")) for w in written)
    assert_array_equal(lossless, expected)
    assert (lossy != expected).any()


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i8", "f2", "f8"])
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        *(((5, 7, channels), "HWC") for channels in (2, 3, 4, 5)),
        *((shape, "DHW") for shape in [(3, 5, 7), (6, 5, 3)]),
        ((5, 1), "HW"),
        ((4, 5, 7, 2), "DHWC"),
    ],
)
def test_tiff_holds_any_image_and_reads_back_unaided(shape, layout, dtype):
    array = noise(shape, dtype)
    content = rewrite(npy_file(array), layout=layout, format="tiff")
    if dtype == "?" and "C" in layout:
        array = array * np.uint8(255)
    assert_array_equal(tifffile.imread(io.BytesIO(content)), array, strict=True)
    assert_array_equal(load(rewrite(content, format="npy")), array, strict=True)
    assert plan(content)[0].layout == layout


def test_tiff_takes_precision_and_a_mask():
    pixels = noise((5, 7, 3))
    content = rewrite(png_file(pixels), format="tiff", precision="bf16", mask=True)
    expected = np.dstack([pixels, MASK[0] * 255]).astype(np.float32)
    assert_array_equal(tifffile.imread(io.BytesIO(content)), expected, strict=True)


def test_safetensors_keeps_bf16_beside_the_mask():
    pixels = noise((5, 7, 3))
    content = rewrite(png_file(pixels), format="safetensors", precision="bf16", mask=True)
    entries = dict(safetensors.deserialize(content))
    assert (entries["image"]["dtype"], entries["image"]["shape"]) == ("BF16", [5, 7, 3])
    assert entries["image"]["data"] == pixels.astype(ml_dtypes.bfloat16).tobytes()
    assert (entries["mask"]["dtype"], entries["mask"]["data"]) == ("BOOL", MASK.tobytes())


@pytest.mark.parametrize("source", ["PNG", "JPEG", "WEBP", "AVIF", "TIFF"])
@pytest.mark.parametrize("format", ["png", "jpeg", "webp", "tiff"])
def test_profile_is_carried_and_orientation_is_not(source, format):
    profile = SRGB + bytes(100_000)  # More than one JPEG segment holds.
    content = pil_file(noise((5, 7, 3)), source, icc_profile=profile, exif=exif_block(6))
    result = Image.open(io.BytesIO(rewrite(content, format=format)))
    assert (result.info["icc_profile"], result.size) == (profile, (5, 7))
    assert result.getexif().get(0x0112, 1) == 1


def test_profile_is_dropped_where_it_no_longer_applies():
    grey = pil_file(noise((5, 7)), "PNG", icc_profile=SRGB.replace(b"RGB ", b"GRAY", 1))
    inks = pil_file(
        Image.new("CMYK", (7, 5)), "JPEG", icc_profile=SRGB.replace(b"RGB ", b"CMYK", 1)
    )
    results = rewrite(grey), rewrite(grey, format="webp"), rewrite(inks)
    carried = ["icc_profile" in Image.open(io.BytesIO(result)).info for result in results]
    assert carried == [True, False, False]


def test_png_keeps_its_gamma():
    content = rewrite(png_file(noise((5, 7, 3)), gamma=0.7))
    assert Image.open(io.BytesIO(content)).info["gamma"] == 0.7


def test_bool_picture_is_black_and_white():
    pixels = png_pixels(rewrite(npy_file(MASK[0]), format="png"))
    assert_array_equal(pixels[..., 0], MASK[0] * 255)


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (noise((5, 7, 5)), {"format": "png", "layout": "HWC"}, "5 channels"),
        (noise((5, 7)), {"format": "webp", "size": (1, 20_000)}, "16,383"),
        (noise((5, 7), np.uint16), {"format": "webp"}, "range=lo,hi"),
        (noise((2, 5, 7, 3)), {"format": "tiff"}, "a batch of 2"),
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
