"""A server's address, and the settings for talking to it."""

import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gridwarp.contract.errors import InvalidInputError, UnavailableError

LOCAL = "local"
"""Stands in for a URL, where there is to be no server."""

_SCHEMES = ("http", "https", "grpc", "grpcs", "unix")
# The names that both HTTP and gRPC can carry as text, less those that describe the call itself.
_HEADER_NAME = re.compile(r"(?!grpc-|content-)[a-z\d_.-]+(?<!-bin)", re.ASCII)
_OWN_HEADERS = ("connection", "expect", "prefer", "te", "transfer-encoding", "upgrade")
_MAX_SOCKET_PATH_BYTES = 107
_CONNECT_TIMEOUT = 5.0


@dataclass(frozen=True)
class Endpoint:
    """Where a server is, and how to talk to it."""

    url: str = field(repr=False)
    timeout: float | None = None
    """Seconds that one attempt may wait for the server; None waits for ever."""
    api_key: str | None = field(default=None, repr=False)
    """Sent as `Authorization: Bearer KEY`."""
    ca_file: Path | None = None
    """PEM certificates to trust, in place of the usual authorities."""
    cert_file: Path | None = None
    """The client's own PEM certificate, for a server that asks for one."""
    key_file: Path | None = None
    """That certificate's key; None where `cert_file` holds both."""
    headers: InitVar[Mapping[str, str] | None] = None
    """The caller's own, for every call."""
    standing_headers: dict[str, str] = field(init=False, repr=False)
    """Those, by their lower-case names, and the one that holds `api_key`."""

    def __post_init__(self, headers: Mapping[str, str] | None) -> None:
        if self.scheme == "unix" and self.socket_path:
            # Absolute, since the working directory may change, or differ for an unpickled client.
            object.__setattr__(self, "url", f"unix://{Path(self.socket_path).absolute()}")
        if self.url != LOCAL and (fault := self._fault_of_url()):
            raise InvalidInputError(f"The URL {self.shown_url!r} {fault}.", code="invalid_url")
        if self.timeout is not None and not self.timeout > 0:
            raise _invalid("`timeout` must be above 0, or None for no limit.")
        if self.timeout == math.inf:  # A socket refuses it.
            object.__setattr__(self, "timeout", None)
        # The libraries would refuse such a header too, and quote the key in doing so.
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise _invalid("`api_key` holds a space, a line break or a character beyond ASCII.")
        if self.key_file and not self.cert_file:
            raise _invalid("`key_file` is the key to `cert_file`. Give that too.")
        self.check_files()
        object.__setattr__(self, "standing_headers", _checked(headers or {}, self.api_key))

    def _fault_of_url(self) -> str | None:
        if self.scheme not in _SCHEMES or "://" not in self.url:
            starts = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
            return f"must start with one of {starts}, or be the word {LOCAL}"
        if self.scheme == "unix":
            if sys.platform != "linux":
                return "is for a socket with shared memory, which needs Linux"
            fits = 0 < len(os.fsencode(self.socket_path)) <= _MAX_SOCKET_PATH_BYTES
            fault = (
                f"needs a path of up to {_MAX_SOCKET_PATH_BYTES} bytes, as in /run/gridwarp.sock"
            )
            return None if fits and "\0" not in self.url else fault
        try:
            address = urlsplit(self.url)
            host, _ = (address.hostname or "").encode("idna"), address.port
        except ValueError:
            host = b""
        is_sound = host and self.url.isprintable()
        return None if is_sound else "needs a host and perhaps a port, as in localhost:8000"

    def check_files(self) -> None:
        for file in filter(None, (self.ca_file, self.cert_file, self.key_file)):
            if not self.is_secure:
                raise _invalid(f"{file} is for TLS, so the URL must be https:// or grpcs://.")
            file.stat()  # ssl's own error leaves out the name.

    @property
    def shown_url(self) -> str:
        """The URL for messages, without its user name and password, even if it is malformed."""
        return (
            self.url if self.scheme == "unix" else re.sub(r"(?s)^(\w+://)?.*@", r"\1***@", self.url)
        )

    @property
    def socket_path(self) -> str:
        return self.url.partition("://")[2]

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0].lower()

    @property
    def is_secure(self) -> bool:
        return self.scheme in ("https", "grpcs")

    @property
    def connect_timeout(self) -> float:
        return min(self.timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)

    def timed_out(self) -> UnavailableError:
        who = "The local worker" if self.url == LOCAL else f"The server at {self.shown_url}"
        detail = f"{who} did not answer in time. Try again, or raise `timeout`."
        return UnavailableError(detail, code="timeout", status=504)

    def unreachable(self, cause: object) -> UnavailableError:
        cure = "Check that `gridwarp serve` is running there."
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            cure = "Check the host's name, or give its certificate's authority as `ca_file`."
        elif self.scheme == "unix" and isinstance(cause, PermissionError):
            cure = "Run as the server's user, or let others in with its `socket_mode`."
        elif self.scheme == "unix":
            cure = "Check that `gridwarp serve --socket` is running there."
        detail = f"Cannot reach {self.shown_url} ({cause}). {cure}"
        return UnavailableError(detail, code="unreachable")


def _checked(headers: Mapping[str, str], api_key: str | None) -> dict[str, str]:
    """Refuse what some transport could not send. A value may be secret, so none is quoted."""
    checked = {"authorization": f"Bearer {api_key}"} if api_key else {}
    for given, value in headers.items():
        name = str(given).lower()
        if not _HEADER_NAME.fullmatch(name) or name in _OWN_HEADERS:
            raise _invalid(
                f"`headers` cannot have {given!r}. A name has letters, digits and `_.-`, and is "
                "none that HTTP, gRPC or the SDK sets itself."
            )
        if not (isinstance(value, str) and re.fullmatch(r"[ -~]*", value)):
            raise _invalid(f"The header {given!r} must be text: printable ASCII, on one line.")
        if name in checked:
            raise _invalid(f"The header {given!r} is given twice, or as `api_key` too. Keep one.")
        checked[name] = value.strip()
    return checked


def _invalid(detail: str) -> InvalidInputError:
    return InvalidInputError(detail, code="invalid_option")
