import inspect
import socket
import subprocess
import sys
from typing import get_args, get_overloads, get_type_hints

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp
from gridwarp.contract.ops import CHAIN, OPS
from gridwarp.contract.spelling import choices_of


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


@pytest.mark.parametrize(
    "arrange",
    [np.asfortranarray, lambda a: a.astype(">i2"), lambda a: np.repeat(a, 2, axis=1)[:, ::2]],
    ids=["Fortran order", "big-endian", "strided"],
)
def test_an_array_may_lie_in_memory_in_any_way(any_client, pixels, flow, shifted, arrange):
    assert_array_equal(any_client.warp(arrange(pixels), flow).numpy(), shifted)


@pytest.mark.parametrize(
    ("array", "code"),
    [
        (np.zeros((0, 4)), "empty_input"),
        (np.zeros(()), "invalid_layout"),
        (np.zeros((1,) * 6), "invalid_layout"),
        (np.zeros((5, 5), complex), "unsupported_format"),
    ],
)
def test_an_array_that_is_no_image_is_refused_alike_on_every_transport(any_client, array, code):
    with pytest.raises(gridwarp.RequestError) as caught:
        any_client.resize(array, scale=2)
    assert caught.value.code == code


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "I;16", "I", "F"])
def test_pil_modes_keep_their_values(client, pixels, flow, mode):
    image = Image.fromarray(pixels).convert("L").convert(mode)
    assert_array_equal(client.warp(image, 0 * flow).numpy(), np.asarray(image), strict=True)


def test_each_op_reaches_its_route(any_client, pixels, flow, shifted):
    client = any_client
    assert_array_equal(client.warp(pixels, flow).numpy(), shifted)
    assert_array_equal(client.splat(pixels, -flow).numpy(), shifted)
    y, x = np.indices((12, 16), np.float32)
    grid = np.dstack([(x + 1) / 7.5 - 1, y / 5.5 - 1])
    assert_array_equal(client.remap(pixels, np.dstack([x + 1, y])).numpy(), shifted)
    assert_array_equal(client.grid_sample(pixels, grid, align_corners=True).numpy(), shifted)
    assert_array_equal(client.transform(pixels, np.array([[1, 0, -1], [0, 1, 0]])).numpy(), shifted)
    assert_array_equal(client.resize(pixels, width=8, mode="nearest").numpy(), pixels[1::2, 1::2])


def test_splat_takes_a_weight(any_client):
    image, flow = np.float32([[10, 50, 0]]), np.float32([[[1, 0], [0, 0], [0, 0]]])
    result = any_client.splat(image, flow, np.float32([[3, 1, 1]]), reduce="linear", mask=True)
    assert_allclose(result.numpy(), [[0, 20, 0]])
    assert result.mask.tolist() == [[False, True, True]]


def test_sum_of_a_picture_is_not_clipped(client):
    picture, flow = Image.new("L", (3, 1), 200), np.float32([[[1, 0], [0, 0], [0, 0]]])
    assert client.splat(picture, flow, reduce="sum").numpy().tolist() == [[0, 400, 200]]


def test_volume(any_client):
    volume = np.arange(4 * 5 * 6, dtype=np.int32).reshape(4, 5, 6)
    flow = np.broadcast_to(np.float32([0, 0, 1]), (4, 5, 6, 3))
    result = any_client.warp(volume, flow, layout="DHW", mode="nearest", padding="wrap")
    assert_array_equal(result.numpy(), np.roll(volume, -1, axis=0), strict=True)


def test_backward_gives_torchs_gradients(any_client):
    seed = torch.Generator().manual_seed(0)
    image = torch.rand(1, 3, 6, 7, generator=seed, requires_grad=True)
    grid = (2 * torch.rand(1, 5, 6, 2, generator=seed) - 1).requires_grad_()
    grad = torch.rand(1, 3, 5, 6, generator=seed)
    torch.nn.functional.grid_sample(image, grid, align_corners=False).backward(grad)
    gradients = any_client.backward("grid_sample", image, grid, grad=grad)
    assert gradients.keys() == {"image", "grid"}
    torch.testing.assert_close(torch.from_numpy(gradients["image"]), image.grad)
    torch.testing.assert_close(torch.from_numpy(gradients["grid"]), grid.grad)


