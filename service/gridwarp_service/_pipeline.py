"""A request's way, whichever transport it came by: validate, decode, compute, encode."""

import asyncio
import io
import math
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp_service._arena import Arena
from gridwarp_service._formats import Output
from gridwarp_service._protocol import Task
from gridwarp_service._request import Item, Request, Source, validate
from gridwarp_service._scheduler import Job, Scheduler
from gridwarp_service._settings import Settings


class Reply(NamedTuple):
    """An encoded result, and the headers that say how it was made."""

    content: bytes
    media_type: str
    headers: dict[str, str]


class _Result(NamedTuple):
    """The shared memory that a worker fills for one image, and the file that it will become."""

    output: Output
    image: NDArray[Any]
    mask: NDArray[np.bool_] | None

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """By the names that the kernel library gives its outputs."""
        return {"out": self.image} | ({} if self.mask is None else {"mask": self.mask})


class Pipeline:
    """Takes requests to replies. Whatever touches pixels runs off the event loop."""

    def __init__(
        self, settings: Settings, arena: Arena, scheduler: Scheduler, codecs: Executor
    ) -> None:
        self._settings = settings
        self._arena = arena
        self._scheduler = scheduler
        self._codecs = codecs

    async def run(self, request: Request) -> Reply:
        """Answer a request, or raise the `GridwarpError` that says why not."""
        loop = asyncio.get_running_loop()
        began = time.perf_counter()
        job, results = await loop.run_in_executor(self._codecs, self._prepare, request)
        decoded = time.perf_counter()
        receipt = await self._scheduler.run(job)
        computed = time.perf_counter()
        content, media_type = await loop.run_in_executor(self._codecs, _encode, results)
        seconds = {
            "decode": decoded - began,
            "queue": computed - decoded - receipt.compute_seconds,
            "compute": receipt.compute_seconds,
            "encode": time.perf_counter() - computed,
        }
        headers = {
            "Server-Timing": ", ".join(f"{k};dur={1000 * v:.2f}" for k, v in seconds.items()),
            "X-Batch-Size": str(receipt.batch_size),
            "X-Backend": receipt.backend,
        }
        return Reply(content, media_type, headers)

    def _prepare(self, request: Request) -> tuple[Job, list[_Result]]:
        items = validate(request, self._settings)
        # By label, so that a field which serves every image is decoded and uploaded once.
        sources = {source.input.part: source for item in items for source in item.sources}
        self._arena.check_fits(
            sum(map(self._footprint, sources.values())) + sum(map(_result_bytes, items))
        )
        results = [self._allocate(item) for item in items]
        decoded = {label: self._decode(source) for label, source in sources.items()}

        job, locate = Job(), self._arena.locate
        for item, result in zip(items, results, strict=True):
            inputs = [decoded[source.input.part] for source in item.sources]
            item.output.check_values(inputs[0])
            outputs = {name: locate(array) for name, array in result.arrays.items()}
            job.tasks.append(
                Task(request.op.name, tuple(map(locate, inputs)), item.plan.keywords, outputs)
            )
            job.arrays += result.arrays.values()
        job.arrays += decoded.values()
        return job, results

    def _allocate(self, item: Item) -> _Result:
        output = item.output
        image = output.view(self._arena.empty((output.nbytes,)).data)
        if not output.options.mask:
            return _Result(output, image, None)
        return _Result(output, image, self._arena.empty((len(image), *item.plan.size), np.bool_))

    def _decode(self, source: Source) -> NDArray[Any]:
        if self._is_ready(source):
            return source.input.view(source.data[source.input.offset :])
        buffer = self._arena.empty((source.input.nbytes,))
        # Only lent: when libpng gives up on a file, imagecodecs never lets go of its output.
        source.input.decode_into(self._arena.lend(buffer))
        return source.input.view(buffer.data)

    def _is_ready(self, source: Source) -> bool:
        """Whether a worker can read the values where the upload left them."""
        return source.input.offset is not None and self._arena.holds(source.data)

    def _footprint(self, source: Source) -> int:
        return len(source.data) + (0 if self._is_ready(source) else source.input.nbytes)


def _result_bytes(item: Item) -> int:
    mask_bytes = item.output.shape[0] * math.prod(item.plan.size)
    return item.output.nbytes + (mask_bytes if item.output.options.mask else 0)


def _encode(results: Sequence[_Result]) -> tuple[bytes, str]:
    """One image's file, or a ZIP of several in order."""
    if len(results) == 1:
        output, image, mask = results[0]
        return output.encode(image, mask), output.media_type
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for index, (output, image, mask) in enumerate(results):
            # A ZipInfo is undated, so equal requests get equal bytes.
            entry = zipfile.ZipInfo(f"{index:04}{output.extension}")
            archive.writestr(entry, output.encode(image, mask))
    return file.getvalue(), "application/zip"
