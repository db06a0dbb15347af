"""Give a command a flag for each option in its op's schema, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable, Container
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from gridwarp.contract.options import Options
from gridwarp.contract.schema import Schema
from gridwarp.contract.small_arrays import RANKS
from gridwarp.contract.spelling import choices_of, spell

Command = Callable[..., None]

_CLI_DESCRIPTIONS = {
    "format": "The result's format. Left out, the output's name tells, or in a folder the image's."
}


def flags_from(
    schema: type[Schema], runner: Command | None = None, without: Container[str] = ()
) -> Callable[[Command], Command]:
    """Show typer a command's `**flags` as `schema`'s fields and `runner`'s keyword-only parameters.

    The fields' values arrive as a form would carry them, or as None, and the schema validates them.
    """
    shared = inspect.signature(runner).parameters.values() if runner else ()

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
    is_switch = field.annotation is bool
    description = _CLI_DESCRIPTIONS.get(name, field.description or "")
    if choices := ", ".join(choices_of(field.annotation)):
        description += f" Choices: {choices}."
    if name in RANKS:
        description += " Numbers, or an .npy, .json, .txt or .csv file."
    if field.default is not None:
        description += f" Default: {spell(field.default)}."
    option = typer.Option(help=description)
    annotation: Any = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
