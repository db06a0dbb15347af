"""Opens a channel to an endpoint, with settings that suit images."""

from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import grpc

from gridwarp._errors import InvalidInputError
from gridwarp._transport import Endpoint

_PORT, _TLS_PORT = 50051, 443


def open_channel(api: ModuleType, endpoint: Endpoint) -> Any:
    """A channel of `grpc` or `grpc.aio`. It connects on its first call."""
    options = [
        ("grpc.max_receive_message_length", -1),
        # Between attempts to reconnect, calls fail without trying. gRPC's own pause would grow to
        # two minutes, long after a restarted server is back.
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 500),
        # Despite its name, this is how long one attempt to connect may take.
        ("grpc.min_reconnect_backoff_ms", max(100, round(1000 * endpoint.connect_timeout))),
        # Where the name has several addresses, as a headless Service does, use them all.
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    if not endpoint.is_secure:
        return api.insecure_channel(target_of(endpoint), options)
    return api.secure_channel(target_of(endpoint), _credentials(endpoint), options)


def target_of(endpoint: Endpoint) -> str:
    """The URL's host and port, as gRPC names them."""
    url = urlsplit(endpoint.url)
    if url.path.strip("/") or url.query or url.username:
        detail = f"A gRPC URL has a host and a port and no more, as in grpc://localhost:{_PORT}."
        raise InvalidInputError(detail, code="invalid_url")
    if url.port is None:
        return f"dns:///{url.netloc.rstrip(':')}:{_TLS_PORT if endpoint.is_secure else _PORT}"
    return f"dns:///{url.netloc}"


def _credentials(endpoint: Endpoint) -> grpc.ChannelCredentials:
    paths = (endpoint.ca_file, endpoint.key_file or endpoint.cert_file, endpoint.cert_file)
    return grpc.ssl_channel_credentials(*(path.read_bytes() if path else None for path in paths))
