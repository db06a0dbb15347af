"""`gridwarp run --ray` on two nodes, with an S3 server on loopback. test_ray.py isolates these."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest
from PIL import Image

from tests.deploy.ray_cluster import two_nodes
from tests.service.process import wait_for

FILES = int(os.environ.get("TEST_FILES", 10_000))
PORT = 9000  # The namespace is ours alone.
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
CALLS = [
    {"op": "resize", "width": 11},
    {"op": "warp", "flow": "flow.npy"},
    {"op": "chain", "steps": [{"op": "transform", "rotate": 9}, {"op": "resize", "scale": 2}]},
]


@pytest.fixture(scope="module")
def s3():
    os.environ.update(ENVIRONMENT)  # The nodes inherit it.
    command = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", str(PORT)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(server.net_connections)
            store = fsspec.filesystem("s3", use_listings_cache=False)
            store.mkdir("data")
            yield store
        finally:
            server.kill()


def dataset(count):
    """The files by name, each image with pixels of its own, and a last line that is bad."""
    rng, files, lines = np.random.default_rng(0), {}, []
    np.save(flow := io.BytesIO(), rng.normal(size=(16, 20, 2)).astype(np.float32))
    for number in range(count):
        Image.fromarray(rng.integers(256, size=(16, 20, 3), dtype="u1")).save(
            png := io.BytesIO(), "PNG"
        )
        files[name := f"in/{number}.png"] = png.getvalue()
        lines.append(CALLS[number % len(CALLS)] | {"image": name, "output": f"out/{number}.png"})
    lines.append(CALLS[0] | {"image": "absent.png", "output": "out/absent.png"})
    jobs = "\n".join(map(json.dumps, lines)).encode()
    return files | {"flow.npy": flow.getvalue(), "jobs.jsonl": jobs}


def on_disk(folder, files):
    (folder / "in").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / "jobs.jsonl"


def start(folder, *arguments):
    command = [sys.executable, "-m", "gridwarp", "run", *arguments]
    return psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)


def told(run, count):
    print(errors := run.communicate()[1])
    assert run.returncode == 3
    lines = [each for each in errors.splitlines() if each.startswith("gridwarp")]
    assert lines[-1] == f"gridwarp: 1 of {count + 1} lines failed."
    assert any(
        f"line {count + 1}: " in each and "absent.png: No such file" in each for each in lines
    )
    return lines


def results_in(folder):
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


def workers():
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if "gridwarp_service.worker" in (each.info["cmdline"] or ())]


def test_on_a_shared_disk_with_an_actor_for_each_gpu(tmp_path):
    """The nodes only claim their GPUs, so each embedded worker finds none and takes the CPU."""
    files = dataset(300)
    told(start(tmp_path, on_disk(tmp_path / "here", files)), 300)
    with two_nodes(num_cpus=1) as cluster:
        jobs = on_disk(tmp_path / "shared", files)
        assert len(told(start(tmp_path, jobs, "--ray", cluster.address), 300)) == 2
        again = told(start(tmp_path, jobs, "--ray", cluster.address), 300)
        wait_for(lambda: not workers())
    assert again[-2] == "gridwarp: 300 of 301 lines were finished before."
    assert results_in(tmp_path / "shared") == results_in(tmp_path / "here")


def test_on_s3_with_a_node_killed_midway(s3, tmp_path):
    files = dataset(FILES)
    told(start(tmp_path, on_disk(tmp_path / "here", files), "--device", "cpu"), FILES)
    s3.pipe({f"data/{name}": content for name, content in files.items()}, batch_size=8)
    with two_nodes(num_cpus=1, num_gpus=0) as cluster:
        run = start(tmp_path, "s3://data/jobs.jsonl", "--ray", cluster.address)
        for number in range(0, FILES // 2, FILES // 20):
            wait_for(lambda: s3.exists(f"data/out/{number}.png") or run.poll())  # noqa: B023
        assert (len(workers()), run.children()) == (2, [])
        [node] = cluster.worker_nodes
        cluster.remove_node(node, allow_graceful=False)
        wait_for(lambda: len(workers()) == 1)
        assert run.poll() is None
        told(run, FILES)
    expected = results_in(tmp_path / "here")
    names = [f"data/out/{name}" for name in expected]
    assert (len(names), sorted(s3.find("data/out"))) == (FILES, sorted(names))
    assert s3.cat(names, batch_size=8) == dict(zip(names, expected.values(), strict=True))
