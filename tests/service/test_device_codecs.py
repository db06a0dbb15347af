"""`codecs=device` answers as `codecs=host` does, on the CPU and on a card or its stand-in."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from gridwarp_service.formats import jpeg
from gridwarp_service.worker import jpegs
from tests.service import stand_in_gpu
from tests.service.forms import make_flow, make_image, post, post_as_one_batch, result_of
from tests.service.process import Server

pytestmark = pytest.mark.lengthy

SIZE = 40, 56
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PHOTO = Image.fromarray(make_image(5, 7)).resize(SIZE[::-1], Image.Resampling.BICUBIC)
EDGES = Image.fromarray(make_image(13, 19) // 128 * 255).resize(
    SIZE[::-1], Image.Resampling.NEAREST
)


def file(picture=PHOTO, orientation=None, subsampling="4:4:4", **settings):
    exif = Image.Exif()
    exif.update({0x0112: orientation} if orientation else {})
    picture.save(written := io.BytesIO(), "JPEG", exif=exif, subsampling=subsampling, **settings)
    return written.getvalue()


def pixels(reply):
    return np.asarray(Image.open(io.BytesIO(reply.raise_for_status().content)), np.float32)


PLAIN = file(quality=95)
TAKEN = {
    "plain": PLAIN,
    "progressive": file(progressive=True),
    "4:4:4": file(EDGES),
    "with a profile": file(icc_profile=PROFILE),
    **{f"orientation {number}": file(orientation=number) for number in range(2, 9)},
}
LEFT = {
    "4:2:0": file(EDGES, subsampling="4:2:0"),
    "4:2:2": file(EDGES, subsampling="4:2:2"),
    "grey": file(PHOTO.convert("L")),
    "CMYK": file(PHOTO.convert("CMYK")),
    "RGB": file(keep_rgb=True),
    "no end": PLAIN[:-2],
    "larger than its pixels": file(PHOTO.resize((4, 4))),
    "cut short": PLAIN[:-200],
    "cut short, with an end": PLAIN[:-200] + PLAIN[-2:],
}


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("codecs"), codecs="device") as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    env = {} if torch.cuda.is_available() else stand_in_gpu.environment("good")
    settings = {"device": "cuda:0", "backend": "triton", "codecs": "device"}
    with Server(tmp_path_factory.mktemp("codecs"), env, **settings) as server:
        server.wait_until_ready()
        yield server


@pytest.mark.parametrize("name", TAKEN | LEFT)
def test_only_files_that_every_decoder_reads_alike_go_to_the_device(name):
    data = memoryview((TAKEN | LEFT)[name])
    buffer = bytearray(jpeg.probe(data, "image").nbytes)
    assert jpeg.copy_if_plain(data, memoryview(buffer)) == (name in TAKEN)


@pytest.mark.parametrize("name", TAKEN | LEFT)
@pytest.mark.parametrize(
    "options",
    [
        {"width": 61},
        {"width": 61, "exif_orientation": False, "quality": 40},
        {"width": 61, "format": "npy", "precision": "fp32"},
        {"width": 61, "format": "jpeg", "range": "0,99"},
        {"width": 7, "shrink_on_load": True},
        {"width": 10**6},
    ],
    ids=str,
)
def test_the_cpu_gives_the_same_bytes_and_errors(on_cpu, server, name, options):
    ours, usual = (
        post(s, "resize", image=(TAKEN | LEFT)[name], **options) for s in (on_cpu, server)
    )
    assert (ours.status_code, ours.content) == (usual.status_code, usual.content)
    assert ours.headers.get("x-exif-orientation") == usual.headers.get("x-exif-orientation")


def test_the_worker_does_the_coding_for_a_whole_batch(on_cpu, server):
    requests = [("warp", {"image": each, "flow": make_flow(*SIZE)}) for each in (PLAIN, file())]
    requests.append(("resize", {"image": make_image(*SIZE), "width": 99, "format": "jpeg"}))
    for route, form in requests:  # Nothing in the batch is left to compile.
        post(on_cpu, route, **form)
    replies = post_as_one_batch(on_cpu, requests)
    assert [each.content for each in replies] == [post(server, r, **f).content for r, f in requests]
    assert {each.headers["x-batch-size"] for each in replies} == {"3"}
    assert "codec failed" not in on_cpu.log


def test_a_file_that_outgrows_its_pixels_is_left_to_the_host(on_cpu, server):
    form = {"image": make_image(1, 2000), "layout": "HWC", "format": "jpeg", "quality": 100}
    form["scale"] = 1
    assert post(on_cpu, "resize", **form).content == post(server, "resize", **form).content
    assert "The device's codec failed, so the host's is used: The file is larger" in on_cpu.log


def test_a_server_without_the_library_says_so_and_does_not_start(tmp_path):
    (tmp_path / "torchcodec.py").write_text("raise ImportError('no nvJPEG')")
    with Server(tmp_path, {"PYTHONPATH": str(tmp_path)}, codecs="device") as server:
        assert server.wait_for_exit() == 1
        assert "`codecs=device` does not work on cpu" in server.log.splitlines()[-1]


def test_a_decoder_that_smears_colour_edges_fails_the_start_up_check(monkeypatch):
    def smearing(files, device):
        return [
            image[..., ::2].repeat_interleave(2, -1)[..., :-1] for image in decode(files, device)
        ]

    decode = jpegs.decode
    monkeypatch.setattr(jpegs, "decode", smearing)
    with pytest.raises(ArithmeticError, match="from libjpeg's"):
        jpegs.check(torch.device("cpu"))


@pytest.mark.parametrize("name", ["4:2:0", "4:2:2", "4:4:4"])
def test_on_a_gpu_colour_edges_are_read_as_on_the_host(on_gpu, server, name):
    form = {"image": (TAKEN | LEFT)[name], "scale": 1, "mode": "nearest", "format": "npy"}
    ours, usual = (result_of(post(s, "resize", **form)).astype(int) for s in (on_gpu, server))
    is_nvjpegs = torch.cuda.is_available() and name in TAKEN
    assert np.abs(ours - usual).max() <= (8 if is_nvjpegs else 0)


@pytest.mark.parametrize("name", ["plain", "progressive", "with a profile", "orientation 7"])
def test_on_a_gpu_pixels_differ_as_two_codecs_do(on_gpu, server, name):
    ours, usual = (post(s, "resize", image=TAKEN[name], width=48) for s in (on_gpu, server))
    # nvJPEG writes colours at full size, and libjpeg at half.
    assert np.abs(pixels(ours) - pixels(usual)).mean() <= (8 if torch.cuda.is_available() else 0.5)
    assert (PROFILE in ours.content) == ("profile" in name)
    assert "codec failed" not in on_gpu.log


@pytest.mark.parametrize("name", ["cut short", "cut short, with an end"])
def test_on_a_gpu_damage_is_refused(on_gpu, name):
    assert post(on_gpu, "resize", image=LEFT[name], width=48).json()["code"] == "damaged_file"
