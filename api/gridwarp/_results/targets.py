"""A chain's result: its first target, with the others beside it."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from gridwarp._results import files
from gridwarp._results.result import Result, Traits
from gridwarp.contract.calls import File, Reply
from gridwarp.contract.chains import ChainOptions
from gridwarp.contract.formats import ARCHIVE_FORMATS
from gridwarp.contract.options import Options


class ChainResult(Result):
    """The image, or with none the first other target. An archive of it holds them all."""

    def __init__(
        self, reply: Reply, options: Options, targets: Mapping[str, tuple[File, Traits]]
    ) -> None:
        (name, (first, traits)), *later = targets.items()
        super().__init__(first.content, reply, _of(name, first, options), traits, name)
        self._others = {
            name: Result(file.content, reply, _of(name, file), traits, name)
            for name, (file, traits) in later
        }
        alone = Result(first.content, reply, self._options, traits, name)
        every = {name: alone, **self._others}
        labels = [each for name, each in every.items() if name.startswith("labels")]
        self.labels = labels if len(labels) > 1 else next(iter(labels), None)
        self.points, self.boxes = (
            every[name].numpy() if name in every else None for name in ("points", "boxes")
        )

    @property
    def content(self) -> bytes:
        if self._others and self._format in ARCHIVE_FORMATS:
            return files.encode_tensor(self._format, self._entries())
        return super().content

    def _entries(self) -> dict[str, NDArray[Any]]:
        return super()._entries() | {name: each.numpy() for name, each in self._others.items()}


def _of(name: str, file: File, asked: Options | None = None) -> Options:
    """Give the options that a target's file was written with. `asked` is for the first one."""
    if asked and name == "image":
        return asked
    has_matrix = bool(asked and asked.returns_matrix)
    return ChainOptions.unchecked(format=file.format, return_matrix=has_matrix)


def read_targets(reply: Reply, options: Options, sources: Mapping[str, Traits]) -> list[Result]:
    """Build a result for each file of the first target. Any other has as many, or one for all."""
    first = next(iter(sources))
    groups = {
        name: [file for file in reply.files if (file.target or first) == name] for name in sources
    }
    return [
        ChainResult(reply, options, {k: (v[n % len(v)], sources[k]) for k, v in groups.items()})
        for n in range(len(groups[first]))
    ]
