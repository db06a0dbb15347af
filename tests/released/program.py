"""A user's program, written from a release's docs: `python program.py URL...` in an empty folder.

It moves pixels by whole steps, so its results are known without an oracle.
"""

import asyncio
import runpy
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp

IMAGE = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
FLOW = np.full((8, 16, 2), (1, 0), np.float32)
MAP = np.dstack(np.meshgrid(np.arange(16), np.arange(8))).astype(np.float32) + FLOW
GRID = ((2 * MAP + 1) / (16, 8) - 1).astype(np.float32)
LEFT = np.pad(IMAGE[:, 1:], [(0, 0), (0, 1), (0, 0)])
RIGHT = np.pad(IMAGE[:, :-1], [(0, 0), (1, 0), (0, 0)])


def expect(result, pixels):
    assert_array_equal(result.numpy(), pixels, strict=True)


def run_ops(client):
    expect(client.warp("image.png", "flow.npy"), LEFT)
    expect(client.remap(IMAGE, MAP), LEFT)
    expect(client.grid_sample(Image.fromarray(IMAGE), GRID), LEFT)
    expect(client.transform(Path("image.png").read_bytes(), [[1, 0, 1], [0, 1, 0]]), RIGHT)
    expect(client.splat(IMAGE, FLOW), RIGHT)

    images = [IMAGE, LEFT[:6]]
    for result, image in zip(client.resize(images, scale=2, mode="nearest"), images, strict=True):
        expect(result, image.repeat(2, 0).repeat(2, 1))

    result = client.warp(IMAGE, FLOW, padding=("wrap", "border"))
    expect(result, np.roll(IMAGE, -1, 1))
    assert result.timing.keys() >= {"decode", "queue", "compute", "encode"}
    assert all((result.backend, result.batch_size, result.request_id))
    assert_array_equal(client.warp(IMAGE, FLOW, mask=True).mask, MAP[..., 0] < 16)


def run_backward(client):
    ramp = MAP[..., :1].repeat(3, 2)
    gradients = client.backward("warp", ramp, FLOW / 2, grad=np.ones_like(ramp))
    assert_allclose(gradients["image"][:, 1:], 1)
    assert_allclose(gradients["flow"][:, :-1, 0], 3)


def run_stored_field(client):
    field = client.store_field("flow.npy")
    first, second = client.map("warp", [IMAGE, IMAGE // 2], field)
    expect(first, LEFT)
    expect(second, LEFT // 2)


def run_refusal(client):
    (error,) = client.map("warp", [IMAGE], FLOW[1:], return_exceptions=True)
    assert isinstance(error, gridwarp.InvalidInputError), error
    assert (error.status, error.code) == (422, "size_mismatch")
    assert "flow" in error.detail


async def run_async(url):
    async with gridwarp.AsyncClient(url) as client:
        field = await client.store_field(FLOW)
        expect(await client.warp(IMAGE, field), LEFT)
        (result,) = [each async for each in client.map("warp", [IMAGE], field)]
        expect(result, LEFT)


def gridwarp_command(*arguments):
    sys.argv = ["gridwarp", *arguments]
    try:
        runpy.run_module("gridwarp", run_name="__main__")
    except SystemExit as exit:
        return exit.code or 0
    return 0


def run_cli(url):
    warp = "warp", "image.png", "flow.npy", "-o", "out.png", "--url", url
    assert gridwarp_command(*warp, "--flow-scale", "-1") == 0
    assert_array_equal(Image.open("out.png"), RIGHT)
    Path("out.png").unlink()
    assert gridwarp_command(*warp, "--fill", "1,2") != 0
    assert not Path("out.png").exists()


if __name__ == "__main__":
    print(gridwarp.__file__)
    Image.fromarray(IMAGE).save("image.png")
    np.save("flow.npy", FLOW)
    for url in sys.argv[1:]:
        with gridwarp.Client(url) as client:
            for run in (run_ops, run_backward, run_stored_field, run_refusal):
                run(client)
        asyncio.run(run_async(url))
        run_cli(url)
