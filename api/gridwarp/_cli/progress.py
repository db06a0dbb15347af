"""The progress bar of a run over many files, the lines on those that fail, and its exit code."""

import sys
from collections.abc import Iterable
from typing import Self

import typer

from gridwarp._cli.output import spell_message, unseen_warnings
from gridwarp.contract.errors import AuthenticationError, GridwarpError, RequestWarning

_ALL_FAILED, _SOME_FAILED = 1, 3


class Progress:
    """A block in which `total` files or lines each end. It raises `typer.Exit` if any failed."""

    def __init__(self, total: int, unit: str) -> None:
        from tqdm import tqdm

        self.written = self._passed_over = self._failed = 0
        self._total, self._unit = total, unit
        self._warned: set[str] = set()
        self._bar = tqdm(total=total, unit=unit, disable=None, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._bar.close()
        if kind:
            return
        if self._passed_over:
            self._say(f"{self.of_all(self._passed_over)} were finished before.")
        if self._failed:
            self._say(f"{self.of_all(self._failed)} failed.")
            raise typer.Exit(_ALL_FAILED if self._failed == self._total else _SOME_FAILED)

    def of_all(self, count: int) -> str:
        return f"{count} of {self._total} {self._unit}s"

    def succeed(self, warnings: Iterable[RequestWarning]) -> None:
        for line in unseen_warnings(warnings, self._warned):
            self._bar.write(line, sys.stderr)
        self.written += 1
        self._bar.update()

    def pass_over(self) -> None:
        self._passed_over += 1
        self._bar.update()

    def fail(self, which: object, reason: str) -> None:
        self._say(f"{which}: {reason.removeprefix(f'{which}: ')}")
        self._failed += 1
        self._bar.update()

    def _say(self, text: str) -> None:
        self._bar.write(spell_message(text), sys.stderr)


def concerns_every_file(fault: object) -> bool:
    is_unreachable = isinstance(fault, GridwarpError) and fault.code == "unreachable"
    return is_unreachable or isinstance(fault, AuthenticationError)
