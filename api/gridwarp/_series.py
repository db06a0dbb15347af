"""The calls of one `map`: what changes from image to image, and what all of them share."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import cached_property
from typing import Any

from gridwarp._calls import PreparedCall, split_arguments
from gridwarp._inputs import is_source, to_upload
from gridwarp._pipelining import FAULTS
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import Op


class Series:
    """Sorts `map`'s arguments, and refuses bad ones before the first image is taken."""

    def __init__(
        self, op: Op, arguments: Mapping[str, Any], concurrency: int, return_exceptions: bool
    ) -> None:
        if concurrency < 1:
            raise InvalidInputError("`concurrency` must be 1 or more.", code="invalid_option")
        sources, self._keywords = split_arguments(op, arguments)
        op.options.parse(self._keywords)
        self.columns = {part: source for part, source in sources.items() if _is_column(source)}
        if "image" not in self.columns:
            kind = type(sources["image"]).__name__
            raise TypeError(f"`images` must be an iterable of images, not one {kind}.")
        self.concurrency = concurrency
        self._return_exceptions = return_exceptions
        self._op = op
        self._shared = {part: sources[part] for part in sources.keys() - self.columns.keys()}

    def prepare(self, row: Mapping[str, Any]) -> PreparedCall:
        return PreparedCall.of(self._op, {**row, **self._read_once, **self._keywords}).lossless()

    def checked(self, outcome: Any) -> Any:
        """An image's result, or its error: returned if the caller asked for that, else raised."""
        if isinstance(outcome, FAULTS) and not self._return_exceptions:
            raise outcome
        return outcome

    @cached_property
    def _read_once(self) -> dict[str, Any]:
        return {
            part: to_upload(source, part) if is_source(source) else source
            for part, source in self._shared.items()
        }


def _is_column(source: object) -> bool:
    return isinstance(source, Iterable | AsyncIterable) and not is_source(source)
