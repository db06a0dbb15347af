"""Videos through the command line."""

import json
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import gridwarp
from tests.api.clips import HEIGHT, TAGS, WIDTH, frames_of, pixels_of, sound_of, write_clip
from tests.service.process import PATIENCE_SECONDS, wait_for

pytestmark = pytest.mark.lengthy

UNEVEN = [0, 40, 80, 200, 240, 330, 370, 410]
EVEN = list(range(0, 320, 40))
SAME = "--matrix 1,0,0,0,1,0"


def assert_alike(found, expected, levels=2.0):
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean(axis=(1, 2, 3)).max() < levels


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize(
    ("suffix", "settings"),
    [
        ("mp4", {"sound": "aac"}),
        ("mkv", {"sound": "flac", "tags": (5, 2, 5, 6)}),
        (
            "mov",
            {"sound": "aac", "codec": "libx265", "format": "yuv420p10le", "tags": (9, 1, 9, 18)},
        ),
        ("webm", {"sound": "libopus", "codec": "libvpx-vp9"}),
    ],
    ids=["h264", "full range", "HDR", "vp9"],
)
def test_every_frame_keeps_its_time_colour_and_sound(run, suffix, settings):
    source, result = f"in.{suffix}", f"out.{suffix}"
    write_clip(source, UNEVEN, **settings)
    run(f"transform {source} --matrix=-1,0,{WIDTH - 1},0,1,0 -o {result} --crf 4")
    for old, new in zip(frames_of(source), frames_of(result), strict=True):
        assert (new.time, new.format.components[0].bits) == (
            old.time,
            old.format.components[0].bits,
        )
        assert [getattr(new, tag) for tag in TAGS] == [getattr(old, tag) for tag in TAGS]
    assert_alike(pixels_of(result), pixels_of(source)[:, :, ::-1])
    assert sound_of(result) == sound_of(source)


