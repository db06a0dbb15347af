"""A server's address, and the settings for talking to it."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gridwarp.contract.errors import InvalidInputError, UnavailableError

_SCHEMES = ("http", "https", "grpc", "grpcs")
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

    def __post_init__(self) -> None:
        if self.scheme not in _SCHEMES:
            starts = ", ".join(f"{scheme}://" for scheme in _SCHEMES)
            detail = f"The URL {self.shown_url!r} must start with one of {starts}."
            raise InvalidInputError(detail, code="invalid_url")
        try:
            address = urlsplit(self.url)
            host, _ = (address.hostname or "").encode("idna"), address.port
        except ValueError:
            host = b""
        if not (host and self.url.isprintable()):
            fault = "needs a host and perhaps a port, as in localhost:8000"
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

    def check_files(self) -> None:
        for file in filter(None, (self.ca_file, self.cert_file, self.key_file)):
            if not self.is_secure:
                raise _invalid(f"{file} is for TLS, so the URL must be https:// or grpcs://.")
            file.stat()  # ssl's own error leaves out the name.

    @property
    def shown_url(self) -> str:
        """The URL for messages, without its user name and password, even if it is malformed."""
        return re.sub(r"(?s)^(\w+://)?.*@", r"\1***@", self.url)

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
        detail = f"The server at {self.shown_url} did not answer in time. "
        detail += "Try again, or raise `timeout`."
        return UnavailableError(detail, code="timeout", status=504)

    def unreachable(self, cause: object) -> UnavailableError:
        cure = "Check that `gridwarp serve` is running there."
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            cure = "Check the host's name, or give its certificate's authority as `ca_file`."
        detail = f"Cannot reach {self.shown_url} ({cause}). {cure}"
        return UnavailableError(detail, code="unreachable")


def _invalid(detail: str) -> InvalidInputError:
    return InvalidInputError(detail, code="invalid_option")
