"""Times the command line on a 1080p H.264 clip beside FFmpeg's own, and prints Markdown tables.

Both sides decode the clip, change its geometry and encode it with libx264 at crf 18 and the preset
`medium`. Resizes are bicubic, as FFmpeg's are by default. Its `remap` takes the nearest pixel, and
ours is bilinear. A rate counts the whole command. The exit status is 1 if the pictures differ.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

import gridwarp
from benchmarks import datasets
from benchmarks.cpu import cpu_name
from benchmarks.cpu_inputs import FULL_HD, photo
from benchmarks.service import print_row
from tests.service.process import Server

HEIGHT, WIDTH = FULL_HD
MATRIX = np.array([[1400, 0, WIDTH / 2], [0, 1400, HEIGHT / 2], [0, 0, 1]])
DISTORTION = np.array([-0.25, 0.06, 0, 0, 0])
FFMPEG = "ffmpeg -v error -y"
X264 = "-c:v libx264 -crf 18 -pix_fmt yuv420p"
LOOP_FRAMES = 50


class Case(NamedTuple):
    name: str
    ours: str
    theirs: str


CASES = [
    Case("resize to 720p", "resize {} --height 720 --mode bicubic", "-vf scale=-2:720"),
    Case("resize to 360p", "resize {} --height 360 --mode bicubic", "-vf scale=-2:360"),
    Case("undistort", "reproject {} --camera lens.json", "-i x.pgm -i y.pgm -lavfi remap"),
]


def make_inputs(folder: Path, lengths: list[int]) -> None:
    """Write the lens, its maps, and a clip of each length: a slow pan and turn, with some grain."""
    lens = {"matrix": MATRIX.tolist(), "distortion": DISTORTION.tolist()}
    (folder / "lens.json").write_text(json.dumps(lens))
    maps = cv2.initUndistortRectifyMap(
        MATRIX, DISTORTION, None, MATRIX, (WIDTH, HEIGHT), cv2.CV_32F
    )
    for name, positions in zip("xy", maps, strict=True):
        cv2.imwrite(str(folder / f"{name}.pgm"), positions.round().astype(np.uint16))
    cv2.imwrite(str(folder / "scene.png"), photo((HEIGHT + 240, WIDTH + 400)))
    moving = f"rotate=t/100,crop={WIDTH}:{HEIGHT}:100+40*t:80+10*t,noise=alls=3:allf=t"
    lines = [f"-loop 1 -i scene.png -vf {moving} -frames:v {LOOP_FRAMES} {X264} loop.mp4"]
    lines += [f"-stream_loop {n // LOOP_FRAMES - 1} -i loop.mp4 -c copy {n}.mp4" for n in lengths]
    for line in lines:
        subprocess.run(f"{FFMPEG} {line}".split(), cwd=folder, check=True)


def measure(folder: Path, command: list[str]) -> tuple[float, int]:
    """Time a command, with Python keeping its bytecode as any installed copy does."""
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    return datasets.measure(command, folder, env=os.environ | cached)


def ours(case: Case, frames: int, *flags: str) -> list[str]:
    line = case.ours.format(f"{frames}.mp4")
    return [sys.executable, "-m", "gridwarp", *line.split(), "-o", "ours.mp4", *flags]


def race(folder: Path, case: Case, frames: int, rounds: int, url: str) -> list[str]:
    """The commands take turns, in case the machine's speed drifts."""
    theirs = f"{FFMPEG} -i {frames}.mp4 {case.theirs} {X264} theirs.mp4".split()
    commands = theirs, ours(case, frames, "--url", url), ours(case, frames, "--device", "cpu")
    times = [[measure(folder, each)[0] for each in commands] for _ in range(rounds)]
    peer, served, alone = map(median, zip(*times, strict=True))
    pictures = (next(iter(gridwarp.Video(folder / f"{side}.mp4"))) for side in ("ours", "theirs"))
    if cv2.absdiff(*pictures).mean() > 4:  # FFmpeg has other filters.
        sys.exit(f"The two sides differ: {case.name}.")
    rates = (f"{frames / seconds:.1f}" for seconds in (peer, served, alone))
    return [case.name, *rates, f"{peer / served:.2f}×", f"{peer / alone:.2f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.video", description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only rows whose name holds one of these")
    parser.add_argument("--frames", type=int, default=1000, help="a multiple of 500")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    options = parser.parse_args()
    if not shutil.which("ffmpeg"):
        sys.exit("This needs ffmpeg, with libx264.")
    cases = [case for case in CASES if any(part in case.name for part in options.filters or [""])]
    lengths = [options.frames // 10, options.frames]
    version = subprocess.check_output(["ffmpeg", "-version"], text=True).split()[2]
    print(f"{cpu_name()}, FFmpeg {version}, {options.frames:,} frames.\n")
    with (
        tempfile.TemporaryDirectory() as name,
        Server(folder := Path(name), device="cpu") as server,
    ):
        make_inputs(folder, lengths)
        server.wait_until_ready()
        peaks = {}
        for case in cases:  # The first run fills the caches.
            measure(folder, ours(case, lengths[0], "--device", "cpu"))
            peaks[case] = measure(folder, ours(case, lengths[0], "--url", server.socket_url))[1]
        print_row("Job", "FFmpeg, /s", "By the socket", "With no server", "Ratio", "Ratio")
        print("|---|" + "--:|" * 5)
        for case in cases:
            print_row(*race(folder, case, options.frames, options.rounds, server.socket_url))
        print()
        print_row("Job", *(f"Peak MiB, {frames:,} frames" for frames in lengths))
        print("|---|" + "--:|" * 2)
        for case in cases:
            long = measure(folder, ours(case, lengths[1], "--url", server.socket_url))[1]
            print_row(case.name, *(f"{peak / 2**20:.0f}" for peak in (peaks[case], long)))


if __name__ == "__main__":
    main()
