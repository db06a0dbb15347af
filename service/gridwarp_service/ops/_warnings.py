"""Options that change neither a result's pixels nor how they are shown, but were meant to."""

from collections.abc import Iterator

from gridwarp import RequestWarning
from gridwarp.contract.options import ResizeOptions
from gridwarp.contract.schema import Schema


def find_warnings(options: Schema) -> Iterator[RequestWarning]:
    if isinstance(options, ResizeOptions) and any(options.fill) and options.fit != "pad":
        yield RequestWarning("fill_without_pad", "A resize uses `fill` only with `fit=pad`.")
