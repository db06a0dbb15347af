"""Through a server, a reply holds nothing of the requests before it."""

import json
import mmap

import numpy as np
import pytest
import torch

import gridwarp
from gridwarp_service.protocol import ArrayRef, Task
from gridwarp_service.worker import cpu
from tests.calibrations import OWN
from tests.fuzz.mutations import retagged
from tests.fuzz.replies import PATTERNS
from tests.service.formats.files import tiff_file
from tests.service.formats.test_stale_memory import PLANES
from tests.service.forms import make_flow, make_image, post
from tests.service.process import Server

IMAGE, FLOW = make_image(33, 41), make_flow(33, 41) * 5
FLOW[::4, ::3] = np.nan
CAMERA = OWN | {"width": 41, "height": 33}
SAMPLED = {"image": IMAGE, "flow": FLOW}
# Each leaves some pixels with nothing to show.
CALLS = [
    *(("warp", SAMPLED | {"format": each}) for each in ("png", "jpeg", "webp", "tiff", "nifti")),
    *(("warp", SAMPLED | {"format": each, "mask": True}) for each in ("png", "npz", "safetensors")),
    ("warp", SAMPLED | {"backward_flow": -FLOW, "nodata": 0, "antialias": True}),
    ("remap", {"image": IMAGE, "map": FLOW}),
    ("grid-sample", {"image": IMAGE, "grid": FLOW / 9}),
    ("transform", {"image": IMAGE, "matrix": "1,0,9,0,1,0,0.05,0,-1"}),
    ("reproject", {"image": IMAGE, "camera": json.dumps(CAMERA), "yaw": 70}),
    ("resize", {"image": IMAGE, "width": 50, "height": 9, "fit": "pad"}),
    ("splat", SAMPLED),
    ("splat", SAMPLED | {"weight": FLOW[..., 0], "reduce": "max"}),
    ("warp/backward", SAMPLED | {"grad": np.float32(IMAGE), "deterministic": True}),
    ("flow-compose", {"flow": FLOW, "then": FLOW}),
    ("flow-invert", {"flow": FLOW, "format": "kitti"}),
    ("flow-resize", {"flow": FLOW, "scale": 2, "format": "pfm"}),
    ("flow-resize", {"flow": FLOW, "scale": 2, "format": "flo"}),
    ("flow-view", {"flow": FLOW}),
]


@pytest.mark.parametrize("url", ["url", "grpc_url"])
def test_a_tiff_of_doubtful_planes_gets_none_of_the_last_callers_pixels(server, url):
    black = tiff_file(np.zeros((3, 33, 41), np.uint8), **PLANES)
    with gridwarp.Client(getattr(server, url)) as client:
        client.resize(tiff_file(IMAGE, compression="zlib"), scale=1)
        with pytest.raises(gridwarp.InvalidInputError, match="PlanarConfiguration"):
            client.resize(retagged(black, (284, [3], False)), scale=1)


def test_what_a_kernel_leaves_unwritten_is_zero(monkeypatch):
    monkeypatch.setattr(cpu, "run_batch", lambda calls, backend: None)
    memory = mmap.mmap(-1, 24)
    memory[:] = b"\xaa" * 24
    image, out = (ArrayRef(at, (1, 1, 2, 2), (4, 4, 2, 1), "int16") for at in (0, 8))
    task = Task("resize", (image,), {}, {"out": out}, None)
    cpu.Executor(memory, torch.device("cpu"), "cpu", resident_bytes=24).run([task])
    assert memory[:] == b"\xaa" * 8 + bytes(8) + b"\xaa" * 8


@pytest.mark.lengthy
def test_every_op_and_encoder_replies_the_same_on_a_poisoned_heap_and_arena(tmp_path):
    replies = {pattern: [] for pattern in PATTERNS}
    for pattern in PATTERNS:
        env = {"GLIBC_TUNABLES": f"glibc.malloc.perturb={pattern}:glibc.malloc.tcache_count=0"}
        with Server(tmp_path, env, threads=1) as server:
            server.wait_until_ready()
            for route, form in CALLS:
                post(server, "resize", image=np.full((999, 999), pattern, np.uint8), scale=1)
                replies[pattern].append(post(server, route, **form).raise_for_status().content)
    pairs = zip(CALLS, *replies.values(), strict=True)
    assert [route for (route, _), one, other in pairs if one != other] == []
