"""No command writes over what it reads, nor two results into one file."""

import os
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from gridwarp import InvalidInputError
from gridwarp._cli.commands import app

CROPS = "--boxes 0,0,4,4;5,6,9,10 --width 4"


@pytest.fixture
def run(server, pixels, flow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("in", "flows", "links", "out"):
        Path(folder).mkdir()
    for name in ("in/a.png", "in/b.png", "out/b.png", "out/0001.png", "crop-0001.png"):
        Image.fromarray(pixels).save(name)
    for name in ("flows/1.npy", "out/b.npy"):
        np.save(name, flow)
    np.save("matrix.npy", np.eye(3))
    shutil.copy("in/a.png", "links/a.png")
    Path("links/b.png").symlink_to("../out/b.png")

    def run(line):
        url = [] if line.startswith("flow-view") else ["--url", server.url]
        return app([*line.split(), *url], standalone_mode=False) or 0

    return run


def tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal(run, line):
    """Run a command that must be refused and leave no trace, and give its message."""
    before = tree()
    with pytest.raises(InvalidInputError) as refused:
        run(line)
    assert tree() == before
    return str(refused.value)


def overlap(output, source):
    return f"The output {output} is the input {source}. Give -o another name."


@pytest.mark.parametrize(
    ("line", "output", "source"),
    [
        ("resize in -o in/new/.. --scale 2", "in/new/..", "in"),
        ("resize links -o out --scale 2", "out/b.png", "links/b.png"),
        ("resize links -o new/../out --scale 2", "new/../out/b.png", "links/b.png"),
        (f"resize crop-0001.png {CROPS} -o crop.png", "crop-0001.png", "crop-0001.png"),
        (f"resize out/0001.png {CROPS} -o out/new/..", "out/new/../0001.png", "out/0001.png"),
        ("warp in out/b.npy -o out --format npy", "out/b.npy", "out/b.npy"),
        ("warp in out/b.npy -o out --out-layout CHW", "out/b.npy", "out/b.npy"),
        ("warp out/b.png in -o out", "out/b.png", "out/b.png"),
        ("flow-compose in out/b.npy -o out", "out/b.npy", "out/b.npy"),
        ("warp in/a.png flows -o flows", "flows", "flows"),
    ],
)
def test_a_name_that_the_command_chooses_is_refused(run, line, output, source):
    assert refusal(run, line) == overlap(output, source)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "line",
    [
        "resize {}.png --scale 2",
        "resize {}.mp4 --scale 2",
        "warp in/a.png {}.npy",
        "warp clip.mp4 {}.mp4",
        "warp in/a.png flows/1.npy --backward-flow {}.npy",
        "splat in/a.png flows/1.npy --weight {}.png",
        "remap in/a.png {}.npy",
        "grid-sample in/a.png {}.npy",
        "transform in/a.png --matrix {}.npy",
        "transform in/a.png --points matrix.npy --to-points {}.npy",
        "resize in/a.png --boxes {}.npy",
        "reproject in/a.png --camera {}.npz",
        "reproject in/a.png --camera equirect --to-camera {}.npz",
        "resize in/a.png --scale 2 --ca-file {}.png",
        "resize in/a.png --scale 2 --cert-file matrix.npy --key-file {}.png",
        "flow-compose flows/1.npy {}.npy",
        "flow-view {}.png",
    ],
)
def test_no_input_may_be_the_output_by_any_name(run, line, link):
    [source] = (word.format("input") for word in line.split() if "{}" in word)
    Path(source).write_text("precious")
    output = f"other-{source}" if link else source
    if link:
        link(source, output)
    assert refusal(run, f"{line.format('input')} -o {output}") == overlap(output, source)


def test_a_skipped_frame_and_a_videos_flows_are_inputs_too(run):
    Path("out/b.png").unlink()
    Path("out/b.png").symlink_to("../in/a.png")
    assert refusal(run, "warp in flows -o out --skip-frame first") == overlap(
        "out/b.png", "in/a.png"
    )
    Path("out.mp4").symlink_to("flows/1.npy")
    assert refusal(run, "warp clip.mp4 flows -o out.mp4") == overlap("out.mp4", "flows/1.npy")


def test_a_link_to_a_result_that_is_yet_to_come_is_refused(run):
    Path("in/c.png").symlink_to("../new/a.png")
    assert refusal(run, "resize in -o new --scale 2") == overlap("new/a.png", "in/c.png")


def test_a_gzipped_scan_is_foreseen(run):
    nibabel.save(nibabel.Nifti1Image(np.zeros((4, 4, 4), np.int16), np.eye(4)), "out/c.nii.gz")
    Path("in/c.nii.gz").symlink_to("../out/c.nii.gz")
    assert refusal(run, "resize in -o out --scale 2") == overlap("out/c.nii.gz", "in/c.nii.gz")


def test_a_misnamed_file_fails_rather_than_land_on_an_input(run, capsys):
    Path("links/b.png").rename("links/b.jpg")
    before = Path("out/b.png").read_bytes()
    assert run("resize links -o out --scale 2") == 3
    assert overlap("out/b.png", "links/b.jpg") in capsys.readouterr().err
    assert Path("out/b.png").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("warp in out/b.npy -o out", "out/a.png"),
        ("resize in -o in/small --scale 1", "in/small/a.png"),
        ("resize links -o out --scale 1 --format tiff", "out/b.tiff"),
        (f"resize out/b.png {CROPS} -o out", "out/0000.png"),
    ],
)
def test_results_may_lie_beside_inputs_and_replace_older_results(run, line, result):
    assert (run(line), run(line)) == (0, 0)
    assert Path(result).is_file()


def test_numbered_results_that_share_a_file_are_refused(run):
    Path("crop-0000.png").symlink_to("crop-0001.png")
    message = refusal(run, f"resize in/a.png {CROPS} -o crop.png")
    assert message.startswith("The outputs crop-0000.png and crop-0001.png are one file.")


def test_the_first_of_a_folders_results_keeps_a_shared_file(run, capsys):
    Image.new("L", (3, 5)).save("in/a.png")
    Path("out/a.png").symlink_to("b.png")
    assert run("resize in -o out --scale 1") == 3
    assert "out/b.png is the result of in/a.png" in capsys.readouterr().err
    assert Image.open("out/b.png").size == (3, 5)


def test_hard_links_between_older_results_come_apart(run):
    Image.new("L", (3, 5)).save("in/a.png")
    Path("out/a.png").hardlink_to("out/b.png")
    assert run("resize in -o out --scale 1") == 0
    assert [Image.open(f"out/{name}.png").size for name in "ab"] == [(3, 5), (16, 12)]


def test_a_device_takes_a_batch_only_as_one_file(run):
    Path("null").symlink_to(os.devnull)
    assert run(f"resize in/a.png {CROPS} -o null --format npy") == 0
    assert "takes one file" in refusal(run, f"resize in/a.png {CROPS} -o null --format png")


def test_a_link_to_a_folder_that_is_yet_to_come_is_followed(run):
    Path("latest").symlink_to("runs/1")
    assert run("resize in -o latest --scale 1") == 0
    assert sorted(path.name for path in Path("runs/1").iterdir()) == ["a.png", "b.png"]
