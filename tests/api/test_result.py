import imagecodecs
import numpy as np
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

import gridwarp

INSIDE = np.broadcast_to(np.arange(16) < 15, (12, 16))


def read_png(path):
    return imagecodecs.png_decode(path.read_bytes())


def test_result_says_how_it_was_made(client, pixels, flow):
    result = client.warp(pixels, flow)
    assert list(result.timing) == ["decode", "queue", "compute", "encode"]
    assert result.backend in ("triton", "cpu", "reference")
    assert result.batch_size == 1
    assert result.request_id
    assert result.mask is None


@pytest.mark.parametrize("mask", [False, True])
def test_jpeg_is_not_compressed_a_second_time(client, pixels, flow, tmp_path, mask):
    Image.fromarray(pixels).save(path := tmp_path / "image.jpg")
    result = client.warp(path, flow, mask=mask)
    assert_array_equal(result.numpy()[:, :-1], np.asarray(Image.open(path))[:, 1:])
    assert_array_equal(result.mask, INSIDE if mask else None)


def test_format_that_was_asked_for_is_saved_untouched(client, pixels, flow, tmp_path):
    result = client.warp(pixels, flow, format="jpeg", quality=50)
    result.save(path := tmp_path / "out.JPG")
    assert path.read_bytes() == result.content
    assert_array_equal(result.numpy(), Image.open(path))


@pytest.mark.parametrize("format", [None, "png"])
def test_name_decides_what_is_saved(client, pixels, flow, shifted, tmp_path, format):
    result = client.warp(pixels, flow, format=format)
    names = ["out.jpg", "out.npy", "out.npz", "out.png"]
    for name in names:
        result.save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert_array_equal(read_png(tmp_path / "out.png"), shifted)
    assert_array_equal(np.load(tmp_path / "out.npy"), shifted)
    assert_array_equal(np.load(tmp_path / "out.npz")["image"], shifted)
    assert Image.open(tmp_path / "out.jpg").format == "JPEG"
    with pytest.raises(gridwarp.InvalidInputError, match="names no format"):
        result.save(tmp_path / "out.txt")


@pytest.mark.parametrize("format", [None, "png"])
def test_mask_is_saved_as_alpha(client, pixels, flow, shifted, tmp_path, format):
    result = client.warp(pixels, flow, mask=True, format=format)
    result.save(tmp_path / "out.png")
    assert_array_equal(result.mask, INSIDE, strict=True)
    assert_array_equal(read_png(tmp_path / "out.png"), np.dstack([shifted, INSIDE * 255]))


@pytest.mark.parametrize("format", [None, "png"])
def test_deep_colour_stays_deep(client, pixels, flow, shifted, tmp_path, format):
    deep = imagecodecs.png_encode(pixels * np.uint16(251))
    result = client.warp(deep, flow, format=format)
    result.save(tmp_path / "out.png")
    assert_array_equal(result.numpy(), shifted * np.uint16(251), strict=True)
    assert_array_equal(read_png(tmp_path / "out.png"), shifted * np.uint16(251), strict=True)
    with pytest.raises(gridwarp.InvalidInputError, match="range"):
        result.pil()


def test_float_array_needs_a_range_to_become_a_picture(client, pixels, flow, shifted):
    image = np.float32(pixels / 255)
    assert_array_equal(client.warp(image, flow, range=(0, 1)).pil(), shifted)
    assert_array_equal(client.warp(image, flow).pil(range=(0, 1)), shifted)
    with pytest.raises(gridwarp.InvalidInputError, match="range"):
        client.warp(image, flow).pil()


def test_floats_that_came_from_a_picture_need_no_range(client, pixels, flow, shifted):
    result = client.warp(Image.fromarray(pixels), flow, precision="fp16")
    assert_array_equal(result.numpy(), shifted.astype(np.float16), strict=True)
    assert_array_equal(result.pil(), shifted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensor_comes_back_with_its_dtype_and_layout(client, pixels, flow, shifted, dtype):
    image = torch.from_numpy(pixels).permute(2, 0, 1)[None].to(dtype).requires_grad_()
    result = client.warp(image, torch.tensor(flow).permute(2, 0, 1)[None])
    expected = torch.from_numpy(shifted).permute(2, 0, 1)[None].to(dtype)
    torch.testing.assert_close(result.torch(), expected, rtol=0, atol=0)
    assert_array_equal(result.pil(range=(0, 255)), shifted)


def test_tiny_result_remembers_where_its_channels_are(client, pixels):
    result = client.resize(pixels.transpose(2, 0, 1), width=4, mode="nearest")
    assert result.numpy().shape == (3, 3, 4)
    assert_array_equal(result.pil(), pixels[2::4, 2::4])


def test_batch_is_not_a_picture(client, pixels, flow):
    with pytest.raises(gridwarp.InvalidInputError, match="one image"):
        client.warp(np.stack([pixels, pixels]), flow).pil()


@pytest.mark.parametrize("format", ["webp", "tiff", "safetensors"])
def test_other_formats_are_read_and_written(client, pixels, flow, shifted, tmp_path, format):
    reply = client.warp(pixels, flow, format=format, mask=True)
    assert_array_equal(reply.numpy()[:, :-1, :3], shifted[:, :-1], strict=True)
    assert_array_equal(reply.mask, INSIDE, strict=True)

    client.warp(pixels, flow, mask=True).save(path := tmp_path / f"out.{format}")
    if format == "safetensors":
        saved = safetensors.numpy.load_file(path)
        assert_array_equal(saved["image"], shifted)
        assert_array_equal(saved["mask"], INSIDE)
    else:
        assert_array_equal(Image.open(path), np.dstack([shifted, INSIDE * 255]))


def test_bfloat16_is_read_from_safetensors(client, pixels, flow, shifted):
    result = client.warp(pixels, flow, format="safetensors", precision="bf16")
    torch.testing.assert_close(result.torch(), torch.tensor(shifted).bfloat16(), rtol=0, atol=0)


def test_volume_is_saved_as_pages_and_is_no_picture(client, tmp_path):
    volume = np.random.default_rng(0).random((5, 6, 3), np.float32)
    result = client.resize(volume, scale=1, layout="DHW")
    result.save(tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as pages:
        assert_array_equal([np.array(page) for page in ImageSequence.Iterator(pages)], volume)
    with pytest.raises(gridwarp.InvalidInputError, match="volume"):
        result.pil(range=(0, 1))


def test_label_map_keeps_its_palette(client, pixels, flow, tmp_path):
    labels = Image.fromarray(pixels).quantize(7)
    result = client.warp(labels, 0 * flow, mode="nearest")
    result.save(tmp_path / "out.webp")
    assert_array_equal(result.numpy(), labels)
    assert_array_equal(result.pil().convert("RGB"), labels.convert("RGB"))
    assert_array_equal(Image.open(tmp_path / "out.webp"), labels.convert("RGB"))


def test_notebook_shows_what_can_be_a_picture(client, pixels, flow, shifted):
    def shown(result):
        return imagecodecs.png_decode(result._repr_png_())

    assert_array_equal(shown(client.warp(pixels, flow)), shifted)
    assert shown(client.resize(np.float32([[-1, 0, 4]]), scale=1)).tolist() == [[0, 51, 255]]
    assert_array_equal(shown(client.resize(pixels, scale=1, layout="DHW")), pixels[6])
    assert client.warp(np.stack([pixels, pixels]), flow)._repr_png_() is None
