"""The calls of one `map`: what changes from image to image, and what all of them share."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sized
from typing import Any

from gridwarp._calls import PreparedCall, split_arguments
from gridwarp._inputs import is_source, to_upload
from gridwarp._pipelining import FAULTS
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import Op
from gridwarp.contract.small_arrays import RANKS, rank_of

# Stands in for matrices, points or boxes that are yet to come, while the rest is checked.
_ANY_ARRAY = (1, 0, 0, 0, 1, 0)


class Series:
    """Sorts `map`'s arguments, and refuses bad ones before the first image is taken."""

    def __init__(
        self, op: Op, arguments: Mapping[str, Any], concurrency: int, return_exceptions: bool
    ) -> None:
        if concurrency < 1:
            raise InvalidInputError("`concurrency` must be 1 or more.", code="invalid_option")
        sources, self._keywords = split_arguments(op, arguments)
        arrays = {k: v for k, v in self._keywords.items() if k in RANKS and _is_array_column(k, v)}
        self._keywords = {k: v for k, v in self._keywords.items() if k not in arrays}
        op.options.parse(self._keywords | dict.fromkeys(arrays, _ANY_ARRAY))
        self.columns = {part: each for part, each in sources.items() if _is_column(each)} | arrays
        if op.subject not in self.columns:
            kind = type(sources[op.subject]).__name__
            raise TypeError(f"`images` must be an iterable of images, not one {kind}.")
        self.concurrency = concurrency
        self._return_exceptions = return_exceptions
        self._op = op
        self._shared = {part: sources[part] for part in sources.keys() - self.columns.keys()}
        self._uploads: dict[str, Any] | None = None

    def prepare(self, row: Mapping[str, Any]) -> PreparedCall:
        return PreparedCall.lossless(self._op, {**row, **self._read_once(), **self._keywords})

    def checked(self, outcome: Any) -> Any:
        """An image's result, or its error: returned if the caller asked for that, else raised."""
        if isinstance(outcome, FAULTS) and not self._return_exceptions:
            raise outcome
        return outcome

    def _read_once(self) -> dict[str, Any]:
        # In Python 3.11 a `cached_property` has one lock for all, which a child could inherit held.
        if self._uploads is None:
            self._uploads = {
                part: to_upload(source, part) if is_source(source) else source
                for part, source in self._shared.items()
            }
        return self._uploads


def _is_column(source: object) -> bool:
    return isinstance(source, Iterable | AsyncIterable) and not is_source(source)


def _is_array_column(name: str, value: object) -> bool:
    if isinstance(value, Sized):
        return rank_of(value) > RANKS[name]
    return isinstance(value, Iterable | AsyncIterable)
