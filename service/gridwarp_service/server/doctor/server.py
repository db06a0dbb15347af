"""A real server on free loopback ports, for the length of an examination."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from gridwarp_service.protocol import StartupError, follow_parent

# What keeps callers out. The host's other settings stay, since they are part of what is examined.
_LEFT_OUT = ("GRIDWARP_API_KEY", "GRIDWARP_TLS_", "GRIDWARP_MAX_", "GRIDWARP_MEMORY_")
_OWN = {"host": "127.0.0.1", "port": "0", "grpc_port": "0"}
_LOGGING = {"log_format": "text", "log_level": "info"}


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process = process
        self._log = log

    def wait_until_ready(self) -> dict[str, str]:
        """Its URL for each transport. It gives up by itself on a worker that never starts."""
        while "Ready." not in self._log.read_text():
            if (status := self._process.poll()) is not None:
                last_line = self._log.read_text().strip().rpartition("\n")[2]
                cause = last_line.removeprefix("gridwarp: ")
                raise StartupError(cause or f"The server died starting (status {status}).")
            time.sleep(0.05)
        rest, grpc = re.findall(r"Listening on (\S+)", self._log.read_text())
        return {"REST": rest, "gRPC": grpc}

    def workers(self) -> list[dict[str, Any]]:
        info = httpx.get(f"{self.wait_until_ready()['REST']}/v1/info", trust_env=False, timeout=60)
        return list(info.json()["workers"])


@contextlib.contextmanager
def running_server(**settings: str) -> Iterator[Server]:
    env = {k: v for k, v in os.environ.items() if not k.upper().startswith(_LEFT_OUT)}
    env |= {f"GRIDWARP_{k.upper()}": v for k, v in (_OWN | _LOGGING | settings).items()}
    command = [sys.executable, "-P", "-m", __name__]
    with (
        tempfile.NamedTemporaryFile(prefix="gridwarp-doctor-") as log,
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log) as server,
    ):
        try:
            yield Server(server, Path(log.name))
        finally:
            server.kill()  # Nothing is left to drain, and its workers follow it.


if __name__ == "__main__":
    from gridwarp_service.server.serve import serve

    follow_parent()
    serve()
