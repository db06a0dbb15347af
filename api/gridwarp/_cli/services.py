"""Reach a service: a remote one, or the server's own code, which is loaded only when needed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarp._client.sending import DEFAULT_RETRIES, BlockingSender, CallSender, RetryPolicy
from gridwarp._transports import connect
from gridwarp._transports.endpoint import Endpoint
from gridwarp.contract.errors import GridwarpError, InvalidInputError

Url = Annotated[
    str | None,
    typer.Option(help="A server to send the work to: http(s):// or grpc(s)://. Default: run here."),
]
ApiKey = Annotated[str | None, typer.Option(envvar="GRIDWARP_API_KEY", help="The server's key.")]
CaFile = Annotated[Path | None, typer.Option(help="PEM certificates to trust for the server.")]
CertFile = Annotated[Path | None, typer.Option(help="Our own PEM certificate, for mutual TLS.")]
KeyFile = Annotated[Path | None, typer.Option(help="Its PEM key, if in a file of its own.")]
Timeout = Annotated[
    float | None, typer.Option(help="Seconds to wait for the server's answer. Default: no limit.")
]
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N,...")]
Backend = Annotated[str | None, typer.Option(help="auto (the default), triton, cpu or reference.")]
Threads = Annotated[int | None, typer.Option(help="Threads for the CPU kernels.")]

# Only worker processes import these, so their absence would otherwise surface late and obscurely.
_WORKER_PACKAGES = ("torch", "numba")


def serve(**settings: Any) -> None:
    with server_extra("serving"):
        from gridwarp_service.server.serve import serve
    serve(**_given(settings))


@contextmanager
def open_service(
    url: str | None,
    api_key: str | None,
    tls_files: tuple[Path | None, Path | None, Path | None],
    timeout: float | None,
    **settings: Any,
) -> Iterator[CallSender]:
    """Connect to the server at `url`, or if that is None start a local service with `settings`.

    `tls_files` are the authorities to trust, the client's certificate and its key.
    """
    settings = _given(settings)
    if url is None:
        if any(tls_files) or timeout is not None:
            flags = "--ca-file, --cert-file, --key-file and --timeout"
            raise InvalidInputError(f"{flags} are for a server. Give its --url.")
        with server_extra("running without --url"):
            from gridwarp_service.server.local import LocalService
        with LocalService(**settings) as service:
            # A plain int turns off the wait for a restart, which a local service never gets.
            yield BlockingSender(service.send, RetryPolicy(int(DEFAULT_RETRIES)))
    elif settings:
        name = next(iter(settings))
        raise InvalidInputError(f"--{name} is the server's to choose. Leave it out with --url.")
    else:
        with closing(connect(Endpoint(url, timeout, api_key, *tls_files))) as transport:
            yield BlockingSender(transport.send, RetryPolicy(DEFAULT_RETRIES, timeout))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the flags that were left out, so that GRIDWARP_* variables can fill them in."""
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def server_extra(purpose: str) -> Iterator[None]:
    """Guard imports of the service, so that a missing package gives the command to install it."""
    detail = f"{purpose} needs the `server` extra: pip install 'gridwarp[server]'"
    if not all(map(find_spec, _WORKER_PACKAGES)):
        raise GridwarpError(detail, code="missing_extra")
    try:
        from gridwarp_service.logs import quiet_libraries

        quiet_libraries()
        yield
    except ModuleNotFoundError as error:
        raise GridwarpError(f"{detail} ({error})", code="missing_extra") from None
