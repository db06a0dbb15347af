"""The op commands over folders, run in this process against the shared server."""

import io
import json
import os
import shlex
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import RequestWarning
from gridwarp._cli import app, main, services
from gridwarp._cli.output import spell_warning


@pytest.fixture
def gridwarp(server, pixels, flow, tmp_path, monkeypatch, capsys):
    """Frames 2, 9 and 10, and flows that move them by 0, 1 and 2 pixels."""
    monkeypatch.chdir(tmp_path)
    for folder in ("frames/inner", "flows"):
        Path(folder).mkdir(parents=True)
    Path("frames/.DS_Store").touch()
    for step, number in enumerate([2, 9, 10]):
        Image.fromarray(pixels).save(f"frames/frame{number}.png")
        np.save(f"flows/{number:03}.npy", step * flow)

    def run(line, url=server.url):
        monkeypatch.setattr(sys, "argv", ["gridwarp", *shlex.split(line), "--url", url])
        with pytest.raises(SystemExit) as ended:
            main()
        code = ended.value.code
        return (
            (1, [code]) if isinstance(code, str) else (code, capsys.readouterr().err.splitlines())
        )

    return run


def written():
    return sorted(path.name for path in Path("out").glob("*"))


@pytest.mark.parametrize("transport", ["url", "grpc_url"])
def test_frames_meet_their_flows_in_natural_order(gridwarp, server, pixels, transport):
    line = "warp frames flows -o out --padding wrap"
    assert gridwarp(line, getattr(server, transport)) == (0, [])
    assert written() == ["frame10.png", "frame2.png", "frame9.png"]
    for step, number in enumerate([2, 9, 10]):
        assert_array_equal(Image.open(f"out/frame{number}.png"), np.roll(pixels, -step, axis=1))


@pytest.mark.parametrize(
    "line",
    [
        "warp frames flows/009.npy",
        "remap frames map.npy",
        "grid-sample frames grid.npy --align-corners",
        "transform frames --matrix 1,0,-1,0,1,0",
        "splat frames flows/009.npy --flow-scale -1 --weight weight.npy --reduce linear",
    ],
)
def test_every_op_has_a_command(gridwarp, shifted, line):
    y, x = np.indices((12, 16), np.float32)
    np.save("map.npy", np.dstack([x + 1, y]))
    np.save("grid.npy", np.dstack([(x + 1) / 7.5 - 1, y / 5.5 - 1]))
    np.save("weight.npy", np.ones_like(x))
    assert gridwarp(f"{line} -o out --format npy") == (0, [])
    assert_array_equal([np.load(f"out/{name}") for name in written()], [shifted] * 3)


def test_one_image_takes_its_flows_names(gridwarp):
    assert gridwarp("warp frames/frame2.png flows -o out") == (0, [])
    assert written() == ["002.png", "009.png", "010.png"]


def test_clip_with_one_flow_fewer_must_say_which_frame_has_none(gridwarp):
    Path("flows/010.npy").unlink()
    code, [message] = gridwarp("warp frames flows -o out")
    assert (code, written()) == (1, [])
    assert "--skip-frame first" in message
    assert gridwarp("warp frames flows -o out --skip-frame first") == (0, [])
    assert written() == ["frame10.png", "frame9.png"]


def test_names_that_disagree_are_refused_before_anything_is_written(gridwarp):
    Path("flows/009.npy").rename("flows/011.npy")
    code, [message] = gridwarp("warp frames flows -o out")
    assert (code, Path("out").exists()) == (1, False)
    assert "frames/frame9.png lines up with flows/010.npy" in message
    assert gridwarp("warp frames flows -o out --by-position") == (0, [])
    assert len(written()) == 3


def test_each_frame_may_have_its_own_camera(gridwarp, pixels):
    Path("cameras").mkdir()
    for name, centre in {"view": 7, "cameras/2": 7, "cameras/9": 8, "cameras/10": 9}.items():
        camera = {"model": "pinhole", "matrix": [[16, 0, centre], [0, 16, 6], [0, 0, 1]]}
        Path(f"{name}.json").write_text(json.dumps(camera))
    assert gridwarp("reproject frames --camera cameras --to-camera view.json -o out") == (0, [])
    for step, number in enumerate([2, 9, 10]):
        found = np.asarray(Image.open(f"out/frame{number}.png"))
        assert_array_equal(found[:, : 16 - step], pixels[:, step:])


def test_equirect_is_a_camera_even_beside_a_folder_of_that_name(gridwarp):
    Path("frames").rename("equirect")
    assert gridwarp("reproject equirect --camera equirect --fov 60 --width 8 -o out") == (0, [])


