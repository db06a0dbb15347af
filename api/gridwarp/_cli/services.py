"""Reach a service: a remote one, or the server's own code, which is loaded only when needed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarp._cli.flags import FlagGroup
from gridwarp._client.sending import DEFAULT_RETRIES, BlockingSender, CallSender, RetryPolicy
from gridwarp._transports import connect
from gridwarp._transports.endpoint import LOCAL, Endpoint
from gridwarp._transports.local import LocalTransport, needing_the_service
from gridwarp.contract import tracing
from gridwarp.contract.errors import InvalidInputError

Url = Annotated[
    str | None,
    typer.Option(help="A server for the work: http(s)://, grpc(s):// or unix://. Default: here."),
]
ApiKey = Annotated[str | None, typer.Option(envvar="GRIDWARP_API_KEY", help="The server's key.")]
CaFile = Annotated[Path | None, typer.Option(help="PEM certificates to trust for the server.")]
CertFile = Annotated[Path | None, typer.Option(help="Our own PEM certificate, for mutual TLS.")]
KeyFile = Annotated[Path | None, typer.Option(help="Its PEM key, if in a file of its own.")]
Headers = Annotated[list[str] | None, typer.Option(help="`Name: value`, to send with every call.")]
Timeout = Annotated[
    float | None, typer.Option(help="Seconds to wait for the server's answer. Default: no limit.")
]
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N,...")]
Backend = Annotated[str | None, typer.Option(help="auto (the default), triton, cpu or reference.")]
Threads = Annotated[int | None, typer.Option(help="Threads for CPU kernels and for codecs.")]


def serve(**settings: Any) -> None:
    with server_extra("serving"):
        from gridwarp_service.server.serve import serve
    serve(**_given(settings))


@dataclass(frozen=True)
class Service(FlagGroup):
    """Where a command's calls go. Each field is a flag of every command that makes calls."""

    _: KW_ONLY
    url: Url = None
    api_key: ApiKey = None
    ca_file: CaFile = None
    cert_file: CertFile = None
    key_file: KeyFile = None
    header: Headers = None
    timeout: Timeout = None
    device: Device = None
    backend: Backend = None
    threads: Threads = None

    @property
    def tls_files(self) -> list[Path]:
        return list(filter(None, [self.ca_file, self.cert_file, self.key_file]))

    @property
    def is_local(self) -> bool:
        return self.url in (None, LOCAL)

    @contextmanager
    def open(self) -> Iterator[CallSender]:
        """Connect to the server at `url`, or if there is none start a local service."""
        settings = _given({"device": self.device, "backend": self.backend, "threads": self.threads})
        if self.is_local and (self.tls_files or self.timeout is not None):
            flags = "--ca-file, --cert-file, --key-file and --timeout"
            raise InvalidInputError(f"{flags} are for a server. Give its --url.")
        if settings and not self.is_local:
            name = next(iter(settings))
            raise InvalidInputError(f"--{name} is the server's to choose. Leave it out with --url.")
        files = self.ca_file, self.cert_file, self.key_file
        key = None if self.is_local else self.api_key
        endpoint = Endpoint(self.url or LOCAL, self.timeout, key, *files, self._headers())
        with ExitStack() as stack:
            stack.callback(tracing.export_as_configured("gridwarp-cli"))
            if self.is_local:
                with server_extra("running without --url"):
                    from gridwarp_service.server.local import LocalService
                send = LocalTransport(endpoint, stack.enter_context(LocalService(**settings))).send
                # A plain int turns off the wait for a restart, which a local service never gets.
                yield BlockingSender(send, RetryPolicy(int(DEFAULT_RETRIES)))
            else:
                transport = stack.enter_context(closing(connect(endpoint)))
                yield BlockingSender(transport.send, RetryPolicy(DEFAULT_RETRIES, self.timeout))

    def _headers(self) -> dict[str, str]:
        pairs = [header.partition(":") for header in self.header or ()]
        headers = {name.strip(): value for name, colon, value in pairs if colon}
        if len(headers) < len(pairs):
            raise InvalidInputError("Give each --header once, as in --header 'X-Tenant: blue'.")
        return headers


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the flags that were left out, so that GRIDWARP_* variables can fill them in."""
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def server_extra(purpose: str) -> Iterator[None]:
    """Guard imports of the service, and silence its libraries, whose faults the user is told."""
    with needing_the_service(purpose):
        from gridwarp_service.logs import quiet_libraries

        quiet_libraries()
        yield
