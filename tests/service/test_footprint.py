"""The estimates of a request's memory are upper bounds on what real processes take."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import grpc
import numpy as np
import pytest
from PIL import Image

import gridwarp
from gridwarp.contract import statuses
from gridwarp.v1 import gridwarp_pb2 as pb
from tests.service.formats import files, pictures
from tests.service.formats.awkward import nifti_file
from tests.service.forms import post
from tests.service.grpc_api.messages import channel_to, tensor
from tests.service.process import Server, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# What a request takes whatever its size: socket buffers, codecs' tables, threads' stacks.
OVERHEAD = 6 * 2**20
STREAM = "/gridwarp.v1.Gridwarp/Stream"
TURN, WARP, HALVE = {"op": "transform", "rotate": 9}, {"op": "warp"}, {"op": "resize", "scale": 0.5}
VIEW = {"op": "reproject", "camera": "equirect", "pitch": 80}


def noise(n, channels=3, dtype=np.uint8):
    return files.noise((n, n, channels), dtype)


def flow(n):
    return files.noise((n, n, 2), np.float32)


def scan_field(n):
    return nifti_file(flow(n)[:, :, None, None] / 4, intent_code=1007)


def exr(n):
    return pictures.exr_file({"RGB": noise(n, dtype=np.float32)})


def animation(n, format, **options):
    return pictures.animation([np.roll(noise(n), k, 0) for k in range(3)], format, **options)


def warp(n, **form):
    return "warp", {"image": noise(n), "flow": flow(n)} | form


def chain(n, *steps, **form):
    return "chain", {"image": noise(n), "steps": json.dumps(steps), "format": "npz"} | form


def read(image):
    return "transform", {"image": image, "matrix": "1,0,0,0,1,0", "width": 4, "height": 4}


def write(n, format, channels=3, **form):
    return "resize", {"image": noise(n // 2, channels), "scale": 2, "format": format} | form


CODECS = {
    "read png": lambda n: read(files.png_file(noise(n))),
    "read rgba": lambda n: read(files.png_file(noise(n, 4))),
    "read jpeg": lambda n: read(
        files.pil_file(noise(n), "JPEG", progressive=True, subsampling=0, exif=files.exif_block(6))
    ),
    "read webp": lambda n: read(files.pil_file(noise(n), "WEBP", method=0)),
    "read avif": lambda n: read(files.pil_file(noise(n), "AVIF", speed=10)),
    "read gif": lambda n: read(files.pil_file(Image.fromarray(noise(n)).convert("P"), "GIF")),
    "read heic": lambda n: read(pictures.heic_file(noise(n))),
    "read exr": lambda n: read(exr(n)),
    "read animated gif": lambda n: read(animation(n, "GIF")),
    "read animated png": lambda n: read(animation(n, "PNG")),
    "read animated webp": lambda n: read(animation(n, "WEBP", method=0)),
    "read bmp": lambda n: read(files.pil_file(noise(n), "BMP")),
    "read tiff": lambda n: read(files.tiff_file(noise(n), compression="zlib", rowsperstrip=n)),
    "read npz": lambda n: read(files.npz_file(image=noise(n))),
    "write png": lambda n: write(n, "png", mask=True),
    "write rgba": lambda n: (
        "resize",
        {"image": files.png_file(noise(n // 2, 4)), "scale": 2},
    ),
    "write jpeg": lambda n: write(n, "jpeg", range="0,200"),
    "write webp": lambda n: write(n, "webp"),
    "write avif": lambda n: write(n, "avif"),
    "write deep avif": lambda n: write(n, "avif", image=noise(n // 2, dtype=np.uint16)),
    "write exr": lambda n: write(n, "exr"),
    "write gif": lambda n: write(n, "gif"),
    "write animated gif": lambda n: write(n, "gif", image=animation(n // 2, "GIF")),
    "write animated webp": lambda n: write(n, "webp", image=animation(n // 2, "WEBP", method=0)),
    "write tiff": lambda n: write(n, "tiff", precision="bf16"),
    "write npz": lambda n: write(n, "npz", precision="bf16"),
    "write zip": lambda n: write(n, "npy", image=[noise(n // 2)] * 3),
}
KERNELS = {
    "warp": warp,
    "lanczos": lambda n: warp(n, mode="lanczos", precision="fp32"),
    "antialias": lambda n: warp(n, antialias=True),
    "wide footprints": lambda n: warp(n, antialias=True, flow=flow(n) * [400, 0], padding="wrap"),
    "narrow shrink": lambda n: ("transform", {"image": noise(n), "matrix": ".5,0,0,0,.5,0"}),
    "wide shrink": lambda n: ("transform", {"image": noise(n), "matrix": ".05,0,0,0,1,0"}),
    "long line": lambda n: (
        "transform",
        {
            "image": noise(n)[: n // 4].reshape(1, -1, 3),
            "matrix": ".001,0,0,0,1,0",
            "layout": "HWC",
        },
    ),
    "horizon": lambda n: ("transform", {"image": noise(n), "matrix": f"1,0,0,0,1,0,0,{9 / n},1"}),
    "pole": lambda n: ("reproject", {"image": noise(n), "camera": "equirect", "pitch": 80}),
    "shrunk volume": lambda n: (
        "transform",
        {"image": noise(n).reshape(8, n // 8, n, 3), "layout": "DHWC"}
        | {"matrix": ".5,0,0,0,0,.5,0,0,0,0,.5,0", "mask": True, "format": "npz"},
    ),
    "coarse flow": lambda n: warp(n, flow=flow(n // 8), flow_resize="scale"),
    "warp gradient": lambda n: ("warp/backward", warp(n, grad=noise(n), mode="bicubic")[1]),
    "splat": lambda n: ("splat", warp(n)[1]),
    "exact splat": lambda n: ("splat", warp(n, deterministic=True)[1]),
    "splat gradient": lambda n: ("splat/backward", warp(n, grad=noise(n))[1]),
    "linear light": lambda n: warp(n, linear_light=True),
    "deep linear light": lambda n: warp(n, image=noise(n, dtype=np.uint16), linear_light=True),
    "holes": lambda n: warp(n, nodata=0),
    "normalised": lambda n: warp(n, std=2, channels="2,1,0", precision="fp16"),
    "occlusion": lambda n: warp(n, backward_flow=flow(n)),
    "reversed": lambda n: warp(n, vector_order="yx", field_nodata=0),
    "max": lambda n: ("splat", warp(n, reduce="max", weight=flow(n)[..., 0])[1]),
    "softmax": lambda n: ("splat", warp(n, reduce="softmax", weight=flow(n)[..., 0] * 1e4)[1]),
    "crops": lambda n: (
        "resize",
        {"image": noise(n), "boxes": np.array([[0, 0, n, n / 2]] * 9), "fit": "pad", "std": 2}
        | {"width": n // 3, "height": n // 3},
    ),
    "panorama": lambda n: ("reproject", {"image": noise(n), "camera": "equirect", "yaw": 9}),
    "compose": lambda n: ("flow-compose", {"flow": flow(n), "then": flow(n), "format": "kitti"}),
    "invert": lambda n: ("flow-invert", {"flow": flow(n), "format": "flo"}),
    "compose scans": lambda n: ("flow-compose", {"flow": scan_field(n), "then": scan_field(n)}),
    "invert a scan": lambda n: ("flow-invert", {"flow": scan_field(n)}),
    "flow resize": lambda n: ("flow-resize", {"flow": flow(n // 2), "scale": 2, "format": "pfm"}),
    "shrink": lambda n: ("resize", {"image": noise(n), "scale": 0.3, "precision": "fp32"}),
    "straight chain": lambda n: chain(n, TURN, TURN, HALVE, labels=noise(n, 1), mask=True),
    "long chain": lambda n: chain(n, *[TURN, WARP] * 4, flow=[flow(n)] * 4, labels=noise(n, 1)),
    "many labels": lambda n: chain(
        n, TURN, WARP, flow=flow(n), labels=[noise(n, 1), noise(n, 1) / 2] * 3
    ),
    "padded chain": lambda n: chain(n, TURN, WARP, TURN, flow=flow(n), padding="border", mask=True),
    "occluding chain": lambda n: chain(
        n,
        WARP | {"flow_resize": "scale"},
        HALVE | {"scale": 0.1},
        flow=flow(8),
        backward_flow=flow(8),
    ),
    "many onto": lambda n: (
        "transform",
        {"image": noise(n // 4), "rotate": json.dumps([*range(40)]), "onto": noise(n)},
    ),
    "lens chain": lambda n: chain(n, TURN, VIEW, TURN),
    "reversed chain": lambda n: chain(
        n, TURN, WARP, flow=flow(n) * 3, reverse=True, source_size=f"{n},{n}"
    ),
    "chained volume": lambda n: chain(
        n, TURN, HALVE, TURN, image=noise(n).reshape(8, n // 8, n, 3), layout="DHWC"
    ),
    "boxes": lambda n: chain(
        n,
        WARP,
        TURN,
        flow=flow(n) * 3,
        boxes=np.array([[0.0, 0, n, n]] * n),
        image=[],
        source_size=f"{n},{n}",
    ),
    "onto": lambda n: ("transform", {"image": noise(n, 4), "rotate": 9, "onto": noise(n)}),
    "feathered view": lambda n: chain(n, TURN, VIEW, onto=noise(n), feather=30, mask=True),
    "tall to wide": lambda n: ("resize", {"image": noise(n)[:, :5], "width": n, "height": 5}),
    "wide to tall": lambda n: ("resize", {"image": noise(n)[:5], "width": 5, "height": n}),
    "volume": lambda n: (
        "transform",
        {
            "image": noise(n).reshape(8, n // 8, n, 3),
            "layout": "DHWC",
            "matrix": "1,0,0,.5,0,1,0,.5,0,0,1,.5",
        },
    ),
}


@pytest.fixture(scope="module")
def server_with(tmp_path_factory):
    # Whatever is freed goes back to the system at once, so each request's peak is its own.
    env = {"MALLOC_MMAP_THRESHOLD_": "131072", "MALLOC_TRIM_THRESHOLD_": "131072"}

    @cache
    def start(backend, only_for):
        server = Server(tmp_path_factory.mktemp(backend), env, backend=backend, resident_bytes=0)
        stack.enter_context(server).wait_until_ready()
        return server

    with ExitStack() as stack:
        yield start


def status_bytes(pid, name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize(
    ("backend", "case", "side"),
    [("cpu", case, 1600) for case in CODECS | KERNELS]
    + [("reference", case, 640) for case in KERNELS],
)
def test_a_request_takes_no_more_than_it_claims(server_with, backend, case, side):
    # These codecs keep freed blocks in the heap, which would hide the peaks of later cases.
    only_for = case if re.search("animated|write (gif|avif|deep avif|exr)|heic", case) else None
    server, make = server_with(backend, only_for), (CODECS | KERNELS)[case]
    route, form = make(64)
    post(server, route, **form).raise_for_status()  # Compiles its kernel, and loads its codec.
    route, form = make(side)
    server.wait_until_idle()
    before = {}
    for pid in (server.process.pid, server.worker()["pid"]):
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak so far.
        before[pid] = status_bytes(pid, "VmRSS")
    with ThreadPoolExecutor() as pool, server.worker_paused():
        reply = pool.submit(post, server, route, **form)
        wait_for(lambda: server.worker()["running_jobs"] or reply.done())
        claimed = server.info()["bytes_in_flight"]
    reply.result().raise_for_status()
    taken = [status_bytes(pid, "VmHWM") - rss for pid, rss in before.items()]
    assert max(taken) <= claimed + OVERHEAD


@pytest.mark.parametrize("transport", ["rest", "grpc", "stream"])
def test_a_burst_of_many_times_the_budget_gets_429_and_stays_near_it(tmp_path, transport):
    budget, image = 256 * 2**20, noise(2500)
    frame = pb.Frame(resize=pb.ResizeRequest(image=[tensor(image)], width=8)).SerializeToString()

    def stream(_):
        with channel_to(server) as channel:
            try:
                replies = list(
                    channel.stream_stream(STREAM, None, pb.FrameReply.FromString)(iter([frame] * 2))
                )
            except grpc.RpcError as error:
                return statuses.from_trailers(error.trailing_metadata()).status
        return min(replies, key=lambda each: each.error.http_status).error.http_status or (8, 8, 3)

    def send(client):
        try:
            return client.resize(image, width=8).numpy().shape
        except gridwarp.OverloadedError as error:
            return error.status

    with (
        Server(tmp_path, memory_bytes=budget, max_body_bytes="20MiB") as server,
        ExitStack() as stack,
    ):
        server.wait_until_ready()
        url = server.url if transport == "rest" else server.grpc_url
        clients = [stack.enter_context(gridwarp.Client(url, retries=0)) for _ in range(80)]
        before = status_bytes(server.process.pid, "VmRSS")
        with ThreadPoolExecutor(len(clients)) as pool:
            assert set(pool.map(stream if transport == "stream" else send, clients)) == {
                (8, 8, 3),
                429,
            }
        peak = status_bytes(server.process.pid, "VmHWM") - before
        print(f"By {transport}, the front grew by {peak >> 20} MiB")
        assert peak < 2 * budget  # By default the budget is half of the spare memory.
