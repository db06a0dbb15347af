"""The commands and their flags. An op's flags are built from its schema."""

import inspect
import json
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from pydantic.fields import FieldInfo

from gridwarp._cli import datasets, jobs, services
from gridwarp._cli.flags import OpCommand
from gridwarp._cli.output import Inputs, escape, write_file, write_line
from gridwarp._cli.services import Backend, Device, Service, Threads, server_extra
from gridwarp._cli.video.flags import VideoFlags
from gridwarp.contract.chains import STEP_PARTS
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import CAMERA_PARTS, CHAIN, FLOW_OPS, FLOW_VIEW, OPS, Op
from gridwarp.contract.options import FlowViewOptions, Options
from gridwarp.contract.schema import Schema
from gridwarp.contract.spelling import RANKS, choices_of, spell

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
Socket = Annotated[
    Path | None, typer.Option(help="A Unix socket too, on which pixels cross in shared memory.")
]
SocketMode = Annotated[
    str | None, typer.Option(help="Who may use it: 660 for its group. Default: 600, its owner.")
]
Fronts = Annotated[
    int | None,
    typer.Option(
        help="Processes that serve the ports. Default: one per 4 threads and 4 GiB, up to 8."
    ),
]
Codecs = Annotated[
    str | None, typer.Option(help="host (the default), or device: workers decode and encode JPEG.")
]
# The server's keys are never a flag, since every user of a machine can read its command lines.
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

