import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image

import gridwarp
from gridwarp import _keywords, _schemas


@pytest.mark.parametrize("kind", ["path", "str", "bytes", "pil", "numpy", "torch"])
def test_every_kind_of_source_gives_the_same_pixels(client, pixels, flow, shifted, tmp_path, kind):
    path = tmp_path / "image.png"
    Image.fromarray(pixels).save(path)
    sources = {
        "path": path,
        "str": str(path),
        "bytes": path.read_bytes(),
        "pil": Image.fromarray(pixels),
        "numpy": pixels,
        "torch": torch.from_numpy(pixels),
    }
    assert_array_equal(client.warp(sources[kind], flow).numpy(), shifted, strict=True)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16", "I", "F"])
def test_pil_modes_keep_their_values(client, pixels, flow, mode):
    image = Image.fromarray(pixels).convert("L").convert(mode)
    assert_array_equal(client.warp(image, 0 * flow).numpy(), np.asarray(image), strict=True)


def test_each_op_reaches_its_route(client, pixels, shifted):
    y, x = np.indices((12, 16), np.float32)
    grid = np.dstack([(x + 1) / 7.5 - 1, y / 5.5 - 1])
    assert_array_equal(client.remap(pixels, np.dstack([x + 1, y])).numpy(), shifted)
    assert_array_equal(client.grid_sample(pixels, grid, align_corners=True).numpy(), shifted)
    assert_array_equal(client.transform(pixels, np.array([[1, 0, -1], [0, 1, 0]])).numpy(), shifted)
    assert_array_equal(client.resize(pixels, width=8, mode="nearest").numpy(), pixels[1::2, 1::2])


def test_options_may_be_lists(client, pixels, flow):
    result = client.warp(pixels, flow, padding=("constant", "border"), fill=[1, 2, 3])
    assert result.numpy()[:, -1].tolist() == [[1, 2, 3]] * 12


@pytest.mark.parametrize("count", [1, 3])
def test_list_of_images_gives_a_list_of_results(client, pixels, count):
    images = [pixels[: 12 - 2 * i] for i in range(count)]
    results = client.resize(images, scale=0.5, mode="nearest")
    for image, result in zip(images, results, strict=True):
        assert_array_equal(result.numpy(), image[1::2, 1::2])


def test_list_of_images_takes_a_flow_each(client, pixels, flow, shifted):
    first, second = client.warp([pixels, pixels], [flow, 0 * flow])
    assert_array_equal(first.numpy(), shifted)
    assert_array_equal(second.numpy(), pixels)


def test_servers_refusal_is_raised_as_its_class(client, flow):
    with pytest.raises(gridwarp.UnsupportedFormatError, match="`image`") as caught:
        client.warp(b"not an image", flow)
    assert (caught.value.status, caught.value.code) == (415, "unsupported_format")


@pytest.mark.parametrize(
    ("image", "options", "error", "words"),
    [
        (b"", {"mode": "sharp"}, gridwarp.InvalidInputError, "`mode`"),
        (b"", {"colour": 1}, gridwarp.InvalidInputError, "'colour'"),
        ([], {}, gridwarp.InvalidInputError, "empty list"),
        (7, {}, TypeError, "`image` must be a path"),
        (np.array([None]), {}, gridwarp.UnsupportedFormatError, "objects"),
        (Image.new("CMYK", (4, 4)), {}, gridwarp.UnsupportedFormatError, "CMYK"),
    ],
)
def test_bad_arguments_are_refused_by_name(client, flow, image, options, error, words):
    with pytest.raises(error, match=words):
        client.warp(image, flow, **options)


def test_url_needs_a_scheme():
    with pytest.raises(gridwarp.InvalidInputError, match="http://"):
        gridwarp.Client("localhost:8000")


@pytest.mark.parametrize(("listening", "code"), [(False, "unreachable"), (True, "timeout")])
def test_absent_or_silent_server(pixels, listening, code):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        with (
            gridwarp.Client(url, timeout=0.2) as client,
            pytest.raises(gridwarp.UnavailableError, match=url) as caught,
        ):
            client.resize(pixels, scale=2)
    assert caught.value.code == code


def test_reply_from_something_else_is_explained(pixels):
    class BadGateway(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(502)

    with HTTPServer(("127.0.0.1", 0), BadGateway) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        with (
            gridwarp.Client(f"http://127.0.0.1:{proxy.server_port}") as client,
            pytest.raises(gridwarp.ServerError, match="502 Bad Gateway"),
        ):
            client.resize(pixels, scale=2)


@pytest.mark.parametrize(
    ("keywords", "schema"),
    [
        (_keywords.WarpKeywords, _schemas.WarpOptions),
        (_keywords.SamplingKeywords, _schemas.RemapOptions),
        (_keywords.GridSampleKeywords, _schemas.GridSampleOptions),
        (_keywords.TransformKeywords, _schemas.TransformOptions),
        (_keywords.ResizeKeywords, _schemas.ResizeOptions),
    ],
)
def test_typed_keywords_are_the_schemas_options(keywords, schema):
    assert keywords.__annotations__.keys() == schema.model_fields.keys() - {"matrix"}
