"""An animated GIF, WebP or PNG is a batch, and comes back animated."""

import io
import zipfile

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gridwarp import Client, InvalidInputError, TooLargeError
from tests.service.formats.files import exif_block, noise, pil_file, read_image
from tests.service.formats.pictures import animation, apng, display_p3, play
from tests.service.forms import assert_problem, post, result_of

FRAMES, TIMES = noise((3, 10, 14, 3)) // 64 * 85, [40, 250, 70]
FORMATS = ["GIF", "WEBP", "PNG"]


def frames_of(file):
    return read_image(file).transpose(0, 2, 3, 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("loop", [0, 3])
def test_an_animation_comes_back_with_its_timing(server, format, loop):
    file = animation(FRAMES, format, duration=TIMES, loop=loop)
    kind, frames, *timing = play(post(server, "transform", image=file, flip="x").content)
    assert (kind, *timing) == (format, TIMES, loop)
    assert_array_equal(frames, FRAMES[:, :, ::-1])
    batch = result_of(post(server, "resize", image=file, scale=1, format="npy"))
    assert_array_equal(batch[..., :3], FRAMES)


def test_a_gif_counts_repeats_where_the_others_count_plays(server):
    once = animation(FRAMES, "GIF", duration=TIMES)
    assert play(post(server, "resize", image=once, scale=1).content)[3] is None
    assert play(post(server, "resize", image=once, scale=1, format="webp").content)[3] == 1
    thrice = animation(FRAMES, "PNG", duration=TIMES, loop=3)
    assert play(post(server, "resize", image=thrice, scale=1, format="gif").content)[3] == 2


def test_rounded_delays_do_not_drift(server):
    file = apng(*((frame, 0, 0, 0, 0) for frame in FRAMES))
    for format, times in {"png": [100 / 3] * 3, "webp": [33, 34, 33], "gif": [30, 40, 30]}.items():
        assert_allclose(
            play(post(server, "resize", image=file, scale=1, format=format).content)[2], times
        )


@pytest.mark.parametrize("format", FORMATS)
def test_what_turns_transparent_does_not_show_the_frame_before(server, format):
    opacity = np.full((3, 10, 14, 1), 255, np.uint8)
    opacity[1, :5] = opacity[2, :, :5] = 0
    frames = np.concatenate([FRAMES, opacity], axis=3) & opacity
    file = animation(frames, format, duration=TIMES, **{"disposal": 2} if format == "GIF" else {})
    for each in file, post(server, "resize", image=file, scale=1).content:
        assert_array_equal(frames_of(each)[..., 3:], opacity)
        assert_array_equal(frames_of(each) & opacity, frames)


def test_a_gif_of_changes_alone_is_laid_frame_on_frame():
    frames = FRAMES[[0, 0, 0]]
    frames[1:, 2:4, 3:9], frames[2, 8, 1] = 255, 0
    assert_array_equal(frames_of(animation(frames, "GIF", optimize=True)), frames)


def test_a_png_blends_and_disposes_as_its_specification_says(server):
    red, blue = np.uint16([[[65535, 0, 0, 32768]]]), np.uint16([[[0, 0, 65535, 32768]]])
    file = apng(
        (red.repeat(2, 1), 0, 0, 0, 0), (blue, 1, 0, 2, 1), (blue, 0, 0, 1, 0), (red, 1, 0, 0, 0)
    )
    mixed = [21845, 0, 43690, 49152]
    expected = [[red[0, 0]] * 2, [red[0, 0], mixed], [blue[0, 0], red[0, 0]], [[0] * 4, red[0, 0]]]
    assert_allclose(frames_of(file)[:, 0], expected, atol=1)
    written = post(server, "resize", image=file, scale=1).content
    assert_array_equal(imagecodecs.apng_decode(written), frames_of(file))


def test_the_picture_for_old_viewers_is_no_frame():
    assert_array_equal(frames_of(animation(FRAMES, "PNG", default_image=True)), FRAMES[1:])


def test_each_frame_may_have_a_matrix_or_a_file_of_its_own(server):
    file = animation(FRAMES, "GIF", duration=TIMES)
    shifts = np.array([[[1, 0, -x], [0, 1, 0]] for x in range(3)], float)
    _, frames, times, _ = play(
        post(server, "transform", image=file, matrix=shifts, width=9).content
    )
    assert_array_equal(frames, [FRAMES[x, :, x : x + 9] for x in range(3)])
    assert times == TIMES
    reply = post(server, "resize", image=file, scale=1, format="jpeg")
    assert len(zipfile.ZipFile(io.BytesIO(reply.content)).namelist()) == 3


@pytest.mark.parametrize("asked", [{}, {"format": "gif"}, {"format": "webp"}, {"format": "npy"}])
def test_the_sdk_keeps_an_animation(server, tmp_path, asked):
    with Client(server.url) as client:
        result = client.resize(animation(FRAMES, "GIF", duration=TIMES), scale=1, **asked)
        again = client.resize(result, scale=1)
    assert_array_equal(result.numpy()[..., :3], FRAMES)
    assert result.pil().n_frames == 3
    for name in "gif", "webp", "png":
        again.save(path := tmp_path / f"saved.{name}")
        _, frames, times, _ = play(path.read_bytes())
        assert_array_equal(frames, FRAMES)
        assert times == TIMES


@pytest.mark.parametrize("format", ["gif", "webp"])
def test_equal_frames_become_one_that_lasts_as_long(server, tmp_path, format):
    files = (apng(*((FRAMES[n], 0, 0, 0, 0) for n in order)) for order in ([0, 0, 0, 1], [0, 0]))
    with Client(server.url) as client:
        for file, expected in zip(files, ([100, 30], [0]), strict=True):
            client.resize(file, scale=1, format=format).save(tmp_path / "saved.png")
            _, frames, times, _ = play((tmp_path / "saved.png").read_bytes())
            assert_array_equal(frames, FRAMES[: len(expected)])
            assert_allclose([each or 0 for each in times], expected, atol=3)


def test_a_still_gif_becomes_png_and_a_gif_cannot_say_other_colours(server):
    reply = post(server, "resize", image=pil_file(FRAMES[0], "GIF"), scale=1)
    assert reply.headers["content-type"] == "image/png"
    wide = pil_file(FRAMES[0], "PNG", icc_profile=display_p3())
    refusal = post(server, "resize", image=wide, scale=1, format="gif")
    assert_problem(refusal, 422, "unwritable_result", "`colorspace=srgb`")
    assert post(server, "resize", image=wide, scale=1, format="gif", colorspace="srgb").is_success


@pytest.mark.parametrize("format", FORMATS)
def test_an_animation_that_is_cut_short_is_damaged(format):
    with pytest.raises(InvalidInputError, match="damaged"):
        frames_of(animation(FRAMES, format)[:-30])


def test_frames_count_as_pixels_and_have_a_limit(server):
    head, frame = b"GIF89a\xff\x0f\xff\x0f\x80\0\0" + bytes(6), b",\0\0\0\0\1\0\1\0\0\2\2D\1\0"
    assert post(server, "resize", image=head + frame * 99 + b";", width=8).status_code == 413
    with pytest.raises(TooLargeError, match="8,192 frames"):
        frames_of(head + frame * 8193 + b";")


def test_a_webps_canvas_is_sized_before_libwebp_sees_it(server):
    file = animation(FRAMES, "WEBP")
    huge = file[:24] + 2 * (60_000).to_bytes(3, "little") + file[30:]
    assert post(server, "resize", image=huge, width=8).status_code == 413


def test_an_animated_webp_keeps_its_profile_and_is_turned(server):
    file = animation(FRAMES, "WEBP", icc_profile=display_p3(), exif=exif_block(3))
    written = post(server, "resize", image=file, scale=1).content
    assert display_p3()[128:] in written
    assert_array_equal(play(written)[1], FRAMES[:, ::-1, ::-1])
