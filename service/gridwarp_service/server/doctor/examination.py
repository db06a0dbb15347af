"""The doctor's steps: look at the host, start a server, check it and time it."""

import contextlib
import logging
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx

from gridwarp import Client, GridwarpError
from gridwarp_service.hub.devices import Survey, find_devices, installed_versions, survey_gpus
from gridwarp_service.protocol import StartupError
from gridwarp_service.server.doctor.checks import run_checks, run_timings
from gridwarp_service.server.doctor.report import Cache, Compiler, Report
from gridwarp_service.settings import Settings

# The doctor's servers drop the settings that would refuse or trace its calls. They keep the host's
# others, which are part of what is examined.
_LEFT_OUT = (
    "GRIDWARP_API_KEY",
    "GRIDWARP_TLS_",
    "GRIDWARP_MAX_",
    "GRIDWARP_MEMORY_",
    "GRIDWARP_SOCKET",
    "OTEL_",
)
_OWN = {"host": "127.0.0.1", "port": "0", "grpc_port": "0"}
_TRANSPORTS = ("REST", "gRPC", "the socket")
_LONGEST_FOLDER_FOR_A_SOCKET = 64
_LOGGING = {"log_format": "text", "log_level": "info"}


def examine(device: str | None) -> Report:
    """Examine this host, and return its problems in the report rather than raise them.

    This changes the process's log level and proxy variables, so only the command should call it.
    """
    logging.getLogger("gridwarp").setLevel(logging.ERROR)  # The report says it all.
    os.environ.update(no_proxy="127.0.0.1", no_grpc_proxy="127.0.0.1")
    report = Report(versions=installed_versions(), compiler=_find_compiler(), caches=find_caches())
    try:
        survey = survey_gpus()
        report.driver, report.cards = survey.driver, survey.cards
        report.no_gpu_reason = survey.no_gpu_reason
        settings = Settings.load(device=device)
        report.add_problems(_faults_of_host(report, settings, survey))
        _try_a_server(report, settings.device)
    except GridwarpError as error:
        report.add_problems([error.detail])
    return report


def _find_compiler() -> Compiler:
    """Find the C compiler and Python's headers, where Triton looks for them."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    headers = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return Compiler(
        program=next(filter(None, map(shutil.which, names)), None),
        python_headers=str(headers) if headers.is_file() else None,
    )


def find_caches() -> dict[str, Cache]:
    """Find the folders in which Triton and Numba will keep compiled kernels."""
    triton = Path(os.environ.get("TRITON_HOME", "~"), ".triton/cache").expanduser()
    kernels: Any = find_spec("gridwarp_kernels")  # Importing it would import torch.
    numba = Path(kernels.origin).parent / "_backends/cpu/simd/__pycache__"
    paths = {
        "triton": Path(os.environ.get("TRITON_CACHE_DIR") or triton),
        "numba": Path(os.environ.get("NUMBA_CACHE_DIR") or numba),
    }
    return {
        owner: Cache(path=str(path), is_writable=_is_writable(path.absolute()))
        for owner, path in paths.items()
    }


def _is_writable(folder: Path) -> bool:
    """Tell whether this user can write to a folder, or create it if it does not exist yet."""
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _faults_of_host(report: Report, settings: Settings, survey: Survey) -> Iterator[str]:
    devices = find_devices(settings.device, survey)
    if devices.no_gpu_reason and survey.has_gpus:
        yield f"PyTorch can use no GPU, so the CPU would do the work. {devices.no_gpu_reason}"
    # A warm cache may get a server started without these, and then fail its first new kernel.
    if devices.names != ["cpu"] and settings.backend != "reference":
        if not report.compiler.program:
            yield "Triton needs a C compiler, and there is none."
        if not report.compiler.python_headers:
            yield "Triton needs Python.h, and it is missing."


def _try_a_server(report: Report, device: str) -> None:
    with contextlib.ExitStack() as stack:

        def connect(url: str) -> Client:
            # The server's own deadlines end a call that hangs, and a retry would hide a fault.
            return stack.enter_context(Client(url, timeout=None, retries=0))

        is_too_long = len(tempfile.gettempdir()) > _LONGEST_FOLDER_FOR_A_SOCKET
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp" if is_too_long else None)
        )
        socket = {"socket": f"{folder}/socket"} if sys.platform == "linux" else {}
        wait_for_server = stack.enter_context(_running_server(device=device, **socket))
        reference = _running_server(device="cpu", backend="reference", fronts="1")
        wait_for_oracle = stack.enter_context(reference)
        urls = wait_for_server()
        clients = {transport: connect(url) for transport, url in urls.items()}
        info = httpx.get(f"{urls['REST']}/v1/info", trust_env=False, timeout=60)
        report.workers = info.json()["workers"]
        report.add_problems(_faults_of_workers(report))
        report.checks = list(run_checks(clients, connect(wait_for_oracle()["REST"])))
        report.add_problems(_faults_of_checks(report))
        if report.ok:
            report.timings = list(run_timings(clients))


@contextlib.contextmanager
def _running_server(**settings: str) -> Iterator[Callable[[], dict[str, str]]]:
    """Run a server on free loopback ports. Yields a function that waits for its URLs."""

    def wait_until_ready() -> dict[str, str]:
        # This needs no time limit, since the server exits if its worker never starts.
        while "Ready." not in (text := Path(log.name).read_text()):
            if (status := server.poll()) is not None:
                last_line = Path(log.name).read_text().strip().rpartition("\n")[2]
                cause = last_line.removeprefix("gridwarp: ")
                raise StartupError(cause or f"The server died starting (status {status}).")
            time.sleep(0.05)
        return dict(zip(_TRANSPORTS, re.findall(r"Listening on (.+)", text), strict=False))

    env = {k: v for k, v in os.environ.items() if not k.upper().startswith(_LEFT_OUT)}
    env |= {f"GRIDWARP_{k.upper()}": v for k, v in (_OWN | _LOGGING | settings).items()}
    command = [sys.executable, "-P", "-m", "gridwarp_service.server.serve"]
    with (
        tempfile.NamedTemporaryFile(prefix="gridwarp-doctor-") as log,
        subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log) as server,
    ):
        try:
            yield wait_until_ready
        finally:
            server.kill()  # Nothing is left to drain, and its workers follow it.


def _faults_of_workers(report: Report) -> Iterator[str]:
    for worker in report.workers:
        if reason := worker["failure_reason"]:
            yield reason
        elif reason := worker["fallback_reason"]:
            yield f"{reason} The slow reference backend would do the work."


def _faults_of_checks(report: Report) -> Iterator[str]:
    transports = defaultdict(list)
    for check in report.checks:
        if check.failure:
            transports[f"{check.name} {check.failure}"].append(check.transport)
    for failure, names in transports.items():
        yield f"Over {' and '.join(names)}, {failure}"
