"""The command, as a process, where its results cannot be written."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.service.process import PATIENCE_SECONDS, wait_for

GRIDWARP = sys.executable, "-m", "gridwarp"
LENGTHY = pytest.mark.lengthy


@pytest.fixture
def start(server, tmp_path):
    """Starts to resize frames/0.npy to frames/5.npy into out/, after the words of `before`."""
    for folder in ("frames", "out"):
        (tmp_path / folder).mkdir()
    for number in range(6):
        np.save(tmp_path / f"frames/{number}.npy", np.zeros((100, 200), np.uint8))

    def start(*before, line=f"resize frames -o out --scale 1 --url {server.url}", stdout=None):
        command = [*before, *GRIDWARP, *line.split()]
        pipes = {"stdout": stdout, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)

    return start


def outcome(process):
    lines = process.communicate(timeout=PATIENCE_SECONDS)[1].splitlines()
    return process.returncode, lines


@pytest.mark.parametrize(
    ("options", "cause", "left"),
    [
        ("size=48k", "2.npy: No space left on device", ["0.npy", "1.npy"]),
        pytest.param("ro", "0.npy: Read-only file system", [], marks=LENGTHY),
    ],
)
def test_a_disk_that_takes_no_more_ends_the_run(start, tmp_path, options, cause, left):
    mount = f"mount -t tmpfs -o {options} none out"
    shell = "unshare", "--map-root-user", "--mount", "sh", "-c"
    if not shutil.which("unshare") or subprocess.call([*shell, mount], cwd=tmp_path):
        pytest.skip("a process cannot have a file system of its own here")
    script = f'{mount}; "$@"; code=$?; ls -A out >left; exit $code'
    message = f"gridwarp: Cannot write out/{cause}. Stopped with {len(left)} of 6 files written."
    assert outcome(start(*shell, script, "sh")) == (1, [message])
    assert (tmp_path / "left").read_text().split() == left


@LENGTHY
def test_a_folder_that_vanishes_ends_the_run(start, server, tmp_path):
    with server.worker_paused():
        process = start()
        wait_for(server.jobs)
        (tmp_path / "out").rmdir()
    code, [message] = outcome(process)
    assert code == 1
    assert "No such file or directory. Stopped with 0 of 6" in message


def test_faults_of_one_file_let_the_others_go_on(start, tmp_path):
    (tmp_path / "frames/0.npy").rename(tmp_path / "frames" / ("0" * 254))
    (tmp_path / "out/1.npy").mkdir()
    code, (long, taken, summary) = outcome(start())
    assert (code, summary) == (3, "gridwarp: 2 of 6 files failed.")
    assert long.endswith("File name too long")
    assert taken.endswith("Is a directory")


@LENGTHY
def test_a_closed_pipe_is_one_line(start, server, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(line="inspect frames/0.npy", stdout=writer)
    os.close(writer)
    assert outcome(process) == (1, ["gridwarp: Cannot write to stdout: Broken pipe."])

    os.mkfifo(pipe := tmp_path / "pipe.npy")
    process = start(line=f"resize frames/0.npy -o pipe.npy --scale 9 --url {server.url}")
    pipe.open("rb").close()
    assert outcome(process) == (1, ["gridwarp: Cannot write pipe.npy: Broken pipe."])
