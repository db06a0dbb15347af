"""The commands and their arguments."""

from pathlib import Path
from typing import Annotated

import typer

from gridwarp._cli import inspection, jobs, services
from gridwarp._cli.output import escape, write_line
from gridwarp._cli.services import Backend, Device, Threads
from gridwarp.contract.ops import FLOW_OPS, FLOW_VIEW, OPS

app = typer.Typer(
    help="Warp and resize images on GPUs and CPUs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Loading rich would double the time that --help takes.
)

Host = Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")]
Port = Annotated[int | None, typer.Option(help="The port for REST. Default: 8000.")]
GrpcPort = Annotated[int | None, typer.Option(help="The port for gRPC. Default: 50051.")]
Fronts = Annotated[
    int | None, typer.Option(help="Processes that serve the ports. Default: one per four threads.")
]
Codecs = Annotated[
    str | None, typer.Option(help="host (the default), or device: workers decode and encode JPEG.")
]
# A key itself is never a flag, since every user of a machine can read its command lines.
ApiKeyFile = Annotated[
    Path | None, typer.Option(help="Keys that callers must send, one a line. Or GRIDWARP_API_KEY.")
]
TlsCertFile = Annotated[Path | None, typer.Option(help="A PEM certificate: TLS on both ports.")]
TlsKeyFile = Annotated[Path | None, typer.Option(help="Its PEM key, if in a file of its own.")]
TlsClientCaFile = Annotated[
    Path | None, typer.Option(help="Admit only clients with a certificate from these authorities.")
]
LogFormat = Annotated[
    str | None, typer.Option(help="json, text, or auto (the default): text on a terminal.")
]
LogLevel = Annotated[str | None, typer.Option(help="debug, info (the default), warning or error.")]


@app.command()
def serve(
    host: Host = None,
    port: Port = None,
    grpc_port: GrpcPort = None,
    device: Device = None,
    backend: Backend = None,
    threads: Threads = None,
    fronts: Fronts = None,
    api_key_file: ApiKeyFile = None,
    tls_cert_file: TlsCertFile = None,
    tls_key_file: TlsKeyFile = None,
    tls_client_ca_file: TlsClientCaFile = None,
    log_format: LogFormat = None,
    log_level: LogLevel = None,
    codecs: Codecs = None,
) -> None:
    """Run the server. Each setting is also a GRIDWARP_* variable, such as GRIDWARP_PORT."""
    services.serve(**locals())


@app.command()
def doctor(device: Device = None, as_json: inspection.AsJson = False) -> None:
    """Check that this host can serve. It starts a server, tries every op and times a few."""
    with services.server_extra("doctor"):
        from gridwarp_service.server.doctor.examination import examine
    typer.echo("Examining this host. A first run compiles kernels, which takes a while.", err=True)
    report = examine(device)
    text = "\n".join(map(escape, report.as_text().split("\n")))
    write_line(report.model_dump_json() if as_json else text)
    if not report.ok:
        raise typer.Exit(1)


for op in (*OPS.values(), *FLOW_OPS.values()):
    app.command(op.route, help=f"{op.summary}. {op.description}")(jobs.command_for(op))
app.command()(inspection.inspect)
app.command(help=f"{FLOW_VIEW.summary}. {FLOW_VIEW.description}")(inspection.flow_view)
