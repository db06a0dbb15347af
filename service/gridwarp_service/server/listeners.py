"""The server's ports: opening them, sharing them between fronts, and announcing them."""

import ipaddress
import logging
import socket

from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_BACKLOG = 2048


def listen(host: str, port: int, setting: str, *, shared: bool = False) -> socket.socket:
    """The system deals connections out among the `shared` listeners on a port."""
    try:
        return socket.create_server(
            (host, port), family=_family(host), backlog=_BACKLOG, reuse_port=shared
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        detail = f"Cannot listen on {host} port {port}: {reason}. Check `host` and `{setting}`."
        raise StartupError(detail) from None


def find_free(host: str, port: int, setting: str) -> tuple[str, int]:
    """The address as numbers, if nobody has it. A shared listener would silently join them."""
    with listen(host, port, setting) as alone:
        return alone.getsockname()[:2]  # type: ignore[no-any-return]


def reserve(host: str, port: int) -> socket.socket:
    """Keep a port for shared listeners that are still to come. This takes no connections."""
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
    if warning := exposure(host, settings):
        logger.warning(warning)


def exposure(host: str, settings: Settings) -> str | None:
    """A warning, where listening on this IP address is less safe than its operator may think."""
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
