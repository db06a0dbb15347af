"""The Dockerfile's targets, built and put to the main job."""

import contextlib
import json
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import gridwarp
from tests.deploy import images
from tests.deploy.programs import output_of
from tests.service.forms import make_image, rubberwhale_error
from tests.service.process import Server

pytestmark = pytest.mark.image


class Container(NamedTuple):
    target: str
    config: dict
    prefix: list

    def output_of(self, *command):
        return output_of(*self.prefix, *command)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    yield images.choose(directory)
    shutil.rmtree(directory)  # pytest would keep these gigabytes for three runs.


@pytest.fixture(scope="module", params=["gpu", "cpu"])
def container(request, engine):
    engine.build(target := request.param)
    with engine.container(target) as prefix:
        yield Container(target, engine.config(target), prefix)


@pytest.fixture(scope="module")
def served(container, tmp_path_factory):
    with serving(container, tmp_path_factory.mktemp("served")) as server:
        yield server


@contextlib.contextmanager
def serving(container, directory, *variables):
    """Run the image's own command, on free loopback ports."""
    own = ["env", *variables, *container.config["Entrypoint"], *container.config["Cmd"]]
    flags = ["--host=127.0.0.1", "--port=0", "--grpc-port=0", "--fronts=1", "--log-format=text"]
    with Server(directory, command=container.prefix + own + flags) as server:
        try:
            server.wait_until_ready()
            yield server
        finally:
            # Neither `docker exec` nor `buildah run` is the server, so killing them would leave it.
            stop(container, server)


def stop(container, server):
    container.output_of("sh", "-c", f"kill {server.info()['fronts'][0]['pid']}")
    server.wait_for_exit()


def test_it_runs_as_user_10001(container, served):
    status = container.output_of("cat", f"/proc/{served.worker()['pid']}/status")
    assert "Uid:\t10001\t10001" in status


def test_it_warps_over_both_transports(served):
    image, flow = make_image(), np.full((12, 17, 2), (2, 0), np.float32)
    for url in (served.url, served.grpc_url):
        with gridwarp.Client(url) as client:
            result = client.warp(image, flow, padding="wrap")
        np.testing.assert_array_equal(result.numpy(), np.roll(image, -2, axis=1))
        assert result.backend == "cpu"


def test_rubberwhale_gives_the_known_error(served):
    assert round(rubberwhale_error(served)[0], 3) == 1.402


def test_rubberwhale_gives_the_known_error_on_interpreted_triton(container, tmp_path):
    with serving(container, tmp_path, "TRITON_INTERPRET=1", "GRIDWARP_BACKEND=triton") as server:
        error, backend = rubberwhale_error(server)
    assert (round(error, 3), backend) == (1.402, "triton")


def test_its_torchcodec_suits_its_torch(container, tmp_path):
    with serving(container, tmp_path, "GRIDWARP_CODECS=device") as server:
        assert server.info()["codecs"] == "device"


def test_its_health_check_passes(container, served):
    _, *check = container.config["Healthcheck"]["Test"]
    assert container.output_of("env", f"GRIDWARP_PORT={served.http.base_url.port}", *check) == ""


def test_the_doctor_finds_nothing_amiss(container):
    report = json.loads(container.output_of("gridwarp", "doctor", "--json"))
    assert all(cache["is_writable"] for cache in report["caches"].values())
    assert report["compiler"]["python_headers"]
    assert bool(report["compiler"]["program"]) == (container.target == "gpu")


def test_a_gpu_image_finds_gkes_driver_and_triton_can_build_against_it(container):
    if container.target != "gpu":
        pytest.skip("only the gpu target looks for a driver")
    paths = container.output_of("printenv", "LD_LIBRARY_PATH").strip().split(":")
    assert "/usr/local/nvidia/lib64" in paths
    # The same variable, and a driver with no functions, since the user cannot write there.
    script = (
        "mkdir driver && gcc -shared -x c /dev/null -o driver/libcuda.so.1 && "
        'LD_LIBRARY_PATH="$PWD/driver" python -c "$0"'
    )
    build = (
        "from triton.backends.nvidia import driver\n"
        "try: driver.CudaUtils()\n"
        "except ImportError as error: print(error)"
    )
    assert "undefined symbol: cu" in container.output_of("sh", "-c", script, build)
