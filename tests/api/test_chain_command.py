"""`gridwarp chain` on one file, on folders and on a video."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import gridwarp
from gridwarp._cli.commands import app
from tests.api import clips

FLIP = {"op": "transform", "flip": "x"}


@pytest.fixture
def run(server, pixels, flow, tmp_path, monkeypatch):
    """Two frames with masks, flows and keypoints, in folders."""
    monkeypatch.chdir(tmp_path)
    for folder in ("frames", "masks", "points", "job/flows"):
        Path(folder).mkdir(parents=True)
    for number in (1, 2):
        Image.fromarray(pixels).save(f"frames/{number}.png")
        Image.fromarray(pixels[..., number]).save(f"masks/{number}.png")
        Path(f"points/{number}.csv").write_text("4,5\n" * number)
        np.save(f"job/flows/{number}.npy", number * flow)

    def run(line, steps, encoding="utf-8"):
        Path("job/steps.json").write_text(json.dumps(steps), encoding)
        words = ["chain", *shlex.split(line), "--steps", "job/steps.json", "--url", server.url]
        assert not app(words, standalone_mode=False)

    return run


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_image_with_its_targets(run, pixels, shifted, encoding):
    steps = [{"op": "warp", "flow": "flows/1.npy"}, FLIP]
    line = "frames/1.png --labels masks/1.png --labels masks/2.png --points points/1.csv"
    run(f"{line} -o out.png", steps, encoding)
    assert_array_equal(Image.open("out.png"), shifted[:, ::-1])
    assert_array_equal(Image.open("out-labels_1.png"), shifted[:, ::-1, 2])
    assert np.load("out-points.npy").tolist() == [[12, 5]]
    run(f"{line} -o out.npz", steps)
    assert np.load("out.npz").files == ["image", "labels_0", "labels_1", "points"]


def test_boxes_go_back_with_no_image(run):
    run("--boxes 0,0,4,2 --source-size 16,12 --reverse -o back.npy", [{"op": "resize", "scale": 2}])
    assert np.load("back.npy").tolist() == [[0, 0, 2, 1]]


def test_folders_give_each_frame_its_own_flow_angle_labels_and_points(run, pixels):
    Path("job/angles.txt").write_text("0\n180\n")
    steps = [{"op": "warp", "flow": "flows"}, {"op": "transform", "rotate": "angles.txt"}]
    run("frames --labels masks --points points -o out", steps)
    assert_array_equal(np.asarray(Image.open("out/1.png"))[:, :-1], pixels[:, 1:])
    assert_array_equal(np.asarray(Image.open("out/labels/2.png"))[::-1, :1:-1], pixels[:, 2:, 2])
    assert np.load("out/points/2.npy").tolist() == [[13, 6]] * 2


def test_one_field_serves_a_folder_and_crops_go_onto_their_frames(run, shifted):
    run("frames -o out", [{"op": "warp", "flow": "flows/1.npy"}, FLIP])
    assert_array_equal(Image.open("out/2.png"), shifted[:, ::-1])
    run("masks --onto frames -o pasted", [{"op": "transform", "matrix": [1, 0, 15, 0, 1, 0]}])
    assert_array_equal(
        np.asarray(Image.open("pasted/2.png"))[:, 15, 0],
        np.asarray(Image.open("masks/2.png"))[:, 0],
    )


@pytest.mark.parametrize("output", ["job/steps.json", "job/flows/1.npy", "masks/1.png"])
def test_no_file_of_the_job_is_overwritten(run, output):
    with pytest.raises(gridwarp.InvalidInputError, match="is the input"):
        run(
            f"frames/1.png --labels masks/1.png -o {output}",
            [{"op": "warp", "flow": "flows/1.npy"}],
        )


def test_a_video_takes_a_step_for_each_frame(run):
    ramp = np.broadcast_to(
        np.linspace(20, 220, clips.WIDTH)[:, None], (clips.HEIGHT, clips.WIDTH, 3)
    )
    clips.write_clip("in.mp4", [0, 40], pictures=[np.uint8(ramp)] * 2)
    run(
        "in.mp4 -o out.mp4",
        [{"op": "transform", "rotate": [0, 180]}, {"op": "resize", "scale": 0.5}],
    )
    first, second = clips.pixels_of("out.mp4")
    assert first.shape == (clips.HEIGHT // 2, clips.WIDTH // 2, 3)
    assert np.abs(first - second[:, ::-1]).mean() < 3 < np.abs(first - second).mean()
    with pytest.raises(gridwarp.InvalidInputError, match="--labels is not for a video"):
        run("in.mp4 --labels masks/1.png -o out.mp4", [FLIP])
