"""`Client("local")`. The tests that take `any_client` cover its ops."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import gridwarp
from tests.service.process import PATIENCE_SECONDS, is_running, wait_for

LENGTHY = pytest.mark.lengthy
ON_THE_CPU = os.environ | {"GRIDWARP_DEVICE": "cpu"}
START = """
import gridwarp, numpy, psutil, sys
client = gridwarp.Client("local")
result = client.resize(numpy.ones((300, 300)), scale=2)
[worker] = psutil.Process().children()
"""


def python(program, **settings):
    command = [sys.executable, "-X", "dev", "-c", program]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, **{"env": ON_THE_CPU, **pipes, **settings})


def workers():
    children = psutil.Process().children()
    return {each.pid for each in children if "gridwarp_service.worker" in each.cmdline()}


def test_clients_share_one_worker_and_open_no_port(local, pixels):
    before, ports = workers(), psutil.Process().net_connections()
    with gridwarp.Client("local") as other:
        assert_array_equal(other.transform(pixels, flip="x").numpy(), pixels[:, ::-1])
        assert (workers(), len(psutil.Process().net_connections()) <= len(ports)) == (before, True)
    assert_array_equal(local.resize(pixels, scale=1).numpy(), pixels)
    assert workers() == before
    with pytest.raises(gridwarp.GridwarpError, match="has been closed"):
        other.resize(pixels, scale=1)


def test_an_error_is_the_servers_and_is_not_logged(local, pixels, flow, caplog):
    caplog.set_level("INFO")
    with pytest.raises(gridwarp.InvalidInputError, match="`flow`") as caught:
        local.warp(pixels, flow[1:])
    assert (caught.value.code, len(caught.value.request_id)) == ("size_mismatch", 32)
    assert caplog.records == []


def test_a_timeout_withdraws_the_job(local, pixels):
    with gridwarp.Client("local", timeout=0.2) as hasty:
        [worker] = map(psutil.Process, workers())
        worker.suspend()
        try:
            with pytest.raises(gridwarp.UnavailableError, match="local worker did not answer"):
                hasty.resize(pixels, scale=1)
        finally:
            worker.resume()
    assert_array_equal(local.resize(pixels, scale=1).numpy(), pixels)


def test_without_the_server_extra_it_is_named():
    program = "import sys; sys.modules['numba'] = None\n" + START
    assert "pip install 'gridwarp[server]'" in python(program).communicate()[1].splitlines()[-1]


@LENGTHY
@pytest.mark.parametrize("ending", ["pass", "client.close()", "psutil.Process().kill()"])
def test_the_worker_ends_with_its_process_which_never_loads_torch(ending):
    program = f"{START}\nprint(worker.pid, 'torch' in sys.modules, flush=True)\n{ending}\n"
    program += "assert result.numpy().sum() == 360_000"
    with python(program) as process:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    pid, has_torch = output.split()
    assert (has_torch, errors) == ("False", "")
    assert process.returncode == (-signal.SIGKILL if "kill" in ending else 0)
    wait_for(lambda: not is_running(int(pid)))


@LENGTHY
def test_kept_results_and_errors_do_not_use_up_the_memory():
    program = f"""{START}
kept = []
for value in range(60):
    kept.append(client.resize(numpy.full((1000, 1000), value, "f4"), scale=1))
    try:
        client.warp(numpy.ones((1000, 1000), "f4"), numpy.ones((9, 9, 2)))
    except gridwarp.InvalidInputError as error:
        kept.append(error)
assert [each.numpy()[0, 0] for each in kept[::2]] == list(range(60))
client.close()
assert not worker.is_running()
"""
    with python(program, env=ON_THE_CPU | {"GRIDWARP_MEMORY_BYTES": "128MiB"}) as process:
        assert (process.communicate(timeout=PATIENCE_SECONDS)[1], process.returncode) == ("", 0)


@LENGTHY
def test_the_readmes_warp(tmp_path, pixels, flow):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert 'Client("local")' in example
    Image.fromarray(pixels).save(tmp_path / "frame2.png")
    cv2.writeOpticalFlow(str(tmp_path / "flow.flo"), flow.copy())
    with python(example, cwd=tmp_path, env=os.environ) as process:
        assert process.communicate(timeout=PATIENCE_SECONDS) == ("", "")
    assert_array_equal(np.asarray(Image.open(tmp_path / "out.png"))[:, :-1], pixels[:, 1:])


@LENGTHY
def test_in_a_notebook(tmp_path):
    """A real kernel, whose cells run on an event loop, and which is interrupted by a signal."""
    from jupyter_client.manager import start_new_kernel

    def run(cell):
        shown = []
        reply = kernel.execute_interactive(cell, timeout=PATIENCE_SECONDS, output_hook=shown.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        return next((each["content"]["data"] for each in shown if "data" in each["content"]), None)

    manager, kernel = start_new_kernel(env=ON_THE_CPU | {"IPYTHONDIR": str(tmp_path)})
    try:
        run(START)
        run(START)
        pid = int(run("worker.pid")["text/plain"])
        assert "image/png" in run("await gridwarp.AsyncClient('local').resize(result, width=9)")
        os.kill(pid, signal.SIGSTOP)
        kernel.execute("print(flush=True); client.resize(result, width=9)", stop_on_error=False)
        while kernel.get_iopub_msg(timeout=PATIENCE_SECONDS)["msg_type"] != "stream":
            pass
        manager.interrupt_kernel()
        assert kernel.get_shell_msg(timeout=PATIENCE_SECONDS)["content"]["status"] == "error"
        os.kill(pid, signal.SIGCONT)
        assert run("client.resize(result, width=9).numpy().shape")["text/plain"] == "(9, 9)"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
    wait_for(lambda: not is_running(pid))
