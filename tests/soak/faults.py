"""What goes wrong beside the soak's traffic. Each runs on a thread, and returns once it is over."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
from numpy.testing import assert_array_equal

import gridwarp
from tests.service.forms import make_flow, make_image, npy
from tests.service.grpc_api.wire import Wire
from tests.service.process import is_running, wait_for

MIB = 2**20
LINGER_SECONDS = 3
# The users keep the queue full, so 429 is common.
RETRIES = 100


def costly_jobs(server):
    """Their callers give up long before they could end."""
    image, flow = npy(make_image(500, 500, 1).astype(np.float32)), npy(12 * make_flow(500, 500))
    options = {"mode": "lanczos", "antialias": "true", "layout": "HWC"}

    def is_abandoned(route, **files):
        try:
            reply = httpx.post(
                f"{server.url}/v1/{route}",
                files={"image": image, "flow": flow, **files},
                data=options,
                timeout=LINGER_SECONDS,
                trust_env=False,
            )
        except httpx.ReadTimeout:
            return True
        assert reply.status_code in (200, 429), reply.text
        return reply.is_success

    wait_for(lambda: is_abandoned("warp"))
    wait_for(lambda: is_abandoned("warp/backward", grad=image))


def stalled_uploads(server):
    """Together they declare all of the server's memory."""
    part = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n'
    with contextlib.ExitStack() as stack:
        for sent in (0, MIB, 8 * MIB, 30 * MIB):
            connection = stack.enter_context(server.begin_upload(32 * MIB))
            with contextlib.suppress(ConnectionError):
                connection.sendall(part + bytes(sent))
        time.sleep(LINGER_SECONDS)


def idle_streams(server):
    with Wire(server) as wire:
        for _ in range(500):
            wire.open("Stream")
            wire.half_send("Stream", 1000)
        time.sleep(LINGER_SECONDS)


def killed_socket_clients(server):
    """Each dies at some point of a call whose pixels the worker reads and writes in its memory."""
    program = (
        "import sys, numpy, gridwarp\n"
        f"client = gridwarp.Client(sys.argv[1], retries={RETRIES})\n"
        "while client.resize(numpy.ones((400, 400, 3), 'u1'), scale=2): print(flush=True)"
    )
    for _ in range(2):
        command = sys.executable, "-c", program, server.socket_url
        with subprocess.Popen(command, stdout=subprocess.PIPE) as caller:
            assert caller.stdout.read(3) == b"\n" * 3
            caller.kill()


def forked_clients(server):
    for url in (server.url, server.grpc_url, server.socket_url):
        settings = json.dumps({"url": url, "retries": RETRIES})
        command = sys.executable, "-m", "tests.api.forking", "used_client", settings
        subprocess.run(command, check=True)


def long_list(server):
    images = [np.full((4, 4), value, np.int32) for value in range(300)]
    with gridwarp.Client(server.url, retries=RETRIES) as client:
        assert_array_equal([each.numpy() for each in client.resize(images, scale=1)], images)


def killed_worker(server):
    _replace(server, server.worker()["pid"], signal.SIGKILL)


def hung_worker(server):
    """A hang shows only in a worker that has work, and the users may have finished."""
    os.kill(pid := server.worker()["pid"], signal.SIGSTOP)
    with gridwarp.Client(server.url) as client, ThreadPoolExecutor() as pool:
        work = pool.submit(_once_admitted, client, make_image())
        _replace(server, pid, signal.SIGSTOP)
        work.result()


def killed_front(server):
    with server.outage():
        _replace(server, server.front_pids()[0], signal.SIGKILL)


def hung_front(server):
    with server.outage():
        _replace(server, server.front_pids()[1], signal.SIGSTOP)


def worker_killed_in_a_crowd(server):
    """There are more idle connections than descriptors, so some users lose theirs too."""
    pids, address = [server.process.pid, *server.front_pids()], ("127.0.0.1", server.ports["port"])
    with server.outage(), contextlib.ExitStack() as stack:
        for pid in pids:
            usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (256, usual[1]))
            stack.callback(resource.prlimit, pid, resource.RLIMIT_NOFILE, usual)
        for _ in range(300 * len(pids[1:])):
            stack.enter_context(socket.create_connection(address))
        killed_worker(server)


def restart_with_a_damaged_cache(server):
    """A client with the default retries waits it out."""
    image = make_image()
    with server.outage(), gridwarp.Client(server.url) as client, ThreadPoolExecutor() as pool:
        _once_admitted(client, image)
        server.stop()
        patient = pool.submit(_once_admitted, client, image)
        for file in server.cache.rglob("*.nb?"):
            os.truncate(file, file.stat().st_size // 2)
        server.start()
        assert_array_equal(patient.result().numpy(), image)
    assert server.worker()["backend"] == "cpu"


def _once_admitted(client, image):
    def attempt():
        with contextlib.suppress(gridwarp.OverloadedError):
            return client.resize(image, scale=1)

    return wait_for(attempt)


def _replace(server, pid, number):
    server.replacements += 1
    os.kill(pid, number)
    wait_for(lambda: not is_running(pid))
    wait_for(lambda: pid not in server.front_pids() and all(server.front_pids()))
    wait_for(lambda: server.worker()["pid"] != pid and server.worker()["state"] == "ready")


NUISANCES = [
    *(costly_jobs, stalled_uploads, idle_streams),
    *(killed_socket_clients, forked_clients, long_list),
]
"""Every round has all of these."""
DEATHS = [
    restart_with_a_damaged_cache,
    *(killed_front, hung_front, worker_killed_in_a_crowd, killed_worker, hung_worker) * 2,
]
"""One for each of the first rounds. Then the processes live long enough to show a leak."""
