"""A clip's frames in Python, in a folder and in a tensor file, and a clip made of a folder."""

import asyncio
import io
import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pytest
import safetensors.torch
from PIL import Image, ImageCms

import gridwarp
from tests.api.clips import HEIGHT, TAGS, WIDTH, frames_of, pixels_of, scene, write_clip
from tests.service.formats.pictures import display_p3

TIMES = list(range(0, 200, 40))
SCENES = np.stack([scene(number) for number in range(5)]).astype(int)
PQ = {"codec": "libx265", "format": "yuv420p10le", "tags": (9, 1, 9, 16)}


@pytest.fixture
def clip(run):
    write_clip("in.mp4", TIMES)
    return gridwarp.Video("in.mp4")


def write_pictures(pictures, **how):
    Path("frames").mkdir()
    for number, picture in enumerate(pictures, 8):
        picture.save(f"frames/shot{number}.png", **how)


def in_srgb(p3):
    profiles = io.BytesIO(display_p3()), ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(Image.new("RGB", (1, 1), p3), *profiles).getpixel((0, 0))


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean() < 2


def test_a_video_gives_its_frames_any_number_of_times(clip):
    assert (len(clip), clip.width, clip.height, clip.fps) == (5, WIDTH, HEIGHT, 25)
    assert clip.duration == pytest.approx(0.2)
    assert_alike(np.stack(list(clip)), SCENES)
    assert np.array_equal(list(pickle.loads(pickle.dumps(clip))), list(clip))


def test_a_video_becomes_a_models_batches(clip, client):
    how = {"width": 8, "height": 6, "mean": 127.5, "std": 127.5}
    each = [result.numpy() for result in client.map("resize", clip, out_layout="CHW", **how)]
    batches = [r.numpy() for r in client.map("resize", clip.batches(2), out_layout="NCHW", **how)]
    assert [batch.shape for batch in batches] == [(2, 3, 6, 8), (2, 3, 6, 8), (1, 3, 6, 8)]
    assert np.array_equal(np.concatenate(batches), each)


def test_an_async_client_takes_a_video(clip, server):
    async def frames():
        async with gridwarp.AsyncClient(server.url) as client:
            return [result.numpy() async for result in client.map("resize", clip, scale=1)]

    assert np.array_equal(asyncio.run(frames()), list(clip))


def test_frames_are_upright_unless_they_are_wanted_as_stored(run):
    write_clip("in.mp4", TIMES, rotation=90)
    upright, stored = gridwarp.Video("in.mp4"), gridwarp.Video("in.mp4", as_stored=True)
    assert (upright.width, stored.width) == (HEIGHT, WIDTH)
    assert np.array_equal(list(upright), np.rot90(list(stored), axes=(1, 2)))


def test_a_file_that_is_no_video_is_refused_at_once(run):
    Path("text.mp4").write_text("no video")
    with pytest.raises(gridwarp.InvalidInputError, match=r"text\.mp4 is a damaged video"):
        gridwarp.Video("text.mp4")
    with pytest.raises(FileNotFoundError, match=r"none\.mp4"):
        gridwarp.Video("none.mp4")


def test_the_sdk_names_the_extra_that_video_needs():
    program = "import sys; sys.modules['av'] = None; import gridwarp._cli; gridwarp.Video('a.mp4')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'gridwarp[video]'" in done.stderr


def test_frames_go_to_a_folder_and_back(clip, run):
    run("resize in.mp4 --scale 1 -o frames")
    paths = sorted(Path("frames").iterdir())
    assert [path.name for path in paths] == [f"00000{number}.png" for number in range(5)]
    assert np.array_equal([Image.open(path) for path in paths], list(clip))
    run("transform frames --flip x -o out.mp4 --fps 29.97 --crf 4")
    frames = frames_of("out.mp4")
    assert [each.pts * each.time_base for each in frames] == [
        Fraction(1001 * n, 30000) for n in range(5)
    ]
    assert [frames[0].format.name, *(getattr(frames[0], tag) for tag in TAGS)] == [
        "yuv420p",
        1,
        1,
        1,
        1,
    ]
    assert_alike(np.stack(list(gridwarp.Video("out.mp4"))), SCENES[:, :, ::-1])


@pytest.mark.parametrize("name", ["out.npy", "out.npz", "out.safetensors"])
def test_frames_go_to_one_tensor(clip, run, client, name):
    precision = "bf16" if name == "out.safetensors" else "fp16"
    run(f"resize in.mp4 --width 9 --std 255 --out-layout NCHW --precision {precision} -o {name}")
    how = {"width": 9, "std": 255, "out_layout": "NCHW", "precision": precision}
    expected = client.resize(list(clip), **how).numpy()
    if name == "out.safetensors":
        found = safetensors.torch.load_file(name)["image"].float()
    else:
        found = np.load(name) if name == "out.npy" else np.load(name)["image"]
    assert expected.shape == (5, 3, 7, 9)
    assert np.array_equal(found, expected)


