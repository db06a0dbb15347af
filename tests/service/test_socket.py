"""The Unix socket: its results, whose memory is whose, and clients and servers that go wrong."""

import asyncio
import contextlib
import fcntl
import json
import mmap
import os
import pickle
import signal
import socket
import stat
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp_service.protocol import StartupError
from gridwarp_service.server.listeners import unix_listener
from gridwarp_service.settings import Settings
from tests.service.forms import make_flow, make_image, picture
from tests.service.guarded import KEY
from tests.service.process import PATIENCE_SECONDS, Server, customised, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
LENGTHY = pytest.mark.lengthy

# Large enough for a worker to read and write in the client's memory.
IMAGE, FLOW = make_image(200, 240), 5 * make_flow(200, 240)
FLOW[::4, ::3] = np.nan
OTHER = ~IMAGE


class Peer:
    """A client that speaks the protocol by hand."""

    def __init__(self, server):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(server.socket_url.removeprefix("unix://"))
        _, [self.fd], _, _ = socket.recv_fds(self.socket, 100, 1)
        self.lines = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lines.close()
        self.socket.close()
        os.close(self.fd)

    def say(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.socket.sendall(line + b"\n")

    def hear(self):
        return json.loads(self.lines.readline() or "null")

    def begin_resize(self, room=2**20, shape=IMAGE.shape):
        """Ask for IMAGE as it is. The options take 128 bytes, and the pixels follow."""
        os.pwrite(self.fd, b"1".ljust(64) + b"npy".ljust(64) + IMAGE.tobytes(), 0)
        os.posix_fallocate(self.fd, 0, 128 + IMAGE.nbytes + room)
        fields = [("scale", 1, None), ("format", 3, None), ("image", IMAGE.nbytes, ("|u1", shape))]
        self.say({"op": "resize", "headers": {}, "fields": fields})


@pytest.fixture
def client(server):
    with gridwarp.Client(server.socket_url, retries=0) as client:
        yield client


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="gw") as name:  # A socket's path must be short.
        yield Path(name)


def echo(client, image=IMAGE):
    return client.resize(image, scale=1)


