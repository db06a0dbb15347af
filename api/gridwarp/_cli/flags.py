"""Groups of flags that commands share, and the refusal of an unknown flag with advice."""

import re
from dataclasses import dataclass, fields
from typing import Any, Self

from typer.core import TyperCommand

from gridwarp._cli.output import escape
from gridwarp.contract.ops import ALL_OPS
from gridwarp.contract.suggestions import advise


@dataclass(frozen=True)
class FlagGroup:
    """Each field of a subclass is a flag."""

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> Self:
        """Remove the group's own from a command's flags."""
        return cls(**{field.name: flags.pop(field.name, None) for field in fields(cls)})


class OpCommand(TyperCommand):
    """An op's command. typer's own would offer any flag that looks alike."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_value = {
            flag: not getattr(parameter, "is_flag", False)
            for parameter in self.get_params(ctx)
            for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        words = iter(args)
        for word in words:
            if word == "--":
                break
            if word.startswith("--") and (flag := word.partition("=")[0]) not in takes_value:
                ctx.fail(
                    escape(f"No such option: {flag[:80]}.{self._advise(flag, [*takes_value])}")
                )
            if word.startswith("-") and takes_value.get(word):
                next(words, None)
        return super().parse_args(ctx, args)

    def _advise(self, flag: str, parameters: list[str]) -> str:
        op = next(op for op in ALL_OPS if op.route == self.name)
        spellings = {
            each.lstrip("-").replace("-", "_"): each if each.startswith("-") else each.upper()
            for each in parameters
        }
        elsewhere = {k: v for k, v in op.places_of_names().items() if k != "field_id"}
        advice = advise(flag[2:], spellings, elsewhere)
        return re.sub(r"`(\w+)`", lambda name: _spell(name[1], spellings), advice)


def _spell(name: str, spellings: dict[str, str]) -> str:
    spelt = spellings.get(name, f"--{name.replace('_', '-')}")
    return spelt if spelt.startswith("-") else f"the argument {spelt}"
