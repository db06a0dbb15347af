"""What an operator can set, by argument or `GRIDWARP_*` variable."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from gridwarp_service.protocol import Backend, Codecs, StartupError

_ROOT = Path("/")
_MIB, _GIB = 2**20, 2**30
_Seconds = Annotated[float, Field(gt=0, le=1e6)]
_ORIGIN = re.compile(r"\*|[a-z][a-z\d+.-]*://([\w.-]+|\[[\da-f:.]+\])(:\d+)?", re.ASCII)


def usable_memory(root: Path = _ROOT) -> int:
    """The machine's memory, or the tightest limit of the control groups above this process."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limits)


def usable_cores(root: Path = _ROOT) -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _groups(root, "cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def is_killed_as_a_group(root: Path = _ROOT) -> bool:
    """Tell whether a lack of memory kills this process's whole control group, as in Kubernetes."""
    return any(_numbers(*(group / "memory.oom.group" for group in _groups(root, "memory"))))


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors, in versions 2 and 1."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                own = PurePosixPath(name.lstrip("/"))
                # A container may see its own group at the mount's top, under the host's name.
                yield from (mount / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in those files that exist. No limit is spelled `max` or -1, and is left out."""
    words = []
    for file in files:
        with contextlib.suppress(OSError):
            words += file.read_text().split()
    return [int(word) for word in words if word.isdigit()]


def _spare_memory() -> int:
    """What is left once the front and a worker have loaded their libraries."""
    return max(usable_memory() - _GIB, 128 * _MIB)


def _default_fronts(settings: dict[str, Any]) -> int:
    """Only Linux deals a port's connections out evenly."""
    room = min(settings.get("threads", 1) // 4, usable_memory() // (4 * _GIB), 8)
    return max(room, 1) if sys.platform == "linux" else 1


def _default_budget() -> ByteSize:
    return ByteSize(_spare_memory() // 2)


def _default_field_store() -> ByteSize:
    return ByteSize(min(_spare_memory() // 8, _GIB))


def _default_map_cache() -> ByteSize:
    return ByteSize(_default_field_store() // 2)


def _as_browsers_send(given: str) -> str:
    """An origin is compared as text, so one that is spelt another way would never match."""
    origin = given.strip().lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise ValueError(
            f"{given!r} is no origin. Give a scheme, a host and perhaps a port, as in "
            "https://app.example.com or http://localhost:5173, or * for all"
        )
    default_port = {"http": ":80", "https": ":443"}.get(origin.partition(":")[0], "")
    return origin.removesuffix(default_port)


_Origin = Annotated[str, AfterValidator(_as_browsers_send)]


class Settings(BaseSettings):
    """The service's settings; docs/server.md describes each, or links to the page that does."""

    model_config = SettingsConfigDict(env_prefix="GRIDWARP_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    grpc_port: int = Field(50051, ge=0, le=65535)
    socket: Path | None = None
    socket_mode: int = Field(0o600, ge=0, le=0o777)
    device: str = "auto"
    backend: Backend = "auto"
    codecs: Codecs = "host"
    threads: PositiveInt = Field(default_factory=usable_cores)
    fronts: int = Field(default_factory=_default_fronts, ge=1, le=64)

    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_client_ca_file: Path | None = None
    cors_origins: Annotated[tuple[_Origin, ...], NoDecode] = ()

    grpc_connection_seconds: float = Field(300, ge=1, le=1e6)

    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    max_body_bytes: ByteSize = Field(ByteSize(_GIB), gt=0)
    max_parts: PositiveInt = 256
    max_option_bytes: ByteSize = Field(ByteSize(16_384), gt=0)
    max_requests: PositiveInt = 512
    max_connections: PositiveInt = 8192
    max_pixels: PositiveInt = 256_000_000
    max_work: float = Field(1e12, gt=0, allow_inf_nan=False)
    max_array_bytes: ByteSize = Field(ByteSize(4 * _GIB), gt=0)
    max_batch_bytes: ByteSize = Field(ByteSize(256 * _MIB), gt=0)
    memory_bytes: ByteSize = Field(default_factory=_default_budget, ge=_MIB)
    resident_bytes: ByteSize = ByteSize(512 * _MIB)
    max_field_store_bytes: ByteSize = Field(default_factory=_default_field_store)
    max_map_cache_bytes: ByteSize = Field(default_factory=_default_map_cache)
    max_field_device_bytes: ByteSize = ByteSize(512 * _MIB)

    upload_timeout_seconds: _Seconds = 120
    request_timeout_seconds: _Seconds = 600
    download_timeout_seconds: _Seconds = 120
    idle_timeout_seconds: _Seconds = 75
    batch_timeout_seconds: _Seconds = 120
    stall_timeout_seconds: _Seconds = 15
    recovery_timeout_seconds: _Seconds = 120
    exit_on_recovery_timeout: bool = False
    drain_seconds: float = Field(30, ge=0, le=1e6)

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _ignore_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("socket_mode", mode="before")
    @classmethod
    def _read_as_octal(cls, value: Any) -> Any:
        if isinstance(value, str) and not re.fullmatch(r"0?[0-7]{3}", value):
            raise ValueError("give three octal digits as chmod takes them, such as 660")
        return int(value, 8) if isinstance(value, str) else value

    @field_validator("device")
    @classmethod
    def _check_device(cls, value: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+(,\d+)*)?", value):
            raise ValueError("give auto, cpu, cuda, or GPU numbers as in cuda:0,1")
        return value

    @field_validator("port", "grpc_port", mode="before")
    @classmethod
    def _skip_service_link(cls, value: Any, info: ValidationInfo) -> Any:
        # Kubernetes sets GRIDWARP_PORT=tcp://... in every pod beside a Service named gridwarp.
        is_link = isinstance(value, str) and value.startswith("tcp://")
        return cls.model_fields[str(info.field_name)].default if is_link else value

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the environment, then apply the overrides that are not `None`."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Value error, ")
            raise StartupError(f"Setting `{fault['loc'][0]}`: {reason}.") from None
