"""The commands and their arguments."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarp import _files
from gridwarp._calls import Call, Transport
from gridwarp._cli import services
from gridwarp._cli.flags import flags_from
from gridwarp._schemas import ResizeOptions, WarpOptions

app = typer.Typer(
    help="Warp and resize images on GPUs and CPUs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Loading rich would double the time that --help takes.
)

Image = Annotated[Path, typer.Argument(help="The image: PNG, JPEG, npy or npz.")]
Flow = Annotated[Path, typer.Argument(help="The flow: .flo, npy or npz.")]
Output = Annotated[
    Path, typer.Option("--output", "-o", help="The file to write: .png, .jpg, .npy or .npz.")
]
Url = Annotated[
    str | None, typer.Option(help="A server to send the job to. Left out, the job runs here.")
]
Host = Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")]
Port = Annotated[int | None, typer.Option(help="The port to listen on. Default: 8000.")]
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N,...")]
Backend = Annotated[str | None, typer.Option(help="auto (the default), triton, cpu or reference.")]
Threads = Annotated[int | None, typer.Option(help="Threads for the CPU kernels.")]


@app.command()
def serve(
    host: Host = None,
    port: Port = None,
    device: Device = None,
    backend: Backend = None,
    threads: Threads = None,
) -> None:
    """Run the server. Each setting is also a GRIDWARP_* variable, such as GRIDWARP_PORT."""
    services.serve(host=host, port=port, device=device, backend=backend, threads=threads)


@app.command()
@flags_from(WarpOptions)
def warp(
    image: Image,
    flow: Flow,
    output: Output,
    url: Url = None,
    device: Device = None,
    backend: Backend = None,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Warp an image by an optical flow: out[y, x] = image[y + v, x + u]."""
    call = Call.prepare("warp", WarpOptions, _for(output, options), image=image, flow=flow)
    _run(call, output, services.open_service(url, device=device, backend=backend, threads=threads))


@app.command()
@flags_from(ResizeOptions)
def resize(
    image: Image,
    output: Output,
    url: Url = None,
    device: Device = None,
    backend: Backend = None,
    threads: Threads = None,
    **options: Any,
) -> None:
    """Resize an image to --width and --height, or by --scale."""
    call = Call.prepare("resize", ResizeOptions, _for(output, options), image=image)
    _run(call, output, services.open_service(url, device=device, backend=backend, threads=threads))


def _for(output: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Have the service write the output's own format, so that the result is encoded once."""
    return options | {"format": options["format"] or _files.format_of(output)}


def _run(call: Call, output: Path, service: AbstractContextManager[Transport]) -> None:
    with service as transport:
        reply = transport.run(call.op, call.parts, call.options.to_form())
    _files.write_whole(output, reply.content)
