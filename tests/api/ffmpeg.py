"""FFmpeg's own commands, which make the clips of the playback tests and judge their results."""

import json
import os
import re
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest

PICTURE = "-f lavfi -i testsrc2=s=160x120:d=0.6:r=25,hue=s=0.5,gblur=sigma=2"
SOUND = "-f lavfi -i sine=d=0.6:r=48000"
_OLDEST = 8


def require():
    version = shutil.which("ffmpeg") and subprocess.check_output(["ffmpeg", "-version"], text=True)
    major = re.match(r"ffmpeg version n?(\d+)", version or "")
    if not major or int(major[1]) < _OLDEST:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs ffmpeg {_OLDEST} on PATH")


def ffmpeg(line):
    done = subprocess.run(["ffmpeg", "-v", "error", "-y", *line.split()], capture_output=True)
    assert not done.returncode, done.stderr
    return done.stdout


def drawn(size, expression, format="yuv444p"):
    """An input whose planes are given by `geq`, such as `lum=X`."""
    commas_escaped = expression.replace(",", "\\,")
    return f"-f lavfi -i color=s={size}:d=0.12:r=25,format={format},geq={commas_escaped}"


class Probe:
    """All that ffprobe says of a file."""

    def __init__(self, path):
        line = "ffprobe -v error -of json -show_format -show_streams -show_chapters -show_frames"
        found = json.loads(subprocess.check_output([*line.split(), str(path)]))
        self.path, self.format, self.chapters = path, found["format"], found["chapters"]
        self.streams = [each for each in found["streams"] if each["codec_type"] != "data"]
        self.video = next(each for each in self.streams if each["codec_type"] == "video")
        self.frames = [each for each in found["frames"] if each["media_type"] == "video"]
        self.duration = float(self.format["duration"])
        self.size = self.video["width"], self.video["height"]
        self.siting = self.video.get("chroma_location", "center")  # `scale` has to be told.
        aspect = Fraction(self.video.get("sample_aspect_ratio", "1:1").replace(":", "/"))
        self.shape = aspect * Fraction(*self.size)
        listed = self.frames[0].get("side_data_list", []) + self.video.get("side_data_list", [])
        self.side_data = {each["side_data_type"]: each for each in listed}

    def times(self):
        start = max(float(self.format.get("start_time", 0)), 0)
        return [float(each["pts_time"]) - start for each in self.frames if "pts_time" in each]

    def pixels(self, size=None):
        """Give N×H×W×RGBA, in square pixels, with an untagged clip's matrix guessed by its size."""
        width, height = size or (round(self.shape * self.size[1]), self.size[1])
        is_hd = self.size[0] >= 1280 or self.size[1] > 576
        guess = "auto" if "color_space" in self.video else "bt709" if is_hd else "bt601"
        scale = f"scale={width}:{height}:in_color_matrix={guess}:in_chroma_loc={self.siting}"
        scale += ":flags=area+accurate_rnd+full_chroma_int,format=gbrap,format=rgba"
        decoder = {"vp8": "-c:v libvpx", "vp9": "-c:v libvpx-vp9"}.get(self.video["codec_name"], "")
        line = (
            f"{decoder} -i {self.path} -map 0:v:0 -fps_mode passthrough -vf {scale} -f rawvideo -"
        )
        return np.frombuffer(ffmpeg(line), np.uint8).reshape(-1, height, width, 4).astype(int)
