"""The doctor's steps: look at the host, start a server, check it and time it."""

import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator

from gridwarp import Client, GridwarpError
from gridwarp_service.hub.devices import Survey, find_devices, installed_versions, survey_gpus
from gridwarp_service.server.doctor.checks import run_checks
from gridwarp_service.server.doctor.cures import diagnose
from gridwarp_service.server.doctor.report import Report
from gridwarp_service.server.doctor.server import running_server
from gridwarp_service.server.doctor.timings import run_timings
from gridwarp_service.server.doctor.toolchain import find_caches, find_compiler
from gridwarp_service.settings import Settings


def examine(device: str | None) -> Report:
    """What is wrong ends up in the report, and is not raised. This takes the process over."""
    logging.getLogger("gridwarp").setLevel(logging.ERROR)  # The report says it all.
    os.environ.update(no_proxy="127.0.0.1", no_grpc_proxy="127.0.0.1")
    report = Report(versions=installed_versions(), compiler=find_compiler(), caches=find_caches())
    try:
        survey = survey_gpus()
        report.driver, report.cards = survey.driver, survey.cards
        report.no_gpu_reason = survey.no_gpu_reason
        settings = Settings.load(device=device)
        report.problems += map(diagnose, _faults_of_host(report, settings, survey))
        _try_a_server(report, settings.device)
    except GridwarpError as error:
        report.problems.append(diagnose(error.detail))
    return report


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

        server = stack.enter_context(running_server(device=device))
        oracle = stack.enter_context(running_server(device="cpu", backend="reference", fronts="1"))
        clients = {name: connect(url) for name, url in server.wait_until_ready().items()}
        report.workers = server.workers()
        report.problems += map(diagnose, _faults_of_workers(report))
        report.checks = list(run_checks(clients, connect(oracle.wait_until_ready()["REST"])))
        report.problems += map(diagnose, _faults_of_checks(report))
        if report.ok:
            report.timings = list(run_timings(clients))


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
