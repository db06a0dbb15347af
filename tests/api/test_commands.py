"""Crops, cameras and flows from the command line."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp._cli.commands import app
from tests.api.scripted import RESULT
from tests.service.forms import make_image, post, result_of

IMAGE = make_image()
BOXES = [[0, 0, 4, 4], [5, 6, 9, 10]]
RIGHT = np.full((12, 17, 2), (1, 0), np.float32)


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGE).save("image.png")
    cv2.writeOpticalFlow("right.flo", RIGHT)
    return lambda line: app([*line.split(), "--url", server.url], standalone_mode=False)


@pytest.mark.parametrize("image", ["image.png", "frames"])
def test_only_the_options_that_were_given_are_sent(run, serve, image):
    """The server chooses `mode`, `padding` and `estimate` by whether they were left out."""
    Path("frames").mkdir()
    Path("frames/a.png").write_bytes(Path("image.png").read_bytes())
    stand_in = serve(RESULT)
    line = f"transform {image} --matrix 1,0,0,0,1,0 --no-antialias --format npy -o out"
    app([*line.split(), "--url", stand_in.url], standalone_mode=False)
    assert [each.parts for each in stand_in.seen] == [["antialias", "format", "image", "matrix"]]


@pytest.mark.parametrize(
    ("command", "default"),
    [("warp", "false"), ("transform", "true"), ("reproject", "true"), ("resize", "true")],
)
def test_help_shows_each_ops_own_default(capsys, command, default):
    app([command, "--help"], standalone_mode=False)
    shown = re.search(r"--no-antialias.*?Default:\s+(\w+)", capsys.readouterr().out, re.DOTALL)
    assert shown[1] == default


@pytest.mark.parametrize("name", ["boxes.npy", "boxes.json", "boxes.csv", "boxes.txt"])
def test_boxes_come_from_a_file(run, name):
    np.save("boxes.npy", BOXES)
    Path("boxes.json").write_text(json.dumps(BOXES, indent=2))
    Path("boxes.csv").write_text("\ufeff0,0,4,4\r\n5,6,9,10\r\n")
    np.savetxt("boxes.txt", BOXES)
    run(f"resize image.png --boxes {name} --width 4 -o crops.npy")
    assert_array_equal(np.load("crops.npy"), [IMAGE[:4, :4], IMAGE[6:10, 5:9]])


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-8"])
@pytest.mark.parametrize("mark", ["\ufeff", ""], ids=["BOM", "no BOM"])
def test_a_matrix_file_may_be_utf16_as_powershell_writes_it(run, codec, mark):
    Path("matrix.txt").write_bytes(f"{mark}1 0 1\r\n0 1 0\r\n".encode(codec))
    run("transform image.png --matrix matrix.txt -o moved.npy")
    assert_array_equal(np.load("moved.npy")[:, 1:], IMAGE[:, :-1])


@pytest.mark.parametrize(("output", "last"), [("crops", "crops/0001.png"), ("a.png", "a-0001.png")])
def test_several_pictures_are_numbered(run, output, last):
    run(f"resize image.png --boxes 0,0,4,4;5,6,9,10 --width 4 -o {output}")
    assert_array_equal(Image.open(last), IMAGE[6:10, 5:9])


def test_a_folder_takes_a_box_for_each_image(run):
    Path("frames").mkdir()
    for name in ("1.png", "2.png"):
        Image.fromarray(IMAGE).save(f"frames/{name}")
    run("resize frames --boxes 0,0,4,4;5,6,9,10 --width 4 -o crops")
    assert_array_equal(Image.open("crops/2.png"), IMAGE[6:10, 5:9])


def test_flows_are_written_as_their_names_say(run):
    run("flow-compose right.flo right.flo -o twice.png")
    run("flow-invert twice.png -o back.flo")
    assert_array_equal(cv2.readOpticalFlow("back.flo")[:, 2:-1], -2 * RIGHT[:, 2:-1])


def test_a_stored_flows_id_is_printed(run, server, capsys):
    run("flow-resize right.flo --store")
    moved = result_of(post(server, "warp", image=IMAGE, field_id=capsys.readouterr().out.strip()))
    assert_array_equal(moved[:, :-1], IMAGE[:, 1:])
