import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.service.process import PATIENCE_SECONDS


@pytest.fixture
def gridwarp(pixels, flow, tmp_path):
    """Run the command in a folder with image.png and flow.npy, with some packages hidden."""
    Image.fromarray(pixels).save(tmp_path / "image.png")
    np.save(tmp_path / "flow.npy", flow)

    def run(line, without=()):
        hide = f"import sys; sys.modules.update(dict.fromkeys({without!r}))"
        start = ["-c", f"{hide}; from gridwarp._cli import main; main()"]
        command = [sys.executable, *(start if without else ["-m", "gridwarp"]), *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_warp_runs_without_a_server(gridwarp, shifted, tmp_path):
    done = gridwarp("warp image.png flow.npy -o out.png --device cpu --backend reference")
    assert (done.returncode, done.stderr) == (0, "")
    assert_array_equal(Image.open(tmp_path / "out.png"), shifted)


@pytest.mark.parametrize("image", ["image.png", "frames"])
def test_a_warning_is_one_line_however_many_files_earn_it(gridwarp, server, tmp_path, image):
    (tmp_path / "frames").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "frames" / name).write_bytes((tmp_path / "image.png").read_bytes())
    done = gridwarp(f"resize {image} --scale 2 -o out.png --fill 255 --url {server.url}")
    [line] = done.stderr.splitlines()
    assert (done.returncode, (tmp_path / "out.png").exists()) == (0, True)
    assert line.startswith("gridwarp: warning: ")
    assert line.endswith("[fill_without_pad]")


@pytest.mark.lengthy
def test_folder_runs_without_a_server(gridwarp, shifted, tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "image.png").rename(tmp_path / "frames/a.png")
    (tmp_path / "frames/b.png").write_text("junk")
    done = gridwarp("warp frames flow.npy -o out --device cpu --backend reference")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "gridwarp: 1 of 2 files failed.")
    assert_array_equal(Image.open(tmp_path / "out/a.png"), shifted)


def test_remote_warp_needs_only_the_sdk(gridwarp, server, pixels, tmp_path):
    done = gridwarp(
        f"warp image.png flow.npy -o out.npz --url {server.url} "
        "--flow-scale -1 --padding wrap,zeros --precision fp32 --mask",
        without=("torch", "numba", "fastapi", "imagecodecs", "gridwarp_service"),
    )
    assert (done.returncode, done.stderr) == (0, "")
    result = np.load(tmp_path / "out.npz")
    assert_array_equal(result["image"], np.roll(pixels, 1, axis=1).astype(np.float32), strict=True)
    assert result["mask"].all()


def test_resize_writes_the_format_that_the_name_asks_for(gridwarp, server, tmp_path):
    done = gridwarp(f"resize image.png -o out.jpg --width 8 --no-antialias --url {server.url}")
    assert (done.returncode, done.stderr) == (0, "")
    with Image.open(tmp_path / "out.jpg") as image:
        assert (image.format, image.size) == ("JPEG", (8, 6))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("warp image.png absent.flo -o out.png", "absent.flo: No such file"),
        ("warp image.png image.png -o out.png", "a visualisation"),
        ("warp image.png flow.npy -o out.png --mode sharp", "`mode`"),
        ("resize image.png -o out.txt --scale 2", "names no format"),
        ("resize image.png -o out/absent.png --scale 2", "out/absent.png: No such file"),
        ("resize image.png -o out.png --scale 2 --device cpu", "--device"),
    ],
)
def test_failure_is_one_line_and_leaves_no_file(gridwarp, server, tmp_path, line, words):
    done = gridwarp(f"{line} --url {server.url}")
    assert done.returncode == 1
    [message] = done.stderr.splitlines()
    assert words in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["flow.npy", "image.png"]


@pytest.mark.parametrize(
    ("line", "missing"),
    [("serve --port 0 --grpc-port 0", "uvicorn"), ("resize image.png -o o.png --scale 2", "torch")],
)
def test_missing_extra_is_named(gridwarp, line, missing):
    done = gridwarp(line, without=(missing,))
    assert done.returncode == 1
    [message] = done.stderr.splitlines()
    assert "pip install 'gridwarp[server]'" in message


def test_interrupt_does_not_wait_for_a_silent_server(pixels, tmp_path):
    np.save(tmp_path / "image.npy", pixels)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_SECONDS)
        line = f"resize . -o out --scale 2 --url http://127.0.0.1:{silent.getsockname()[1]}"
        command = subprocess.Popen([sys.executable, "-m", "gridwarp", *line.split()], cwd=tmp_path)
        with silent.accept()[0]:
            command.send_signal(signal.SIGINT)
            assert command.wait(PATIENCE_SECONDS) == 130
    assert list((tmp_path / "out").iterdir()) == []


def test_help_lists_the_options_and_loads_nothing_slow(gridwarp):
    done = gridwarp("warp --help", without=("torch", "gridwarp_service", "httpx", "grpc", "PIL"))
    assert done.returncode == 0
    assert "--flow-scale" in done.stdout
    assert "lanczos" in done.stdout
