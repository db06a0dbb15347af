"""Give a command a flag for each option in its op's schema, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from gridwarp._schemas import Options, spell

Command = Callable[..., None]

_CLI_DESCRIPTIONS = {"format": "The result's format. Left out, the output's name tells."}


def flags_from(schema: type[Options]) -> Callable[[Command], Command]:
    """Show typer the command's `**options` as one keyword for each field of `schema`.

    Values arrive as a form would carry them, or as None, and the schema validates them.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [_flag(name, field) for name, field in schema.model_fields.items()]
        # The op's own options come before those that every op has.
        flags.sort(key=lambda flag: flag.name in Options.model_fields)
        vars(command)["__signature__"] = signature.replace(parameters=own + flags)
        return command

    return decorate


def _flag(name: str, field: FieldInfo) -> inspect.Parameter:
    is_switch = field.annotation is bool
    description = _CLI_DESCRIPTIONS.get(name, field.description or "")
    if choices := ", ".join(_choices(field.annotation)):
        description += f" Choices: {choices}."
    if not field.is_required() and field.default is not None:
        description += f" Default: {spell(field.default)}."
    option = typer.Option(help=description)
    annotation: Any = Annotated[bool | None, option] if is_switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _choices(annotation: object) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for argument in get_args(annotation):
            yield from _choices(argument)