def clients_mapped_by(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("memfd:client")


CALLS = {
    "warp": lambda c: c.warp(IMAGE, FLOW, padding="zeros"),
    "occlusion": lambda c: c.warp(IMAGE, FLOW, -FLOW, nodata=0),
    "remap": lambda c: c.remap(IMAGE.astype(np.float32), 40 * FLOW),
    "grid_sample": lambda c: c.grid_sample(IMAGE, FLOW, precision="fp16"),
    "transform": lambda c: c.transform(IMAGE, rotate=30),
    "crops": lambda c: c.resize(IMAGE, boxes=[[-9, 0, 99, 50]] * 2, width=150, height=150, std=2),
    "padded": lambda c: c.resize(IMAGE, width=400, height=200, fit="pad"),
    "splat": lambda c: c.splat(IMAGE.astype(np.float32), 9 * FLOW, deterministic=True),
    "reproject": lambda c: c.reproject(IMAGE, "equirect", yaw=20),
    "paste": lambda c: c.transform(IMAGE[:50, :50], rotate=10, onto=OTHER, feather=2),
    "chain": lambda c: c.chain(IMAGE, gridwarp.Steps().warp(FLOW), labels=IMAGE[..., 0]).labels,
    "mask": lambda c: c.warp(IMAGE, FLOW, mask=True),
    "picture": lambda c: c.warp(picture(IMAGE), FLOW),
    "flow": lambda c: c.flow_invert(FLOW),
    "list": lambda c: c.warp([IMAGE, OTHER], FLOW)[1],
    "stored": lambda c: c.warp(IMAGE, c.store_field(FLOW)),
}
QUICK = ("warp", "padded", "picture", "list", "stored")


@pytest.mark.parametrize(
    "name", [each if each in QUICK else pytest.param(each, marks=LENGTHY) for each in CALLS]
)
def test_a_result_is_that_of_rest_whatever_the_memory_held(client, server, name):
    with gridwarp.Client(server.url) as rest:
        expected = CALLS[name](rest)
    client.resize(np.full((2, 2), 171, np.uint8), width=1500, height=1500, mode="nearest").numpy()
    assert CALLS[name](client).content == expected.content


@LENGTHY
def test_a_gpu_worker_gets_the_pixels_through_the_arena(gpu):
    image = make_image(150, 150)
    with gridwarp.Client(gpu.socket_url) as client:
        for _ in range(2):
            assert_array_equal(client.transform(image, flip="x").numpy(), image[:, ::-1])
    assert clients_mapped_by(gpu.worker()["pid"]) == 0


@pytest.mark.parametrize("where", ["socket", "local"])
def test_results_outlast_later_calls_and_their_client(server, where, request):
    if where == "local":
        request.getfixturevalue("local")
    images = [np.roll(IMAGE, step, axis=0) for step in range(20)]
    before = psutil.Process().num_fds()
    with gridwarp.Client(server.socket_url if where == "socket" else where) as client:
        results = [echo(client, image) for image in images]
        results[3].numpy()[:] = 0
        copies = pickle.loads(pickle.dumps(results[:4]))
    assert_array_equal([each.numpy() for each in results + copies], images + images[:4])
    del results
    assert psutil.Process().num_fds() <= before


def test_threads_get_their_own_results(client):
    images = [np.roll(IMAGE, step, axis=1)[: 100 + step] for step in range(60)]
    with ThreadPoolExecutor(6) as threads:
        for image, result in zip(
            images, threads.map(lambda i: echo(client, i), images), strict=True
        ):
            assert_array_equal(result.numpy(), image)


def test_a_client_sees_only_its_own_memory_and_cannot_shrink_or_freeze_it(server, client):
    echo(client, OTHER)
    with Peer(server) as peer:
        assert os.fstat(peer.fd).st_size == 0
        peer.begin_resize()
        [(_, _, lengths)] = peer.hear()["files"]
        end = 128 + IMAGE.nbytes + sum(lengths)
        assert os.pread(peer.fd, IMAGE.nbytes, end - IMAGE.nbytes) == IMAGE.tobytes()
        assert not any(os.pread(peer.fd, 2**21, end))
        with pytest.raises(PermissionError):
            os.ftruncate(peer.fd, 0)
        with pytest.raises(PermissionError):
            fcntl.fcntl(peer.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)


def test_the_server_allocates_no_page_of_a_clients_memory(server):
    with Peer(server) as peer:
        peer.begin_resize(room=0)
        needed, before = peer.hear()["needs"], os.fstat(peer.fd).st_blocks
        os.ftruncate(peer.fd, needed)  # A hole, which is not enough.
        peer.say({})
        assert (peer.hear(), os.fstat(peer.fd).st_blocks) == ({"needs": needed}, before)
    server.wait_until_idle()


def test_rewriting_a_queued_request_changes_only_its_own_pixels(server, client):
    with Peer(server) as peer, ThreadPoolExecutor() as threads:
        with server.worker_paused():
            peer.begin_resize()
            neighbour = threads.submit(echo, client, OTHER)
            wait_for(lambda: server.jobs() == 2)
            with mmap.mmap(peer.fd, 0) as memory:
                memory.madvise(mmap.MADV_REMOVE)
                memory[: 128 + IMAGE.nbytes] = b"9" * (128 + IMAGE.nbytes)
        while "needs" in (answer := peer.hear()):
            os.posix_fallocate(peer.fd, 0, answer["needs"])
            peer.say({})
        assert answer["files"] == [["npy", "", [128, IMAGE.nbytes]]]
        assert_array_equal(neighbour.result().numpy(), OTHER)


def test_a_client_that_leaves_frees_its_job_and_its_memory(server, client):
    restarts = server.worker()["restarts"]
    with server.worker_paused(), contextlib.ExitStack() as peers:
        for count in (1, 2):
            peers.enter_context(Peer(server)).begin_resize()
            wait_for(lambda: server.jobs() == count)  # noqa: B023
        peers.close()
        wait_for(lambda: server.jobs() == 1)
    server.wait_until_idle()
    assert_array_equal(echo(client).numpy(), IMAGE)
    client.close()
    pids = [each["pid"] for each in [server.worker(), *server.info()["fronts"]]]
    wait_for(lambda: not any(map(clients_mapped_by, pids)))
    assert server.worker()["restarts"] == restarts


def test_a_busy_worker_does_not_hoard_the_memory_of_closed_connections(server):
    for _ in range(20):
        with gridwarp.Client(server.socket_url) as client:
            echo(client)
    assert clients_mapped_by(server.worker()["pid"]) < 10


def line(*fields, op="resize"):
    return {"op": op, "headers": {}, "fields": fields}


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (b"GET / HTTP/1.1", "malformed_body", "not the JSON"),
        (b"x" * 2**17, "too_large", "65,536"),
        (line(op="blur"), "malformed_body", "no op 'blur'"),
        (line(("image", -1, None)), "malformed_body", "not the JSON"),
        (line(("image", 2**20, None)), "malformed_body", "longer than the memory"),
        (line(("image", 2**39, None)), "too_large", "max_body_bytes"),
        (line(("image", 8, ("|O", [1]))), "malformed_body", "no array"),
        (line(("image", 8, ("|u1", [3, 3]))), "malformed_body", "no array"),
        (line(("imag", 8, None)), "unknown_field", "Did you mean `image`"),
        (line(("scale", 2**15, None)), "too_large", "max_option_bytes"),
        (line(*[("scale", 1, None)] * 2), "invalid_option", "given twice"),
        (line(*[("image", 1, None)] * 300), "too_large", "max_parts"),
        (line(), "invalid_option", "width"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(server, message, code, words):
    with Peer(server) as peer:
        os.posix_fallocate(peer.fd, 0, 2**16)
        with contextlib.suppress(ConnectionError):
            peer.say(message)
        problem = peer.hear()["problem"]
    assert (problem["code"], words in problem["detail"]) == (code, True)


def test_a_timeout_or_a_cancellation_withdraws_the_job(server):
    async def cancel():
        async with gridwarp.AsyncClient(server.socket_url) as client:
            call = asyncio.create_task(echo(client))
            await asyncio.to_thread(wait_for, lambda: server.info()["queued_jobs"])
            call.cancel()
            await asyncio.to_thread(wait_for, lambda: not server.info()["queued_jobs"])

    with gridwarp.Client(server.socket_url, timeout=0.3) as client:
        with server.worker_paused():
            with pytest.raises(gridwarp.UnavailableError, match="did not answer in time"):
                echo(client)
            wait_for(lambda: not server.info()["requests"])
            asyncio.run(cancel())
        server.wait_until_idle()
    with gridwarp.Client(server.socket_url) as client:
        assert_array_equal(echo(client, OTHER).numpy(), OTHER)


def test_keys_limits_metrics_and_the_log_hold(guarded):
    with gridwarp.Client(guarded.socket_url) as client, pytest.raises(gridwarp.AuthenticationError):
        echo(client)
    before = guarded.metric("gridwarp_requests_total", transport="socket", code="ok")
    with gridwarp.Client(guarded.socket_url, api_key=KEY) as client:
        with pytest.raises(gridwarp.TooLargeError, match="max_body_bytes") as refused:
            echo(client, np.zeros((6000, 6000), np.uint8))
        [record] = guarded.records_of(echo(client).request_id)
    assert (record["transport"], record["client"]) == ("socket", f"uid {os.geteuid()}")
    assert guarded.records_of(refused.value.request_id)[0]["status"] == 413
    assert guarded.metric("gridwarp_requests_total", transport="socket", code="ok") == before + 1


@pytest.mark.parametrize(("given", "mode"), [({}, 0o600), ({"socket_mode": "660"}, 0o660)])
def test_the_socket_is_its_owners_alone_unless_told_otherwise(folder, given, mode):
    with unix_listener(Settings(socket=folder / "s", **given)):
        assert stat.S_IMODE((folder / "s").stat().st_mode) == mode
    assert not (folder / "s").exists()


def test_only_a_dead_servers_socket_is_replaced(folder):
    def refusal(name):
        with pytest.raises(StartupError) as caught, unix_listener(Settings(socket=folder / name)):
            pass
        return caught.value.detail

    (folder / "file").write_text("precious")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "s"))
    with unix_listener(Settings(socket=folder / "s")):
        assert "Address already in use" in refusal("s")
        assert (folder / "s").is_socket()
    assert "Address already in use" in refusal("file")
    assert (folder / "file").read_text() == "precious"
    assert "No such file" in refusal("absent/s")
    assert "too long" in refusal("s" * 200)


