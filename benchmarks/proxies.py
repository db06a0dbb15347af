"""Requests a second to one replica: direct, through HAProxy, and under Ray Serve.

Bodies are built once, so that the client takes little from the cores that it shares. Everything
runs in a network namespace that has only loopback.
"""

import argparse
import http.client
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from benchmarks.cpu_inputs import FULL_HD, SMALL, motion, photo
from benchmarks.sizing import as_file
from gridwarp_service.settings import usable_cores
from tests.deploy import ray_cluster
from tests.deploy.haproxy import haproxy
from tests.deploy.isolation import is_isolated, run_isolated
from tests.service.process import Server

CONNECTIONS = 4
WARM_UPS = 2


def requests() -> dict[str, httpx.Request]:
    def post(op: str, options: dict[str, str], **files: bytes) -> httpx.Request:
        request = httpx.Request("POST", f"/v1/{op}", data=options, files=files)
        request.read()
        return request

    def warp(size: tuple[int, int]) -> httpx.Request:
        return post(
            "warp", {}, image=as_file(photo(size), "npy"), flow=as_file(motion(size), "npy")
        )

    jpeg = as_file(photo(FULL_HD), "jpeg")
    return {
        "Resize 1080p to 640 wide, JPEG": post("resize", {"width": "640"}, image=jpeg),
        "Warp 256×256, npy, with its flow": warp(SMALL),
        "Warp 1080p, npy, with its flow": warp(FULL_HD),
    }


def rate(url: str, request: httpx.Request, seconds: float) -> float:
    def send(connection: http.client.HTTPConnection) -> None:
        connection.request("POST", request.url.path, request.content, dict(request.headers))
        reply = connection.getresponse()
        content = reply.read()
        if reply.status != http.HTTPStatus.OK:
            raise RuntimeError(f"{url} answered {reply.status}: {content!r}")

    def keep_sending(connection: http.client.HTTPConnection) -> int:
        sent = 0
        while time.perf_counter() < began + seconds:
            send(connection)
            sent += 1
        connection.close()
        return sent

    address = urlsplit(url).netloc
    connections = [http.client.HTTPConnection(address, timeout=120) for _ in range(CONNECTIONS)]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for _ in range(WARM_UPS):
            list(pool.map(send, connections))
        began = time.perf_counter()
        return sum(pool.map(keep_sending, connections)) / (time.perf_counter() - began)


def rates(url: str, cases: dict[str, httpx.Request], seconds: float) -> list[float]:
    return [rate(url, request, seconds) for request in cases.values()]


def measure(seconds: float) -> None:
    cases, columns = requests(), {}
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.wait_until_ready()
        columns["Direct"] = rates(server.url, cases, seconds)
        with haproxy(server, server) as urls:
            columns["HAProxy"] = rates(urls.rest, cases, seconds)
    config = ray_cluster.shipped_config(threads=usable_cores())
    config["applications"][0]["deployments"][0]["autoscaling_config"]["max_replicas"] = 1
    with ray_cluster.two_nodes() as cluster:
        ray_cluster.deploy(cluster, config)
        columns["Ray Serve"] = rates(ray_cluster.URL, cases, seconds)

    print(f"\n| Request | Body, MB | {' | '.join(columns)} |\n|---|--:|{'--:|' * len(columns)}")
    for (name, request), *row in zip(cases.items(), *columns.values(), strict=True):
        cells = " | ".join(f"{value:.0f}" for value in row)
        print(f"| {name} | {len(request.content) / 1e6:.1f} | {cells} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.proxies", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to run each cell")
    seconds = parser.parse_args().seconds
    if not is_isolated():
        return run_isolated("-m", "benchmarks.proxies", *sys.argv[1:])
    measure(seconds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
