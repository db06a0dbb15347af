"""What this host computes with: devices and versions, found without importing torch here."""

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
    """Whether there is a sign of any, usable or not."""


class Devices(NamedTuple):
    names: list[str]
    """One for each worker."""
    needs_all: bool = True
    """Whether the server must not start without any one of them."""
    no_gpu_reason: str | None = None
    """Why `auto` came to mean the CPU."""


def find_devices(setting: str, survey: Survey | None = None) -> Devices:
    """Expand `auto`, `cpu`, `cuda` or `cuda:0,1`."""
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
    """Of Python, gridwarp and what it computes with."""
    versions = {"python": platform.python_version()}
    for package in ("gridwarp", "torch", "triton", "numba"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def survey_gpus() -> Survey:
    command = [sys.executable, "-P", "-m", "gridwarp_service.worker.survey"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode != 0:
        reason = answer.stderr.strip().rpartition("\n")[2] or f"status {answer.returncode}"
        raise StartupError(f"PyTorch could not count the GPUs: {reason}")
    return Survey.model_validate_json(answer.stdout.splitlines()[-1])
