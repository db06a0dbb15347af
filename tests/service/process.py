"""A server in a process of its own, as an operator would run it."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

# Only a hung test waits this long. A first start compiles kernels, perhaps on a busy machine.
PATIENCE_SECONDS = int(os.environ.get("TEST_PATIENCE_SECONDS", 300))
SERVE = sys.executable, "-c", "from gridwarp_service.server.serve import serve; serve()"
FRONTS = int(os.environ.get("GRIDWARP_FRONTS", 1))
DEFAULTS = {"device": "cpu", "port": 0, "grpc_port": 0, "log_format": "text", "fronts": FRONTS}


def wait_for(condition):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def is_running(pid):
    """An orphan may stay a zombie in a container, and that counts as gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def customised(**variables):
    """These variables, and the path on which workers find sabotage/sitecustomize.py."""
    folders = Path(__file__).parent / "sabotage", Path(__file__).parents[2]
    paths = filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")])
    return variables | {"PYTHONPATH": os.pathsep.join(paths)}


def sabotage(no_start):
    """The variables that break a server's workers."""
    return customised(SABOTAGE_NO_START=no_start)


class Server:
    """Keyword arguments are settings; `env` adds other variables, and `http` is the client."""

    def __init__(self, directory, env=None, http=None, command=SERVE, **settings):
        if not hasattr(self, "_sockets"):  # A server that starts again keeps its path.
            self._sockets = tempfile.TemporaryDirectory(prefix="gw")  # That must be short.
        settings = DEFAULTS | {"socket": f"{self._sockets.name}/s"} | settings
        self.socket_url = f"unix://{settings['socket']}"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name == "GRIDWARP_BACKEND" or not name.startswith(("GRIDWARP_", "TRITON_INTERPRET"))
        }
        own = {f"GRIDWARP_{name.upper()}": str(value) for name, value in settings.items()}
        self._log = directory / "server.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                env=inherited | own | (env or {}),
                stderr=log,
            )
        self.http = http or httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False)
        self.url = self.grpc_url = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.process.wait()
        self._sockets.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def wait_until_listening(self):
        self.url, self.grpc_url = map(self._wait_for_url, ("http", "grpc"))
        self.http.base_url = self.url

    def wait_until_ready(self):
        self.wait_until_listening()
        self._wait_alive(lambda: "Ready." in self.log and self.http.get("/readyz").is_success)

    def wait_until_idle(self):
        wait_for(lambda: (info := self.info())["requests"] == info["bytes_in_flight"] == 0)

    def begin_upload(self, length):
        """A socket on which a request has declared a body of this length, and sent none of it."""
        connection = socket.create_connection(("127.0.0.1", self.http.base_url.port))
        connection.sendall(
            b"POST /v1/warp HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n" % length
        )
        return connection

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.http.base_url.port)) == 0

    def wait_for_exit(self):
        return self.process.wait(PATIENCE_SECONDS)

    def info(self):
        return self.http.get("/v1/info").json()

    def worker(self):
        return self.info()["workers"][0]

    def jobs(self):
        """Queued or running. Those that arrive together may be taken as one batch."""
        info = self.info()
        return info["queued_jobs"] + info["workers"][0]["running_jobs"]

    @contextlib.contextmanager
    def worker_paused(self):
        """Hold the worker still, so that a test decides what queues up behind it."""
        # A server listens before its worker has started.
        pid = wait_for(lambda: self.worker()["pid"])
        os.kill(pid, signal.SIGSTOP)
        try:
            yield pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def _wait_for_url(self, scheme):
        announcement = re.compile(rf"Listening on ({scheme}s?://[^\s\"]+)[\"\n]")
        return self._wait_alive(lambda: announcement.search(self.log))[1]

    def _wait_alive(self, condition):
        def check():
            assert self.process.poll() is None, f"the server exited:\n{self.log}"
            return condition()

        return wait_for(check)