def test_bad_files_are_reported_and_the_rest_written(gridwarp, pixels):
    Path("frames/frame3.png").write_bytes(b"junk")
    Path("frames/frame4.png").symlink_to("absent.png")
    np.save("frames/frame9.npy", pixels)
    code, (junk, absent, twin, summary) = gridwarp("resize frames -o out --scale 2 --format png")
    assert (code, written()) == (3, ["frame10.png", "frame2.png", "frame9.png"])
    assert junk.startswith("gridwarp: frames/frame3.png: ")
    assert absent == "gridwarp: frames/frame4.png: No such file or directory"
    assert "is the result of frames/frame9.npy" in twin
    assert summary == "gridwarp: 3 of 6 files failed."


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a\x1b[2J\x7f\x9b", r"a\x1b[2J\x7f\x9b"),
        ("a\r\ngridwarp:\u2028done", r"a\r\ngridwarp:\u2028done"),
        ("a\u202egnp", r"a\u202egnp"),
        (os.fsdecode(b"a\xff"), r"a\udcff"),
        ("café 写真\u3000می\u200cروم", "café 写真\u3000می\u200cروم"),
    ],
)
def test_a_name_cannot_steer_the_terminal(gridwarp, name, shown):
    Path("odd").mkdir()
    Path("odd", name).symlink_to("absent")
    line = f"gridwarp: odd/{shown}: No such file or directory"
    assert gridwarp("resize odd -o out --scale 2") == (1, [line, "gridwarp: 1 of 1 files failed."])
    assert gridwarp(f"resize 'odd/{name}' -o out.png --scale 2") == (1, [line])


def test_what_a_server_says_cannot_steer_the_terminal(serve, capsys, flow, tmp_path):
    np.save(tmp_path / "flow.npy", flow)
    server = serve((200, {"Content-Type": "application/json"}, rb'{"id": "a\u001b[2J"}'))
    line = ["flow-invert", str(tmp_path / "flow.npy"), "--store", "--url", server.url]
    app(line, standalone_mode=False)
    assert capsys.readouterr().out == "a\\x1b[2J\n"
    assert spell_warning(RequestWarning("b\a", "a\n")) == r"gridwarp: warning: a\n [b\x07]"


def test_failure_of_every_file_is_plain_failure(gridwarp):
    code, lines = gridwarp("resize frames -o out --scale 2 --format npy --mask")
    assert (code, lines[-1], written()) == (1, "gridwarp: 3 of 3 files failed.", [])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("resize frames -o flows/../frames --scale 2", "is the input frames"),
        ("resize frames/inner -o out --scale 2", "has no files"),
        ("resize frames -o out --scale big", "`scale`"),
        ("resize frames/frame2.png -o out.png --scale 2 --skip-frame last", "--skip-frame"),
    ],
)
def test_what_concerns_every_file_is_said_once(gridwarp, line, words):
    code, [message] = gridwarp(line)
    assert (code, written()) == (1, [])
    assert words in message


def test_absent_server_ends_the_run(gridwarp, monkeypatch):
    monkeypatch.setattr(services, "DEFAULT_RETRIES", 0)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        code, [message] = gridwarp("resize frames -o out --scale 2", url)
    assert code == 1
    assert "Cannot reach" in message


def test_terminal_gets_a_progress_bar(gridwarp, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    assert gridwarp("resize frames -o out --scale 2")[0] == 0
    assert "0/3" in terminal.getvalue()


def tree():
    return sorted(str(path.relative_to("out")) for path in Path("out").rglob("*") if path.is_file())


def test_inner_folders_are_paired_and_mirrored(gridwarp, pixels, flow, shifted):
    for inner in ("inner/deep", ".cache"):
        for top in ("frames", "flows"):
            Path(top, inner).mkdir(parents=True)
        Image.fromarray(pixels).save(f"frames/{inner}/frame2.png")
        np.save(f"flows/{inner}/2.npy", flow)
    Path("frames/inner/up").symlink_to("..")
    assert gridwarp("warp frames flows -o out --recursive") == (0, [])
    assert tree() == ["frame10.png", "frame2.png", "frame9.png", "inner/deep/frame2.png"]
    assert_array_equal(Image.open("out/inner/deep/frame2.png"), shifted)
    Path("flows/inner/deep/2.npy").unlink()
    code, [told] = gridwarp("warp frames flows -o out --recursive")
    assert (code, "flows/inner/deep has no files" in told) == (1, True)


@pytest.mark.parametrize("output", ["frames/inner", "frames/new/small"])
def test_a_recursive_run_does_not_write_into_its_input(gridwarp, output):
    code, [told] = gridwarp(f"resize frames --scale 2 -o {output} --recursive")
    assert (code, "is within the input frames" in told) == (1, True)


def test_resume_passes_over_results_that_are_whole_and_current(gridwarp, pixels):
    def inodes():
        return {name: Path("out", name).stat().st_ino for name in tree()}

    line = "warp frames flows -o out --padding wrap"
    assert gridwarp(line) == (0, [])
    before = inodes()
    finished = "gridwarp: {} of 3 files were finished before."
    assert gridwarp(f"{line} --resume", "unix:///absent") == (0, [finished.format(3)])
    Path("out/frame9.png").write_bytes(b"")
    os.utime("out/frame10.png", (0, 0))
    assert gridwarp(f"{line} --resume") == (0, [finished.format(1)])
    assert [name for name, inode in inodes().items() if inode == before[name]] == ["frame2.png"]
    assert_array_equal(Image.open("out/frame9.png"), np.roll(pixels, -1, axis=1))


def test_resume_still_reports_two_files_with_one_result(gridwarp, pixels):
    Image.fromarray(pixels).save("frames/frame2.jpg")
    for flags in ("", "--resume"):
        code, told = gridwarp(f"resize frames --scale 1 -o out --format png {flags}")
        assert (code, "is the result of frames/frame2.jpg" in told[0]) == (3, True)
