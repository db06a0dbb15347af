"""The settings for who may call the service and how, and for what it logs."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, SecretStr, field_validator


class GateSettings(BaseModel):
    """A part of `Settings`; security.md, grpc.md and observability.md in docs/ describe each."""

    api_key: SecretStr | None = None
    api_key_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_client_ca_file: Path | None = None

    grpc_connection_seconds: float = Field(300, ge=1, le=1e6)

    log_format: Literal["auto", "json", "text"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _ignore_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value
