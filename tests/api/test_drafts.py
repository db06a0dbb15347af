"""A PNG that the SDK chose comes uncompressed, and reads and saves as a compressed one does."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

import gridwarp
from gridwarp.contract.pictures import png
from tests.service.forms import make_image

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def file(mode, format="PNG", **settings):
    Image.fromarray(make_image(23, 31)).convert(mode).save(
        written := io.BytesIO(), format, **settings
    )
    return written.getvalue()


FILES = {
    **{mode: file(mode) for mode in ("L", "LA", "RGB", "RGBA", "P", "1")},
    "JPEG with a profile": file("RGB", "JPEG", icc_profile=PROFILE),
}


@pytest.fixture(params=["url", "grpc_url"])
def any_client(server, request):
    with gridwarp.Client(getattr(server, request.param)) as client:
        yield client


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_every_form_of_it_equals_the_servers_png(any_client, name, mode, tmp_path):
    result = any_client.resize(FILES[name], width=700, mode=mode)
    asked = any_client.resize(FILES[name], width=700, mode=mode, format="png")
    result.numpy()[...] = 0  # It is the caller's own.
    assert_array_equal(result.numpy(), asked.numpy(), strict=True)
    assert (result.pil(), result.pil().info) == (asked.pil(), asked.pil().info)
    pickle.loads(pickle.dumps(result)).save(tmp_path / "saved.png")
    assert result.content == asked.content == (tmp_path / "saved.png").read_bytes()


def test_nobody_compresses_it_for_an_array(any_client, monkeypatch):
    monkeypatch.delattr(png, "compressed")
    result = any_client.resize(FILES["RGB"], scale=1)
    assert_array_equal(result.numpy(), make_image(23, 31))
    with pytest.raises(NameError, match="compressed"):
        _ = result.content


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3000, 1, 2), (1, 400_000, 3), (700, 600, 4)])
def test_libpng_reads_what_is_written(dtype, shape):
    imagecodecs = pytest.importorskip("imagecodecs")
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)[::-1, ::-1]
    written = b"".join((png.header(pixels), *png.compressed(pixels)))
    assert_array_equal(np.atleast_3d(imagecodecs.png_decode(written)), pixels, strict=True)
    assert png.Draft.read(written) is None