@pytest.mark.parametrize(("rotation", "mirrored"), [(90, False), (-90, False), (180, True)])
def test_sizes_and_boxes_are_the_viewers_and_the_rotation_stays(run, rotation, mirrored):
    def as_shown(path):
        turned = np.rot90(pixels_of(path), rotation // 90, axes=(1, 2))
        return turned[:, :, ::-1] if mirrored else turned

    write_clip("in.mp4", EVEN, rotation=rotation, mirrored=mirrored)
    run("resize in.mp4 --boxes 0,0,16,32 --scale 1 -o out.mp4 --crf 4")
    old, new = (frames_of(name)[0].side_data["DISPLAYMATRIX"] for name in ("in.mp4", "out.mp4"))
    assert bytes(new) == bytes(old)
    assert_alike(as_shown("out.mp4"), as_shown("in.mp4")[:, :32, :16])


def test_a_matrix_for_each_frame(run):
    write_clip("in.mp4", EVEN)
    np.save("shifts.npy", [[[1, 0, 4 * step], [0, 1, 0]] for step in range(8)])
    run("transform in.mp4 --matrix shifts.npy --padding wrap -o out.mkv --codec ffv1")
    expected = [np.roll(each, 4 * step, axis=1) for step, each in enumerate(pixels_of("in.mp4"))]
    assert_alike(pixels_of("out.mkv"), np.stack(expected))


@pytest.mark.parametrize("flows", ["flows", "flows.npy", "one.npy"])
def test_a_flow_for_all_frames_or_for_each(run, flows):
    write_clip("in.mp4", EVEN)
    steps = [8] * 8 if flows == "one.npy" else range(0, 32, 4)
    each = np.stack([np.full((HEIGHT, WIDTH, 2), (0, -step), np.float32) for step in steps])[1:]
    Path("flows").mkdir()
    for name, flow in {"flows": each, "one": each[0]}.items():
        np.save(name, flow)
    for number, flow in enumerate(each, 8):
        np.save(f"flows/{number}", flow)
    skip = "" if flows == "one.npy" else "--skip-frame first"
    run(f"warp in.mp4 {flows} {skip} --padding wrap -o out.mkv --codec ffv1")
    frames = zip(pixels_of("in.mp4"), steps, strict=True)
    assert_alike(pixels_of("out.mkv"), np.stack([np.roll(a, by, axis=0) for a, by in frames]))


def test_a_gap_among_the_flows_is_refused(run):
    write_clip("in.mp4", EVEN)
    Path("flows").mkdir()
    for number in (1, 2, 3, 5, 6, 7, 8):
        np.save(f"flows/{number}", np.zeros((HEIGHT, WIDTH, 2), np.float32))
    with pytest.raises(gridwarp.InvalidInputError, match=r"gap between flows/3\.npy and 5\.npy"):
        run("warp in.mp4 flows --skip-frame first -o out.mkv")
    assert files() == ["flows", "in.mp4"]


def test_undistorting_needs_no_server(tmp_path):
    write_clip(tmp_path / "in.mp4", EVEN)
    ideal = {"model": "pinhole", "matrix": [[50, 0, 32], [0, 50, 24], [0, 0, 1]]}
    (tmp_path / "left.json").write_text(json.dumps(ideal))
    line = "-m gridwarp reproject in.mp4 --camera left.json -o out.mp4 --crf 4 --device cpu"
    done = subprocess.run([sys.executable, *line.split()], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_alike(pixels_of(tmp_path / "out.mp4"), pixels_of(tmp_path / "in.mp4"))


def test_a_calibration_of_another_resolution_is_scaled_to_the_video(run):
    write_clip("in.mp4", EVEN)
    lens = {"matrix": [[50, 0, 32], [0, 50, 24], [0, 0, 1]], "distortion": [-0.3, 0, 0, 0, 0]}
    doubled = {"matrix": [[100, 0, 64.5], [0, 100, 48.5], [0, 0, 1]]}
    Path("own.json").write_text(json.dumps(lens))
    Path("large.json").write_text(json.dumps(lens | doubled | {"size": [2 * WIDTH, 2 * HEIGHT]}))
    with pytest.raises(gridwarp.InvalidInputError, match="camera_resize"):
        run("reproject in.mp4 --camera large.json -o out.mkv")
    run("reproject in.mp4 --camera large.json --camera-resize scale -o out.mkv --codec ffv1")
    run("reproject in.mp4 --camera own.json -o own.mkv --codec ffv1")
    assert np.array_equal(pixels_of("out.mkv"), pixels_of("own.mkv"))


def test_odd_sides_an_old_codec_and_sound_that_must_be_converted(run):
    how = {"tags": (5, 2, 2, 2), "sound": "pcm_u8", "time_base": Fraction(1, 25)}
    write_clip("in.avi", EVEN, "mjpeg", "yuvj420p", **how)
    run("resize in.avi --width 33 --height 21 -o out.mp4")
    assert [(each.width, each.time) for each in frames_of("out.mp4")] == [
        (33, t / 1000) for t in EVEN
    ]
    with av.open("out.mp4") as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert samples[:13_000].std() == pytest.approx(0.5 / 2**0.5, rel=0.05)


@pytest.mark.parametrize("name", ["in.mp4", "streamed.mp4", "in.mkv", "in.avi"])
def test_a_video_that_is_cut_short_leaves_nothing(run, name):
    how = {"options": {"movflags": "faststart"}} if name == "streamed.mp4" else {}
    write_clip(name, range(0, 8000, 40), time_base=Fraction(1, 25), **how)
    Path(name).write_bytes((whole := Path(name).read_bytes())[: 3 * len(whole) // 4])
    with pytest.raises(gridwarp.InvalidInputError, match=f"{name} is a damaged video"):
        run(f"transform {name} {SAME} -o out.mp4")
    assert files() == [name]


def test_a_frame_that_fails_leaves_the_older_result(run):
    write_clip("in.mp4", EVEN)
    np.save("matrices.npy", [np.eye(3) * (number != 6) for number in range(8)])
    Path("out.mp4").write_text("older")
    with pytest.raises(gridwarp.InvalidInputError, match=r"Frame 7 of in\.mp4: .*singular"):
        run("transform in.mp4 --matrix matrices.npy -o out.mp4")
    assert (files(), Path("out.mp4").read_text()) == (
        ["in.mp4", "matrices.npy", "out.mp4"],
        "older",
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_video(server, tmp_path, stop):
    write_clip(tmp_path / "in.mp4", range(0, 40_000, 40))
    line = f"-m gridwarp resize in.mp4 --scale 4 -o out.mp4 --url {server.url}"
    with subprocess.Popen([sys.executable, *line.split()], cwd=tmp_path) as command:
        wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".*.part")))
        command.send_signal(stop)
        assert command.wait(PATIENCE_SECONDS)
    left = {path.suffix for path in tmp_path.iterdir() if path.name != "in.mp4"}
    assert left == ({".part"} if stop == signal.SIGKILL else set())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("transform in.mp4 --matrix three.npy -o out.mp4", "has 3, and there are 8 frames"),
        ("warp in.mp4 seven.npy -o out.mp4", "--skip-frame"),
        (f"transform in.mp4 {SAME} -o out.png", "names no video"),
        (f"transform in.mp4 {SAME} -o in.mp4", "is the input in.mp4"),
        (f"transform in.mp4 {SAME} -o out.mp4 --std 2", "--std is not for a video"),
        (f"transform in.mp4 {SAME} -o out.webm --codec libx264", "no encoder for out.webm"),
        (f"transform in.mp4 {SAME} -o no/out.mp4", "Cannot write no/out.mp4"),
    ],
)
def test_nonsense_is_refused_by_its_cause(run, line, cause):
    write_clip("in.mp4", EVEN)
    np.save("three.npy", [np.eye(3)] * 3)
    np.save("seven.npy", np.zeros((7, HEIGHT, WIDTH, 2), np.float32))
    with pytest.raises(gridwarp.GridwarpError, match=cause):
        run(line)
    assert files() == ["in.mp4", "seven.npy", "three.npy"]
