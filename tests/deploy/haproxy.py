"""HAProxy on free loopback ports, with the config that ships."""

import contextlib
import os
import socket
import subprocess
from typing import NamedTuple

from tests.deploy.programs import DEPLOY, find


class Urls(NamedTuple):
    rest: str
    grpc: str


@contextlib.contextmanager
def haproxy(*replicas):
    with (
        socket.create_server(("127.0.0.1", 0)) as rest,
        socket.create_server(("127.0.0.1", 0)) as grpc,
    ):
        env = {"BIND_REST": f"fd@{rest.fileno()}", "BIND_GRPC": f"fd@{grpc.fileno()}"}
        for number, replica in enumerate(replicas, 1):
            env[f"REPLICA_{number}"] = "127.0.0.1"
            env[f"REPLICA_{number}_PORT"] = str(port_of(replica.url))
            env[f"REPLICA_{number}_GRPC_PORT"] = str(port_of(replica.grpc_url))
        command = [find("haproxy"), "-db", "-f", DEPLOY / "haproxy.cfg"]
        process = subprocess.Popen(
            command, env=os.environ | env, pass_fds=[rest.fileno(), grpc.fileno()]
        )
        urls = Urls(
            *(
                f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
                for scheme, listener in (("http", rest), ("grpc", grpc))
            )
        )
    try:
        yield urls
    finally:
        process.kill()
        process.wait()


def port_of(url):
    return int(url.rpartition(":")[2])
