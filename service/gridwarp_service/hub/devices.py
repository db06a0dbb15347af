"""Finds this host's devices and library versions, without importing torch in this process."""

import contextlib
import logging
import platform
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple

from pydantic import BaseModel

from gridwarp_service.protocol import StartupError

logger = logging.getLogger("gridwarp")


class Card(BaseModel):
    name: str
    memory_bytes: int
    capability: str


class Survey(BaseModel):
    """This host's GPUs, as a worker would find them."""

    driver: str | None = None
    cards: list[Card] = []
    """Those that torch can use, in its order."""
    no_gpu_reason: str | None = None
    has_gpus: bool = False
    """Whether the host seems to have a GPU, even one that torch cannot use."""


class Devices(NamedTuple):
    names: list[str]
    """One for each worker."""
    needs_all: bool = True
    """Whether every one of them must work for the server to start."""
    no_gpu_reason: str | None = None
    """Why `auto` chose the CPU, if it did."""


def find_devices(setting: str, survey: Survey | None = None) -> Devices:
    """Resolve the `device` setting (`auto`, `cpu`, `cuda` or `cuda:0,1`) to devices."""
    if setting == "cpu":
        return Devices(["cpu"])
    survey = survey or survey_gpus()
    count, reason = len(survey.cards), survey.no_gpu_reason
    if setting == "auto" and count == 0:
        if survey.has_gpus:
            logger.warning("PyTorch can use no GPU, so the CPU will do the work. %s", reason)
        return Devices(["cpu"], no_gpu_reason=reason)
    _, _, listed = setting.partition(":")
    indices = sorted(set(map(int, listed.split(",")))) if listed else list(range(count))
    if not indices or indices[-1] >= count:
        detail = f"Device {setting} was asked for, but PyTorch sees {count} GPUs."
        raise StartupError(f"{detail} {reason}" if reason else detail)
    return Devices([f"cuda:{index}" for index in indices], needs_all=bool(listed))


def installed_versions() -> dict[str, str]:
    """Return the versions of Python, gridwarp and the libraries that it computes with."""
    versions = {"python": platform.python_version()}
    for package in ("gridwarp", "torch", "triton", "numba"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def survey_gpus() -> Survey:
    """List the GPUs from a child process, which may import torch."""
    command = [sys.executable, "-P", "-m", "gridwarp_service.worker", "--survey"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode != 0:
        reason = answer.stderr.strip().rpartition("\n")[2] or f"status {answer.returncode}"
        raise StartupError(f"PyTorch could not count the GPUs: {reason}")
    return Survey.model_validate_json(answer.stdout.splitlines()[-1])
