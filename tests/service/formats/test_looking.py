import json

import numpy as np
import pytest
from typer.testing import CliRunner

from gridwarp._cli import app
from tests.service.formats.files import (
    exif_block,
    flo_file,
    kitti_file,
    noise,
    npy_file,
    npz_file,
    pfm_file,
    pil_file,
    png_file,
    png_pixels,
    tiff_file,
)

FLOW = np.float32([[[1.5, -2], [0, 4], [-3, 0], [np.nan, np.nan]]])


@pytest.fixture
def run(tmp_path):
    def run(command, content, *flags):
        (tmp_path / "file").write_bytes(content)
        arguments = [command, str(tmp_path / "file"), *map(str, flags)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    return run


def test_inspect_prints_what_was_understood(run):
    assert [" ".join(line.split()) for line in run("inspect", kitti_file(FLOW)).splitlines()] == [
        "kind field",
        "format kitti",
        "size 4×1 (width × height)",
        "batch 1",
        "channels 2",
        "layout HWC",
        "dtype float32",
        "range u -3 to 1.5, v -2 to 4",
        "unknown 25.00%",
    ]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (flo_file(np.nan_to_num(FLOW, nan=1.67e9)), [], {"kind": "field", "unknown": 0.25}),
        (npy_file(noise((2, 5, 7), np.float16)), [], {"kind": "field", "layout": "CHW"}),
        (npy_file(noise((5, 7, 3), np.float32)), [], {"kind": "image", "channels": 3}),
        (npy_file(noise((5, 6, 7))), ["--layout", "dhw"], {"kind": "image", "layout": "DHW"}),
        (npz_file(a=FLOW, b=noise((5, 7), bool)), ["--key", "b"], {"dtype": "bool"}),
        (pfm_file(np.float32([[np.inf, 2]])), [], {"kind": "disparity", "range": {"d": [2, 2]}}),
        (png_file(noise((5, 7, 3), np.uint16)), [], {"kind": "image", "dtype": "uint16"}),
        (png_file(np.uint16([[[512]]])), ["--field"], {"range": {"d": [2, 2]}}),
        (png_file(np.uint8([[[9, 200]]])), [], {"alpha": True, "range": {"values": [9, 200]}}),
        (tiff_file(noise((5, 6, 7))), [], {"size": {"width": 7, "height": 6, "depth": 5}}),
        (
            pil_file(noise((5, 7)), "JPEG", exif=exif_block(8)),
            [],
            {"exif_orientation": 8, "size": {"width": 5, "height": 7}},
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_inspect_tells_images_from_fields(run, content, flags, expected):
    summary = json.loads(run("inspect", content, "--json", *flags))
    assert {name: summary[name] for name in expected} == expected


def test_flow_view_draws_the_middlebury_wheel(run, tmp_path):
    flow = np.float32([[[2, 0], [0, 2], [-2, 0], [0, -2], [0, 0], [4, 0], [2e9, 0]]])
    run("flow-view", flo_file(flow), "-o", tmp_path / "out.png", "--max-flow", 2)
    right, down, left, up = [255, 0, 0], [255, 230, 0], [0, 209, 255], [88, 0, 255]
    still, too_long, unknown = [255, 255, 255], [191, 0, 0], [0, 0, 0]
    drawn = png_pixels((tmp_path / "out.png").read_bytes())
    assert drawn.tolist() == [[right, down, left, up, still, too_long, unknown]]
