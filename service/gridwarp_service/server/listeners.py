"""The server's ports and socket: opens, shares and announces them, and sets up TLS."""

import contextlib
import errno
import ipaddress
import logging
import os
import socket
import ssl
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_BACKLOG = 2048


def listen(host: str, port: int, setting: str, *, shared: bool = False) -> socket.socket:
    """Open a listener. The system spreads a port's connections over all its `shared` ones."""
    try:
        return socket.create_server(
            (host, port), family=_family(host), backlog=_BACKLOG, reuse_port=shared
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        detail = f"Cannot listen on {host} port {port}: {reason}. Check `host` and `{setting}`."
        raise StartupError(detail) from None


@contextlib.contextmanager
def unix_listener(settings: Settings) -> Iterator[socket.socket | None]:
    """Listen on the setting `socket` during the block, if it is set. Its file goes afterwards."""
    if (path := settings.socket) is None:
        yield None
        return
    if sys.platform != "linux":
        raise StartupError("Setting `socket`: its shared memory needs Linux. Leave it out.")
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_if_stale(path)
            listener.bind(str(path))
            path.chmod(settings.socket_mode)  # Nobody can connect before it listens.
            listener.listen(_BACKLOG)
            own = path.stat()
        except OSError as error:
            detail = f"Cannot listen on {path}: {error.strerror or error}. Check `socket`."
            raise StartupError(detail) from None
        try:
            yield listener
        finally:
            # A successor may have taken the path while this server drained.
            with contextlib.suppress(OSError):
                now = path.stat()
                if os.path.samestat(now, own) and now.st_mtime_ns == own.st_mtime_ns:
                    path.unlink()


def _remove_if_stale(path: Path) -> None:
    """Remove a socket that nothing listens on, as a killed server leaves it."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()


def find_free(host: str, port: int, setting: str) -> tuple[str, int]:
    """Check that a port is free, and return its numeric address.

    Opening a shared listener is no such check, since it would silently join another server's.
    """
    with listen(host, port, setting) as alone:
        return alone.getsockname()[:2]  # type: ignore[no-any-return]


def reserve(host: str, port: int) -> socket.socket:
    """Hold a port for shared listeners that open later. The holder accepts no connections."""
    holder = socket.socket(_family(host))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    holder.bind((host, port))
    return holder


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def announce(host: str, port: int, grpc_port: int, settings: Settings) -> None:
    secure = "s" if settings.tls_cert_file else ""
    logger.info("Listening on http%s://%s", secure, address(host, port))
    logger.info("Listening on grpc%s://%s", secure, address(host, grpc_port))
    if settings.socket:
        logger.info("Listening on unix://%s", settings.socket.absolute())
    if warning := exposure(host, settings):
        logger.warning(warning)


def exposure(host: str, settings: Settings) -> str | None:
    """Return a warning if this IP address exposes the server with no key, or with no TLS."""
    if ipaddress.ip_address(host).is_loopback:
        return None
    if not (settings.api_key or settings.api_key_file or settings.tls_client_ca_file):
        return (
            f"There is no API key, so anyone who can reach {host} can use this server. "
            "Set GRIDWARP_API_KEY or `api_key_file`."
        )
    if not settings.tls_cert_file:
        return (
            "API keys cross the network unencrypted, unless a proxy in front adds TLS. "
            "Set `tls_cert_file` and `tls_key_file`."
        )
    return None


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@dataclass(frozen=True)
class Tls:
    """One certificate for both ports: a context for REST, and the PEM files' contents for gRPC."""

    context: ssl.SSLContext
    chain: bytes
    key: bytes = field(repr=False)
    client_authorities: bytes | None

    def for_grpc(self) -> grpc.ServerCredentials:
        authorities = self.client_authorities
        return grpc.ssl_server_credentials([(self.key, self.chain)], authorities, bool(authorities))


def load_tls(settings: Settings) -> Tls | None:
    """Load the TLS files, or return None if none is set. Raises `StartupError` for a bad one."""
    key, authorities = (
        _read_pem(settings, "tls_key_file"),
        _read_pem(settings, "tls_client_ca_file"),
    )
    if (chain := _read_pem(settings, "tls_cert_file")) is None:
        if settings.tls_key_file or settings.tls_client_ca_file:
            raise StartupError("Setting `tls_cert_file`: the other TLS settings need it. Give it.")
        return None
    return Tls(_ssl_context(settings), chain, key or chain, authorities)


def _read_pem(settings: Settings, name: str) -> bytes | None:
    file: Path | None = getattr(settings, name)
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise StartupError(f"Setting `{name}`: cannot read {file}: {error.strerror}.") from None


def _ssl_context(settings: Settings) -> ssl.SSLContext:
    """Build REST's context. This checks the files for gRPC too, whose errors name no cause."""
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