def test_a_skipped_frame_is_normalised_like_the_others(clip, run):
    np.save("flows.npy", np.zeros((4, HEIGHT, WIDTH, 2), np.float32))
    run("warp in.mp4 flows.npy --skip-frame last --mean 100 -o out.npy")
    assert np.array_equal(np.load("out.npy"), np.stack(list(clip)) - 100.0)


@pytest.mark.lengthy
def test_hdr_keeps_its_depth_and_tags_through_a_folder(run):
    write_clip("in.mp4", TIMES, **PQ)
    run("resize in.mp4 --scale 1 -o frames")
    first = imagecodecs.png_decode(Path("frames/000000.png").read_bytes())
    assert np.array_equal(first, next(iter(gridwarp.Video("in.mp4"))))
    run("resize frames --scale 1 -o out.mp4 --crf 4")
    frame = frames_of("out.mp4")[0]
    assert (frame.format.name, *(getattr(frame, tag) for tag in TAGS)) == (
        "yuv420p10le",
        *PQ["tags"],
    )
    assert_alike(pixels_of("out.mp4"), pixels_of("in.mp4"))


@pytest.mark.lengthy
def test_light_and_colour_follow_a_clips_tags(run):
    stripes = np.indices((HEIGHT, WIDTH, 3))[1] % 2 * 255
    write_clip("in.mp4", [0], pictures=[stripes.astype("u1")])
    run("resize in.mp4 --scale 0.25 --linear-light -o out.mp4")
    assert pixels_of("out.mp4").mean() == pytest.approx(188, abs=2)
    write_clip(
        "p3.mp4", [0], tags=(1, 1, 12, 13), pictures=[np.full_like(stripes, (180, 90, 90), "u1")]
    )
    run("resize p3.mp4 --scale 1 --colorspace srgb -o out.mp4")
    assert frames_of("out.mp4")[0].color_primaries == 1
    assert next(iter(gridwarp.Video("out.mp4")))[9, 9].tolist() == pytest.approx(
        in_srgb((180, 90, 90)), abs=3
    )


@pytest.mark.lengthy
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "1"])
def test_pictures_of_any_mode_make_a_clip(run, mode):
    pictures = [Image.fromarray(scene(number)).convert(mode) for number in range(2)]
    write_pictures(pictures)
    run("resize frames --scale 1 --mode nearest -o out.mkv --codec ffv1")
    found = np.stack(list(gridwarp.Video("out.mkv")))[..., :3]
    assert np.array_equal(found, [each.convert("RGB") for each in pictures])
    run("resize frames --height 31 --width 41 --fit contain -o out.mp4")
    assert frames_of("out.mp4")[0].format.name == "yuv444p"
    run("resize frames --height 26 -o out.mp4")
    assert (frames_of("out.mp4")[0].format.name, frames_of("out.mp4")[0].width) == ("yuv420p", 36)


@pytest.mark.lengthy
def test_a_pictures_profile_is_converted(run):
    write_pictures([Image.new("RGB", (16, 16), (180, 90, 90))], icc_profile=display_p3())
    run("resize frames --scale 1 -o out.mp4")
    assert next(iter(gridwarp.Video("out.mp4")))[9, 9].tolist() == pytest.approx(
        in_srgb((180, 90, 90)), abs=3
    )


@pytest.mark.lengthy
def test_a_folder_takes_a_flow_for_each_picture(run):
    write_pictures(Image.fromarray(scene(number)) for number in range(3))
    Path("flows").mkdir()
    for step in range(3):
        np.save(f"flows/{8 + step}", np.full((HEIGHT, WIDTH, 2), (0, -step), np.float32))
    run("warp frames flows --padding wrap -o out.mkv --codec ffv1")
    expected = [np.roll(scene(step), step, axis=0) for step in range(3)]
    assert np.array_equal(list(gridwarp.Video("out.mkv")), expected)
    with av.open("out.mkv") as container:
        assert container.duration == 0.12 * av.time_base


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("resize frames --width 33 -o out.mp4", r"frames/shot9\.png: The frames change their size"),
        ("resize frames --width 32 -o out.mp4 --fps 0", "--fps must be a number"),
        ("resize frames --width 32 -o out.mp4 --resume", "are for folders"),
        ("resize frames --width 32 -o out --fps 30", "--fps is for making a video"),
        ("resize in.mp4 --width 32 -o out.mp4 --fps 30", "--fps is for making a video"),
        ("resize in.mp4 --width 32 -o out.npy --crf 9", "are for writing a video"),
        ("resize in.mp4 --width 32 -o out.npz --mask", "--mask is not for one file"),
        ("resize in.mp4 --width 32 -o frames", r"000005\.png is left from a longer clip"),
        ("resize frames/shot8.png --width 32 -o out.png --drop alpha", "--drop is for a video"),
    ],
)
def test_nonsense_is_refused_by_its_cause(clip, run, line, cause):
    write_pictures([Image.new("RGB", (40, 30)), Image.new("RGB", (30, 40))])
    if line.endswith("-o frames"):
        Path("frames/000005.png").touch()
    with pytest.raises(gridwarp.InvalidInputError, match=cause):
        run(line)
    assert sorted(path.name for path in Path().iterdir()) == ["frames", "in.mp4"]