@pytest.mark.parametrize(
    ("op", "operand", "options", "inputs"),
    [
        ("warp", np.zeros((5, 6, 2)), {}, {"flow"}),
        ("remap", np.zeros((5, 6, 2)), {}, {"map"}),
        ("transform", np.eye(2, 3), {}, {"matrix"}),
        ("resize", None, {"scale": 1}, set()),
        (
            "splat",
            np.zeros((5, 6, 2)),
            {"weight": np.ones((5, 6)), "reduce": "linear"},
            {"flow", "weight"},
        ),
    ],
)
def test_every_op_has_a_backward(client, op, operand, options, inputs):
    image = np.ones((5, 6), np.float32)
    gradients = client.backward(op, image, operand, grad=image, **options)
    assert gradients.keys() == {"image", *inputs}
    assert gradients["image"].sum() == pytest.approx(image.size)


def test_stored_field_serves_any_client(any_client, client, pixels, flow, shifted):
    stored = any_client.store_field(flow)
    assert stored.id == client.store_field(flow).id
    assert_array_equal(any_client.warp(pixels, stored).numpy(), shifted)
    assert_array_equal(client.splat([pixels], stored, flow_scale=-1)[0].numpy(), shifted)


def test_stored_field_is_uploaded_to_a_server_that_lacks_it(
    any_client, tmp_path, pixels, flow, shifted
):
    np.savez(tmp_path / "flows.npz", forward=flow, backward=-flow)
    stored = any_client.store_field(tmp_path / "flows.npz", field_key="forward")
    stored.id = "0" * 64
    assert_array_equal(any_client.warp(pixels, stored).numpy(), shifted)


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
            gridwarp.Client(url, timeout=0.2, retries=0) as client,
            pytest.raises(gridwarp.UnavailableError, match=url) as caught,
        ):
            client.resize(pixels, scale=2)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"url": "http://"}, gridwarp.InvalidInputError, "needs a host"),
        ({"url": "http://local\x1bhost"}, gridwarp.InvalidInputError, "needs a host"),
        ({"url": "grpc://localhost:port"}, gridwarp.InvalidInputError, "needs a host"),
        ({"timeout": 0}, gridwarp.InvalidInputError, "`timeout`"),
        ({"retries": -1}, gridwarp.InvalidInputError, "`retries`"),
        ({"api_key": "secret\n"}, gridwarp.InvalidInputError, "`api_key`"),
        ({"ca_file": __file__}, gridwarp.InvalidInputError, "https://"),
        ({"url": "https://localhost", "ca_file": __file__}, gridwarp.InvalidInputError, "PEM"),
        ({"url": "https://localhost", "ca_file": "absent.pem"}, FileNotFoundError, "absent.pem"),
    ],
)
def test_bad_settings_are_refused_by_name(arguments, error, words):
    with pytest.raises(error, match=words) as caught:
        gridwarp.Client(**arguments)
    assert "secret" not in str(caught.value)


def test_import_loads_nothing_slow():
    slow = {"torch", "grpc", "httpx", "PIL", "typer", "tifffile", "gridwarp_service"}
    code = f"import gridwarp, sys; print(sorted({slow!r} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def typed_keywords(method):
    """The `TypedDict` behind a method's `**options`, the same in each of its overloads."""
    [unpacked] = {form.__annotations__["options"] for form in get_overloads(method) or [method]}
    return get_type_hints(*get_args(unpacked))


@pytest.mark.parametrize("op", [*OPS.values(), CHAIN], ids=lambda op: op.name)
def test_typed_keywords_are_the_schemas_options(op):
    keywords = typed_keywords(getattr(gridwarp.Client, op.name))
    assert keywords.keys() == op.options.model_fields.keys() - {"matrix", "steps"}
    for name, annotation in keywords.items():
        expected = op.options.model_fields[name].annotation
        assert set(choices_of(annotation)) == set(choices_of(expected)), name


@pytest.mark.parametrize("method", [gridwarp.Client.map, gridwarp.Client.backward])
def test_methods_for_any_op_take_every_option(method):
    options = {name for op in (*OPS.values(), CHAIN) for name in op.options.model_fields}
    optional_parts = {"backward_flow", "to_camera", "onto", "labels"}
    assert typed_keywords(method).keys() == options - {"matrix", "steps"} | optional_parts


def test_both_clients_take_the_same_arguments():
    assert inspect.signature(gridwarp.Client) == inspect.signature(gridwarp.AsyncClient)