ImagePaths = Annotated[
    Path, typer.Argument(help="An image, a volume, a video, or a folder of images.")
]
FieldPaths = Annotated[
    Path, typer.Argument(help="One file for all images, or a folder with one each.")
]
FlowPaths = Annotated[Path, typer.Argument(help="A flow, or a folder of them.")]
AnyPath = Annotated[Path, typer.Argument(help="An image, a field or a camera's calibration.")]
FlowPath = Annotated[Path, typer.Argument(help="The flow, in any format that is read.")]
PngPath = Annotated[Path, typer.Option("--output", "-o", help="The PNG file to write.")]
Kind = Annotated[
    bool | None,
    typer.Option("--field/--image", help="What to read it as. Left out, its content tells."),
]
Key = Annotated[str | None, typer.Option(help="Which array to read, where the file holds several.")]
LayoutFlag = Annotated[str | None, typer.Option(help=Options.model_fields["layout"].description)]
VectorAxisFlag = Annotated[
    str | None, typer.Option(help="Where a field's vectors are: first or last.")
]
JobsFile = Annotated[
    str,
    typer.Argument(
        help='JSON lines like {"op": "resize", "image": "a.jpg", "width": 9, "output": "b.jpg"}.'
    ),
]
RayAddress = Annotated[
    str | None, typer.Option(help="Run on the Ray cluster at this address, or `auto`.")
]
LinesInFlight = Annotated[
    int | None, typer.Option(min=1, help="Lines in flight for each worker. Default: by its cores.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

Command = Callable[..., None]

_CLI_DESCRIPTIONS = {
    "format": "The result's format. Left out, the output's name tells, or in a folder the image's.",
    "steps": "A JSON file, or its text. A step names its flow, map, grid or camera by its path.",
}


def _flags_from(
    schema: type[Schema], *runners: Callable[..., object], without: Container[str] = ()
) -> Callable[[Command], Command]:
    """Give a command a flag for each of `schema`'s fields and `runners`' keyword-only parameters.

    typer reads them from the signature, and passes them as keywords. A field's value arrives as
    text, a bool or None, and the command validates it with the schema.
    """
    shared = [p for runner in runners for p in inspect.signature(runner).parameters.values()]

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        fields = schema.model_fields
        # The op's own options come before those that every op has.
        names = sorted(fields, key=lambda name: name in Options.model_fields)
        flags = [_flag(name, fields[name]) for name in names]
        flags += [p for p in shared if p.kind is p.KEYWORD_ONLY and p.name not in without]
        flags.sort(key=lambda flag: flag.name != "output")
        vars(command)["__signature__"] = signature.replace(parameters=own + flags)
        return command

    return decorate


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    is_switch = field.annotation in (bool, bool | None)
    description = _CLI_DESCRIPTIONS.get(name, field.description or "")
    if choices := ", ".join(choices_of(field.annotation)):
        description += f" Choices: {choices}."
    if name in RANKS:
        description += " Numbers, or an .npy, .json, .txt, .csv or .tsv file."
    if field.default is not None:
        description += f" Default: {spell(field.default)}."
    option = typer.Option(help=description)
    annotation: Any = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _command_for(op: Op) -> Command:
    """Build an op's command, with an argument for each required part and flags for the rest."""

    def command(**arguments: Any) -> None:
        paths = {part: arguments.pop(part, None) for part in op.parts}
        jobs.run(op, {part: path for part, path in paths.items() if path is not None}, **arguments)

    def parameter(part: str) -> inspect.Parameter:
        kind, is_required = inspect.Parameter.POSITIONAL_OR_KEYWORD, part in op.required_parts
        annotation: Any
        if part == "image" and not is_required:
            annotation = Annotated[Path | None, *get_args(ImagePaths)[1:]]
        elif part == "labels":
            flag = typer.Option(help=f"{op.parts[part]}. A file, or a folder.")
            annotation = Annotated[list[Path] | None, flag]
        elif part in CAMERA_PARTS:
            flag = typer.Option(help=f"{op.parts[part]}. A folder has one for each image.")
            annotation = Annotated[str | None, flag]
        elif is_required:
            annotation = (
                FlowPaths if op.gives == "flow" else ImagePaths if part == "image" else FieldPaths
            )
        else:
            flag = typer.Option(help=f"{op.parts[part]}: a file, or a folder.")
            annotation = Annotated[Path | None, flag]
        default = inspect.Parameter.empty if is_required else None
        return inspect.Parameter(part, kind, default=default, annotation=annotation)

    parts = [part for part in op.parts if op is not CHAIN or part not in STEP_PARTS]
    vars(command)["__signature__"] = inspect.Signature(list(map(parameter, parts)))
    if op.gives == "flow":
        return _flags_from(op.options, jobs.run, Service, without=["skip_frame"])(command)
    return _flags_from(op.options, jobs.run, VideoFlags, Service)(command)


@app.command()
def serve(
    host: Host = None,
    port: Port = None,
    grpc_port: GrpcPort = None,
    socket: Socket = None,
    socket_mode: SocketMode = None,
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
def doctor(device: Device = None, as_json: AsJson = False) -> None:
    """Check that this host can serve. It starts a server, tries every op and times a few."""
    with server_extra("doctor"):
        from gridwarp_service.server.doctor.examination import examine
    typer.echo("Examining this host. A first run compiles kernels, which takes a while.", err=True)
    report = examine(device)
    text = "\n".join(map(escape, report.as_text().split("\n")))
    write_line(report.model_dump_json() if as_json else text)
    if not report.ok:
        raise typer.Exit(1)


for op in (*OPS.values(), CHAIN, *FLOW_OPS.values()):
    app.command(op.route, cls=OpCommand, help=f"{op.summary}. {op.description}")(_command_for(op))


@app.command()
@_flags_from(Schema, Service)
def run(
    file: JobsFile, ray: RayAddress = None, concurrency: LinesInFlight = None, **flags: Any
) -> None:
    """Do a file of calls, one a line. When it runs again, finished lines are passed over."""
    datasets.run(file, Service(**flags), concurrency, ray)


@app.command("inspect")
def inspect_file(
    file: AnyPath,
    is_field: Kind = None,
    key: Key = None,
    layout: LayoutFlag = None,
    vector_axis: VectorAxisFlag = None,
    as_json: AsJson = False,
) -> None:
    """Print what a file is understood to be: its format, size and values, or its cameras."""
    options = Options.parse(
        {"image_key": key, "field_key": key, "layout": layout, "vector_axis": vector_axis}
    )
    with server_extra("inspect"):
        from gridwarp_service.server.inspection import summarise
    summary = summarise(memoryview(file.read_bytes()), options, is_field=is_field)
    if as_json:
        write_line(json.dumps(summary))
    elif summary["kind"] == "calibration":
        for name, text in _spell_calibration(summary):
            write_line(f"{name:<18}{escape(text)}".rstrip())
    else:
        for name, text in _spell_summary(summary).items():
            write_line(f"{name.replace('_', ' '):<18}{text}")


@app.command(cls=OpCommand, help=f"{FLOW_VIEW.summary}. {FLOW_VIEW.description}")
@_flags_from(FlowViewOptions)
def flow_view(flow: FlowPath, output: PngPath, **given: Any) -> None:
    options = FlowViewOptions.parse(given)
    if output.suffix.lower() != ".png":
        detail = f"flow-view draws a PNG. End {output.name!r} in .png."
        raise InvalidInputError(detail, code="unwritable_result")
    Inputs([flow]).protect_from(output)
    with server_extra("flow-view"):
        from gridwarp_service.formats import probe_field
        from gridwarp_service.ops.flow_view import draw
    field = probe_field(memoryview(flow.read_bytes()), "flow", options, image_size=None)
    write_file(output, draw(field, options).content)


def _spell_calibration(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each line, with an empty line before each camera."""
    yield from ((name, summary[name]) for name in ("kind", "family"))
    for camera in summary["cameras"]:
        yield "", ""
        if names := camera["names"]:
            yield "camera name", names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
        yield from _spell_camera(camera)
        if rectified := camera.get("rectified"):
            yield "rectified view", ""
            yield from ((f"  {name}", text) for name, text in _spell_camera(rectified))


def _spell_camera(camera: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    def spell_numbers(numbers: Any) -> str:
        return ", ".join(f"{number:.7g}" for number in numbers) or "none"

    for name, value in camera.items():
        if name == "size":
            yield name, "{width}×{height} (width × height)".format(**value) if value else "unstated"
        elif name in ("focal_lengths", "centre", "distortion"):
            yield name.replace("_", " "), spell_numbers(value)
        elif name == "rotation":
            yield name, "; ".join(map(spell_numbers, value))
        elif name == "part":
            yield name, ", ".join(f"{edge} {share:.2%}" for edge, share in value.items())
        elif name in ("side", "model", "skew", "refused") and value:
            yield name, str(value)


def _spell_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    spans = (
        f"{name} {span[0]:g} to {span[1]:g}" if span else f"{name} unknown"
        for name, span in summary["range"].items()
    )
    size = summary["size"]
    return {
        **summary,
        **{name: "yes" if on else "no" for name, on in summary.items() if isinstance(on, bool)},
        "size": f"{'×'.join(map(str, size.values()))} ({' × '.join(size)})",
        "range": ", ".join(spans),
        "unknown": f"{summary['unknown']:.2%}",
    }
