"""A table of boxes gives the same crops by every way in."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gridwarp import Steps
from gridwarp._cli.commands import app
from tests.service.bodies import post_json
from tests.service.forms import make_image, npy, post, result_of

IMAGE = make_image()
TABLE = "Faces\r\ntop;left;width;height;file\r\n2;0,5;4;4;a.txt\r\n\r\n5,25;6;3;4;a.txt"
BOXES = [[0.5, 2, 4.5, 6], [6, 5.25, 9, 9.25]]
SIZE = {"width": 4, "height": 4}


@pytest.fixture
def crops(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("image.npy", IMAGE)
    Path("boxes.csv").write_bytes(TABLE.encode("utf-16"))
    return client.resize(IMAGE, boxes=BOXES, **SIZE).numpy()


def test_rest(server, crops):
    file, steps = Path("boxes.csv").read_bytes(), [{"op": "resize", "boxes": TABLE, **SIZE}]
    as_text = {"image": npy(IMAGE), "boxes": (None, file)}
    for reply in (
        post(server, "resize", image=IMAGE, boxes=file, **SIZE),
        server.http.post("/v1/resize", files=as_text, data=SIZE),
        post_json(server, "resize", image=IMAGE, boxes=TABLE, **SIZE),
        post_json(server, "chain", image=IMAGE, steps=steps),
    ):
        assert_array_equal(result_of(reply), crops)


def test_an_empty_file_holds_no_boxes(server):
    assert result_of(post(server, "resize", image=IMAGE, boxes=b"", **SIZE)).shape == (0, 4, 4, 3)


@pytest.mark.parametrize("boxes", ["boxes.csv", Path("boxes.csv"), TABLE, TABLE.encode()])
def test_sdk(client, crops, boxes):
    [mapped] = client.map("resize", [IMAGE], boxes=boxes, **SIZE)
    for result in (
        mapped,
        client.resize(IMAGE, boxes=boxes, **SIZE),
        client.chain(IMAGE, Steps().resize(boxes=boxes, **SIZE)),
    ):
        assert_array_equal(result.numpy(), crops)
    moved = client.chain(IMAGE, Steps().resize(scale=2), boxes=boxes).boxes
    assert_array_equal(moved, 2 * np.array(BOXES))


def test_the_sdk_reads_a_file_again_for_each_call(client, crops):
    client.resize(IMAGE, boxes="boxes.csv", **SIZE)
    np.savetxt("boxes.csv", BOXES[::-1])
    assert_array_equal(client.resize(IMAGE, boxes="boxes.csv", **SIZE).numpy(), crops[::-1])


def test_commands(server, crops):
    step = {"op": "resize", "boxes": "boxes.csv", **SIZE}
    Path("steps.json").write_text(json.dumps([step]))
    jobs = [step | {"output": "2.npy"}, step | {"boxes": TABLE, "output": "3.npy"}]
    Path("jobs.jsonl").write_text("\n".join(json.dumps(j | {"image": "image.npy"}) for j in jobs))
    for line in (
        "resize image.npy --boxes boxes.csv --width 4 --height 4 -o 0.npy",
        "chain image.npy --steps steps.json -o 1.npy",
        "run jobs.jsonl",
    ):
        app([*line.split(), "--url", server.url], standalone_mode=False)
    for number in range(4):
        assert_array_equal(np.load(f"{number}.npy"), crops)
