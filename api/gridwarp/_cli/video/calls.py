"""Make an op's call for each frame, a few at a time."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

from numpy.typing import NDArray
from tqdm import tqdm

from gridwarp._cli.chains import part_of
from gridwarp._cli.fields import store_shared_fields
from gridwarp._cli.output import unseen_warnings
from gridwarp._cli.video.geometry import Geometry
from gridwarp._client.inputs import load_part
from gridwarp._client.mapping import pipeline
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import CallSender, finish
from gridwarp.contract import npy
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import GridwarpError, InvalidInputError, RequestWarning
from gridwarp.contract.ops import OPS, Op
from gridwarp.contract.options import FieldOptions, Options

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

NOT_FOR_ONE_FILE = "mask", "return_matrix", "quality", "subsampling"
NOT_FOR_VIDEO = *NOT_FOR_ONE_FILE, "format", "precision", "out_layout", "mean", "std"
_ON_VALUES = Options.model_fields.keys() - FieldOptions.model_fields.keys()


def refuse_flags(names: Iterable[str], given: Mapping[str, Any], output: str) -> None:
    """Refuse those of a command's parts and options that this kind of output cannot take."""
    asked = {part_of(name) for name, value in given.items() if value}
    if name := next((name for name in names if name in asked), None):
        raise InvalidInputError(f"--{name.replace('_', '-')} is not for {output}. Leave it out.")


def targets_of(op: Op) -> tuple[str, ...]:
    """Name what a chain moves beside its image, which no video has a place for."""
    return ("labels", "points", "boxes") if op.gives == "targets" else ()


def changing_size() -> InvalidInputError:
    detail = "The frames change their size. Give the result a --width and a --height."
    return InvalidInputError(detail, code="unwritable_result")


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Start a refusal with the name of the frame that it is about."""
    try:
        yield
    except GridwarpError as error:
        error.args = (f"{name}: {error}",)
        raise


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], concurrency: int
) -> Iterator[Outcome]:
    """Do as `map` does, on a few items at a time."""
    rows = ({"item": each} for each in items)
    for outcome in pipeline(rows, itemgetter("item"), work, concurrency):
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome


class FrameCalls:
    """The calls of one command. Threads may share it."""

    def __init__(
        self,
        op: Op,
        sender: CallSender,
        shared: Mapping[str, Any],
        options: Mapping[str, Any],
        columns: Mapping[str, Sequence[Any]],
    ) -> None:
        """Upload the `shared` parts' fields. `columns` has what differs from frame to frame."""
        loaded = {name: load_part(path, part_of(name)) for name, path in shared.items()}
        self.op, self.options, self.columns, self._sender = op, options, columns, sender
        self._arguments = {**options, **loaded, **store_shared_fields(sender, op, loaded, options)}
        self._warnings: dict[str, RequestWarning] = {}

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.op, self._arguments | self._own(0))

    def send(self, index: int | None, is_draft: bool = False, **arguments: Any) -> Reply:
        """Run the op with this row of the columns, or with None leave the image where it is.

        With `is_draft`, a PNG may come uncompressed.
        """
        if index is None:
            given = {k: v for k, v in self._arguments.items() if k in _ON_VALUES}
            call = PreparedCall.of(OPS["resize"], given | arguments | {"scale": 1}, copy=False)
        else:
            given = self._arguments | self._own(index)
            call = PreparedCall.of(self.op, given | arguments, copy=False)
        reply = finish(self._sender.send(call._replace(wants_drafts=is_draft)))
        self._warnings |= {warning.code: warning for warning in reply.warnings}
        return reply

    def array(self, index: int | None, **arguments: Any) -> NDArray[Any]:
        """Do as `send` does, and give the result as a read-only array."""
        return npy.view(self.send(index, format="npy", **arguments).files[0].content)

    def with_progress(self, frames: Iterable[Item], total: int) -> Iterator[Item]:
        """Yield the frames under a progress bar, and print the calls' warnings as they come."""
        warned = set[str]()
        with tqdm(total=total, unit="frame", disable=None, leave=False) as progress:
            for frame in frames:
                for line in unseen_warnings(list(self._warnings.values()), warned):
                    progress.write(line, sys.stderr)
                yield frame
                progress.update()

    def _own(self, index: int) -> dict[str, Any]:
        return {name: column[index] for name, column in self.columns.items()}
