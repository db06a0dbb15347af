"""`gridwarp run`: in this process against the shared server, and as a command on its own worker."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tracemalloc
from pathlib import Path

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import gridwarp
from gridwarp._cli import main
from gridwarp._cli.datasets import jobs
from gridwarp._cli.datasets.ledger import Ledger
from gridwarp._cli.datasets.locations import Location
from tests.service.process import PATIENCE_SECONDS, wait_for

FLIP = {"op": "transform", "image": "a.png", "flip": "x"}


def flips(count):
    return [FLIP | {"output": f"out/{number}.png"} for number in range(count)]


def write_jobs(lines, name="set/jobs.jsonl", encoding="utf-8", newline="\n"):
    text = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in lines)
    Path(name).write_text(text, encoding, newline=newline)


@pytest.fixture
def run(server, pixels, flow, tmp_path, monkeypatch, capsys):
    """The files are in `set`, which is not the working directory."""
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    Image.fromarray(pixels).save("set/a.png")
    Image.fromarray(pixels[..., 0]).save("set/mask.png")
    np.save("set/flow", flow)

    def run(lines=None, file="set/jobs.jsonl", url=server.socket_url):
        if lines is not None:
            write_jobs(lines)
        monkeypatch.setattr(sys, "argv", ["gridwarp", "run", file, "--url", url])
        with pytest.raises(SystemExit) as ended:
            main()
        code, told = ended.value.code, capsys.readouterr().err.replace(f"{tmp_path}/set/", "")
        return (1, [code]) if isinstance(code, str) else (code, told.splitlines())

    return run


def stamps():
    return {path.name: path.stat().st_ino for path in Path("set/out").glob("[!.]*")}


def test_any_op_with_paths_from_the_files_folder(run, server, pixels, flow, shifted):
    Path("set/steps").mkdir()
    Path("set/steps/move.json").write_text('[{"op": "warp", "flow": "../flow.npy"}]')
    np.save("set/shift", [[1.0, 0, -1], [0, 1, 0]])
    np.save("set/ones", np.ones(pixels.shape, np.float32))
    warp, chain = (
        {"op": "warp", "image": "a.png", "flow": "flow.npy"},
        {"op": "chain", "image": "a.png"},
    )
    steps = [{"op": "transform", "matrix": "shift.npy"}]
    same = [
        *[warp] * 3,
        {"op": "transform", "image": str(Path("set/a.png").absolute()), "matrix": "shift.npy"},
        {"op": "transform", "image": "a.png", "matrix": [[1, 0, -1], [0, 1, 0]], "flow": None},
        *[chain | {"steps": "steps/move.json"}] * 3,
        chain | {"steps": steps, "labels": ["mask.png"], "points": [[3, 4]]},
    ]
    others = [
        {"op": "flow-resize", "flow": "flow.npy", "scale": 2, "output": "out/double.npy"},
        {"op": "reproject", "image": "a.png", "camera": "equirect", "output": "out/in/view.png"},
        {"op": "resize", "image": "a.png", "boxes": [[0, 0, 4, 4]] * 2, "width": 4.0}
        | {"height": 4, "output": "out/crop.png"},
        warp | {"op": "warp/backward", "grad": "ones.npy", "output": "out/gradients.npz"},
    ]
    assert run([each | {"output": f"out/{n}.png"} for n, each in enumerate(same)] + others) == (
        0,
        [],
    )
    for number in range(len(same)):
        assert_array_equal(Image.open(f"set/out/{number}.png"), shifted)
    assert_array_equal(Image.open("set/out/8-labels.png"), shifted[..., 0])
    assert np.load("set/out/8-points.npy").tolist() == [[2, 4]]
    assert np.load("set/out/double.npy")[0, 0].tolist() == [2, 0]
    assert_array_equal(Image.open("set/out/crop-0001.png"), pixels[:4, :4])
    assert np.load("set/out/gradients.npz")["grad_flow"].shape == flow.shape
    with gridwarp.Client(server.url) as client:
        assert_array_equal(Image.open("set/out/in/view.png"), client.reproject(pixels, "equirect"))
    assert run() == (0, ["gridwarp: 13 of 13 lines were finished before."])


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_the_file_as_editors_save_it(run, encoding, newline):
    Path("set/a.png").rename("set/é 図.png")
    line = json.dumps(FLIP | {"image": "é 図.png", "output": "out/ü.png"}, ensure_ascii=False)
    write_jobs(["", line, "  "], encoding=encoding, newline=newline)
    assert (run(), list(stamps())) == ((0, []), ["ü.png"])


def test_a_name_in_another_encoding_is_not_written_garbled(run):
    write_jobs([json.dumps(FLIP | {"output": "out/é.png"}, ensure_ascii=False)], encoding="cp1252")
    code, told = run()
    assert (code, "Save the file as UTF-8" in told[0], stamps()) == (1, True, {})


def test_a_url_keeps_its_host_and_only_its_secrets_are_hidden():
    assert Location("sftp://me@host/a@2x.png").real_name() == b"sftp://me@host/a@2x.png"
    assert Location("s3a://b/a.png").real_name() == Location("s3://b/a.png").real_name()
    assert Location("https://me:pw@host/a@2x.png?key=k").shown == "https://***@host/a@2x.png"


BAD_LINES = {
    '{"op": "resize",}': "It is not JSON",
    "[1, 2]": "It is no object",
    "[" * 100_000: "nested too deeply",
    '{"op": "resize", "op": "warp"}': "'op' is given twice",
    '{"op": "resize", "image": "a.png"}': 'an "output"',
    '{"op": "blur", "output": "1.png"}': "Unknown op 'blur'",
    '{"op": 7, "output": "2.png"}': "Unknown op 7",
    '{"op": "warp", "image": "a.png", "output": "3.png"}': '"flow" is missing',
    '{"op": "chain", "image": "a.png", "output": "4.png"}': '"steps" is missing',
    '{"op": "chain", "steps": [3], "output": "5.png"}': "steps[0]",
    '{"op": "resize", "image": 7, "output": "6.png"}': '"image" must name a file',
    '{"op": "resize", "image": "a\\u0000", "output": "7.png"}': "is no file's name",
    '{"op": "resize", "image": "\\u001b.png", "output": "8.png"}': "\\x1b.png: No such file",
    '{"op": "resize", "image": "a.png", "widht": 3, "output": "9.png"}': "Did you mean `width`",
    '{"op": "resize", "image": "a.png", "width": 3, "output": "10.txt"}': "names no format",
    '{"op": "resize", "image": "flow.npy/", "width": 3, "output": "11.png"}': "Not a directory",
    '{"op": "resize", "image": "jobs.jsonl", "width": 3, "output": "12.png"}': "no format that",
    '{"op": "resize", "image": "a.png", "width": 3, "output": "a.png/13.png"}': "File exists",
    '{"op": "resize", "image": "nope://u:secret@b/a", "output": "14.png"}': "nope://***@b/a",
    '{"op": "flow_invert", "flow": "flow.npy", "store": true, "output": "15.npy"}': '"store"',
    "x" * 200_001: "longer than 200,000",
}


def test_a_bad_line_is_reported_by_number_and_the_rest_go_on(run, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_LINE_LENGTH", 200_000)
    code, told = run([*BAD_LINES, *flips(1)])
    assert (code, told.pop()) == (3, "gridwarp: 21 of 22 lines failed.")
    by_number = {int(line.split()[2].rstrip(":")): line for line in told}
    for number, words in enumerate(BAD_LINES.values(), 1):
        assert words in by_number[number]
    assert list(stamps()) == ["0.png"]
    assert run(list(BAD_LINES)[:2])[0] == 1


def test_a_fault_of_the_whole_run_is_one_line(run):
    assert "absent.jsonl: No such file" in run(file="absent.jsonl")[1][0]
    assert not list(Path().glob(".*"))
    code, [told] = run(flips(30), url="unix:///absent")
    assert (code, "Cannot reach" in told, "Stopped with 0 of 30" in told) == (1, True, True)
    other = sqlite3.connect("set/.jobs.jsonl.done")
    other.execute("BEGIN EXCLUSIVE")
    assert "Another run of this file" in run()[1][0]
    other.close()
    Path("set/.jobs.jsonl.done").write_bytes(b"junk" * 99)
    assert "Delete it" in run()[1][0]


def test_only_what_is_missing_partial_or_out_of_date_is_done_again(run, pixels):
    Path("set/out").mkdir()
    Path("set/out/0.png").write_bytes(Path("set/a.png").read_bytes()[:99])
    Image.fromarray(pixels).save("set/b.png")
    lines = flips(6)
    lines[4]["image"] = "b.png"
    lines[5] = {"op": "chain", "image": "a.png", "labels": "mask.png", "output": "out/5.png"}
    lines[5]["steps"] = [{"op": "resize", "scale": 1}]
    assert run(lines) == (0, [])
    assert_array_equal(Image.open("set/out/0.png"), pixels[:, ::-1])
    before = stamps()
    Path("set/out/1.png").unlink()
    os.truncate("set/out/2.png", 99)
    lines[3]["flip"] = "y"
    Image.fromarray(~pixels).save("set/b.png")
    Path("set/out/5-labels.png").unlink()
    assert run(["", *reversed(lines)]) == (0, ["gridwarp: 1 of 6 lines were finished before."])
    assert (stamps().keys(), stamps()["0.png"]) == (before.keys(), before["0.png"])
    expected = {1: pixels[:, ::-1], 2: pixels[:, ::-1], 3: pixels[::-1], 4: ~pixels[:, ::-1]}
    for number, picture in expected.items():
        assert_array_equal(Image.open(f"set/out/{number}.png"), picture)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("a.png", "an input of line 1"),
        ("new/../a.png", "an input of line 1"),
        ("link.png", "an input of line 1"),
        ("hard.png", "an input of line 1"),
        ("later.png", "an input of line 2"),
        ("unread.png", "an input of line 3"),
        ("of-bad-steps.png", "an input of line 5"),
        ("jobs.jsonl", "an input of the run"),
        ("x.png", "x-labels.png, which is a link or another line's file"),
        ("y.png", "y-labels.png, which is a link or another line's file"),
    ],
)
def test_no_input_of_any_line_is_overwritten(run, output, words):
    Path("set/link.png").symlink_to("a.png")
    Path("set/y-labels.png").symlink_to("a.png")
    Path("set/hard.png").hardlink_to("set/a.png")
    for name in ("later", "unread", "x-labels", "of-bad-steps"):
        Path(f"set/{name}.png").write_bytes(Path("set/a.png").read_bytes())
    chain = {"op": "chain", "image": "a.png", "labels": "mask.png", "format": "png"}
    lines = [
        chain | {"steps": [{"op": "resize", "scale": 2}], "output": output},
        FLIP | {"image": "later.png", "output": "out/1.png"},
        {"op": "typo", "image": "unread.png"},
        FLIP | {"image": "x-labels.png", "output": "out/2.png"},
        {"op": "chain", "steps": [3], "labels": 7, "image": "of-bad-steps.png", "output": ""},
    ]
    write_jobs(lines)
    before = {path: path.read_bytes() for path in Path("set").iterdir()}
    code, told = run()
    assert (code, [words in each for each in told if "line 1:" in each]) == (3, [True])
    assert {path: path.read_bytes() for path in before} == before


def test_two_lines_cannot_write_one_file(run, pixels):
    code, told = run([*flips(1), FLIP | {"flip": "y", "output": "out/../out/0.png"}])
    assert (code, told[0]) == (
        3,
        "gridwarp: line 2: Line 1 writes out/0.png too. Rename one of them.",
    )
    assert_array_equal(Image.open("set/out/0.png"), pixels[:, ::-1])


def test_the_jobs_and_their_files_may_be_urls(run, pixels, tmp_path):
    store, top = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    lines = [FLIP | {"image": "../a.png", "output": each} for each in ("b.png", "../a.png")]
    store.pipe_file(f"{top}/a.png", Path("set/a.png").read_bytes())
    store.pipe_file(f"{top}/jobs/all.jsonl", "\n".join(map(json.dumps, lines)).encode())
    for finished in ([], ["gridwarp: 1 of 2 lines were finished before."]):
        code, told = run(file=f"{top}/jobs/all.jsonl")
        assert (code, told[1:-1], "an input of line 1" in told[0]) == (3, finished, True)
    assert_array_equal(Image.open(store.open(f"{top}/jobs/b.png")), pixels[:, ::-1])


@pytest.mark.lengthy
def test_memory_does_not_grow_with_the_number_of_lines(run):
    def peak(count):
        write_jobs(flips(count))
        tracemalloc.start()
        ledger = Ledger("set/jobs.jsonl", [])
        assert ledger.add_all(jobs.read_jobs("set/jobs.jsonl")) == sum(1 for _ in ledger.tasks())
        ledger.close()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10_000) < peak(1000) + 2**17


@pytest.mark.lengthy
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_it_resumes_on_a_worker_of_its_own(run, pixels, number, status):
    write_jobs(flips(1500))
    command = [sys.executable, "-m", "gridwarp", "run", "set/jobs.jsonl", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        wait_for(lambda: len(stamps()) > 100)
        first.send_signal(number)
        assert (first.wait(PATIENCE_SECONDS), "Traceback" in first.stderr.read()) == (status, False)
    before = stamps()
    assert number == signal.SIGKILL or len(list(Path("set/out").iterdir())) == len(before) < 1500
    second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    kept = len(before.items() & stamps().items())
    assert (second.returncode, len(stamps())) == (0, 1500)
    assert len(before) - 16 <= int(second.stderr.split()[1]) <= kept
    for path in Path("set/out").glob("*.png"):
        assert_array_equal(Image.open(path), pixels[:, ::-1])
