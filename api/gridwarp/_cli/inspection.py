"""The commands that look at one file. They need the service's readers, but start no service."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gridwarp._cli.flags import flags_from
from gridwarp._cli.output import write_file, write_line
from gridwarp._cli.overwrites import Inputs
from gridwarp._cli.services import server_extra
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.options import FlowViewOptions, Options

AnyPath = Annotated[Path, typer.Argument(help="An image or a field, in any format that is read.")]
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
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def inspect(
    file: AnyPath,
    is_field: Kind = None,
    key: Key = None,
    layout: LayoutFlag = None,
    vector_axis: VectorAxisFlag = None,
    as_json: AsJson = False,
) -> None:
    """Print what a file is understood to be: format, size, dtype, range and share unknown."""
    options = Options.parse(
        {"image_key": key, "field_key": key, "layout": layout, "vector_axis": vector_axis}
    )
    with server_extra("inspect"):
        from gridwarp_service.server.inspection import summarise
    summary = summarise(memoryview(file.read_bytes()), options, is_field=is_field)
    if as_json:
        write_line(json.dumps(summary))
    else:
        for name, text in _spell(summary).items():
            write_line(f"{name.replace('_', ' '):<18}{text}")


@flags_from(FlowViewOptions)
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


def _spell(summary: Mapping[str, Any]) -> dict[str, Any]:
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