def test_a_wrong_path_is_named(folder):
    with pytest.raises(gridwarp.UnavailableError, match=r"absent .*No such file.*--socket"):
        echo(gridwarp.Client(f"unix://{folder}/absent", retries=0))
    for url in ("unix://", f"unix:///{'s' * 200}"):
        with pytest.raises(gridwarp.InvalidInputError, match="needs a path of up to 107 bytes"):
            gridwarp.Client(url)


@LENGTHY
def test_a_client_lives_through_deaths_a_drain_and_a_restart(tmp_path, folder):
    settings = {"socket": folder / "s", "max_connections": 2}
    with gridwarp.Client(f"unix://{folder}/s") as client, ThreadPoolExecutor() as threads:
        with Server(tmp_path, **settings) as server:
            server.wait_until_ready()
            with contextlib.ExitStack() as idlers:
                peers = [idlers.enter_context(Peer(server)) for _ in range(9)]
                kept = [echo(client), echo(client)]
                assert wait_for(lambda: any(not is_open(peer) for peer in peers))
            with server.worker_paused() as worker:
                lost = threads.submit(echo, client, OTHER)
                wait_for(server.jobs)
                os.kill(worker, signal.SIGKILL)
            assert_array_equal(lost.result().numpy(), OTHER)
            with server.worker_paused():
                accepted = threads.submit(echo, client)
                wait_for(server.jobs)
                server.process.terminate()
                wait_for(lambda: not server.is_listening())
                patient = threads.submit(echo, client, OTHER)
            assert_array_equal(accepted.result().numpy(), IMAGE)
            assert (server.wait_for_exit(), (folder / "s").exists()) == (0, False)
            assert "Traceback" not in server.log
        with Server(tmp_path, **settings):
            assert_array_equal(patient.result().numpy(), OTHER)
    assert_array_equal(kept[1].numpy(), IMAGE)


def is_open(peer):
    with contextlib.suppress(BlockingIOError):
        peer.socket.setblocking(False)
        return bool(peer.socket.recv(1))
    return True


@LENGTHY
def test_pixels_are_copied_where_a_worker_may_not_map_them(tmp_path):
    with Server(tmp_path, customised(SANDBOXED_WORKERS="1"), fronts=1) as server:
        server.wait_until_ready()
        with gridwarp.Client(server.socket_url, retries=0) as client:
            for image in (IMAGE, OTHER, IMAGE):
                assert_array_equal(echo(client, image).numpy(), image)
        assert server.log.count("Pixels from the socket will be copied") == 1
