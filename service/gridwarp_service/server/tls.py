"""One certificate for both ports, in the form that each one's library takes."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings


@dataclass(frozen=True)
class Tls:
    """A context for REST, and the PEM files' contents for gRPC."""

    context: ssl.SSLContext
    chain: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None

    def for_grpc(self) -> grpc.ServerCredentials:
        authorities = self.client_authorities
        return grpc.ssl_server_credentials([(self.key, self.chain)], authorities, bool(authorities))


def load_tls(settings: Settings) -> Tls | None:
    """None where no certificate is set. Raises `StartupError` for files that will not serve."""
    key, authorities = _read(settings, "tls_key_file"), _read(settings, "tls_client_ca_file")
    if (chain := _read(settings, "tls_cert_file")) is None:
        if settings.tls_key_file or settings.tls_client_ca_file:
            raise StartupError("Setting `tls_cert_file`: the other TLS settings need it. Give it.")
        return None
    return Tls(_context(settings), chain, key or chain, authorities)


def _read(settings: Settings, name: str) -> bytes | None:
    file: Path | None = getattr(settings, name)
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise StartupError(f"Setting `{name}`: cannot read {file}: {error.strerror}.") from None


def _context(settings: Settings) -> ssl.SSLContext:
    """Building it checks the files for gRPC too, which would fail later and not say why."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        # Without a password to try, OpenSSL would ask the terminal for an encrypted key's.
        context.load_cert_chain(str(settings.tls_cert_file), settings.tls_key_file, password="")
    except ssl.SSLError:
        raise StartupError(
            "Settings `tls_cert_file` and `tls_key_file`: give a PEM certificate and its own "
            "unencrypted PEM key."
        ) from None
    if settings.tls_client_ca_file:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(settings.tls_client_ca_file)
        except ssl.SSLError:
            raise StartupError("Setting `tls_client_ca_file`: give PEM certificates.") from None
    return context
