"""From validated items to a job: claims memory, and puts the inputs where a worker reads them."""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from gridwarp import OverloadedError
from gridwarp.contract.calls import Arrays
from gridwarp_service import ops
from gridwarp_service.front import device_codecs
from gridwarp_service.front.codecs import holding, while_wanted
from gridwarp_service.hub.hub import Hub
from gridwarp_service.hub.scheduler import Job
from gridwarp_service.memory.budget import Claim
from gridwarp_service.ops import Item, Recipe, Source
from gridwarp_service.protocol import ArrayRef, JpegInput, Task


class Copies(NamedTuple):
    """How many times over a transport holds the request, and will hold the reply, on the heap."""

    request: int = 0
    reply: int = 0


class Work(NamedTuple):
    """A call that is ready for a worker. Threads hold all of it, as they outlast a cancellation."""

    job: Job
    items: list[Item]
    outputs: list[Arrays]
    """For each item, the shared memory that the worker writes."""
    scratch: Claim


class Preparer:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._arena = hub.arena
        self._being_made: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._listing = threading.Lock()

    def prepare(self, items: list[Item], copies: Copies, on_device: bool) -> Work:
        # By label, so that a field which serves every image is decoded and uploaded once.
        sources = {
            source.input.part: source
            for item in items
            for source in (*item.sources, item.grad)
            if source
        }
        scratch = self._claim_scratch(items, sources.values(), copies)
        outputs = list(map(self._allocate, items))
        decoded: dict[str, memoryview] = {}
        files = {
            item.image.part: self._hand_over(item, decoded)
            for item in while_wanted(items)
            if on_device
        }
        for label in while_wanted(label for label in sources if label not in decoded):
            decoded[label] = self.decode(sources[label])
        tasks, arrays = [], [np.asarray(values) for values in decoded.values()]
        for item, written in zip(items, outputs, strict=True):
            item.result.output.check_values(item.image.view(decoded[item.image.part]))
            task = self._task(item, decoded, written)
            if on_device:
                quality = device_codecs.quality_for(item)
                task = task._replace(jpeg_input=files[item.image.part], jpeg_quality=quality)
            tasks.append(task)
            arrays += written.values()
        nbytes = sum(array.nbytes for array in arrays)
        work = ops.most_work(items) + device_codecs.work_of(tasks)
        return Work(Job(tasks, nbytes, work, (arrays, scratch)), items, outputs, scratch)

    def _claim_scratch(
        self, items: Sequence[Item], sources: Collection[Source], copies: Copies
    ) -> Claim:
        """Claim all that the later stages need, so that none of them has to refuse."""
        uploads = [source for source in sources if not source.field_id]
        to_decode = [source for source in uploads if not self.is_ready(source)]
        nbytes = ops.scratch_bytes(items, to_decode, self._hub.status.host_backend, copies.reply)
        self._arena.check_fits(
            nbytes
            + (1 + copies.request) * sum(len(source.data) for source in uploads)
            + sum(source.input.nbytes for source in to_decode)
            + sum(item.result_bytes for item in items)
        )
        return self._arena.budget.claim(nbytes)

    def _allocate(self, item: Item) -> Arrays:
        arrays = item.result.arrays.items()
        return {name: array.view(self._arena.empty((array.nbytes,)).data) for name, array in arrays}

    def decode(self, source: Source) -> memoryview:
        """A source's values, in shared memory."""
        if source.recipe:
            return self._make(source, source.recipe)
        if self.is_ready(source):
            return source.data[source.input.offset :][: source.input.nbytes]
        buffer = self._arena.empty((source.input.nbytes,))
        # Only lent: when libpng gives up on a file, imagecodecs never lets go of its output.
        source.input.decode_into(self._arena.lend(buffer))
        return buffer.data

    def _make(self, source: Source, recipe: Recipe) -> memoryview:
        """A video's first frames come together, and wait for one of them to make their map."""
        with self._listing:
            lock = self._being_made.setdefault(recipe.id, threading.Lock())
        with holding(lock):
            if stored := self._hub.fields.find(recipe.id):
                return stored.values.data
            buffer = self._arena.empty((source.input.nbytes,)).data
            for _ in while_wanted(recipe.make(buffer)):
                pass
            if len(buffer) <= self._arena.regions.maps:
                with suppress(OverloadedError):  # It is only a cache.
                    self._hub.fields.put(recipe.id, buffer, source.input.detached())
            return buffer

    def _hand_over(self, item: Item, decoded: dict[str, memoryview]) -> JpegInput | None:
        """Leave an image for the worker to decode, if it can."""
        if item.grad or item.image.format != "jpeg":
            return None
        buffer = self._arena.empty((item.image.nbytes,)).data
        if file := device_codecs.hand_over(item, buffer):
            decoded[item.image.part] = buffer
        return file

    def has_nothing_to_read(self, item: Item) -> bool:
        """Whether preparing it touches no values, and so is quicker than the trip to a thread."""
        is_checked = item.result.output.final_dtype == np.float16
        return not (item.grad or is_checked) and all(map(self.is_ready, item.sources))

    def is_ready(self, source: Source) -> bool:
        """Whether a worker can read the values where they lie."""
        return source.input.offset is not None and self._arena.holds(source.data)

    def _task(self, item: Item, decoded: Mapping[str, memoryview], outputs: Arrays) -> Task:
        def locate(source: Source) -> ArrayRef:
            ref = self._arena.locate(source.input.view(decoded[source.input.part]))
            return ref._replace(field_id=source.field_id)

        return Task(
            item.plan.kernel,
            tuple(map(locate, item.sources)),
            item.plan.keywords,
            {name: self._arena.locate(array) for name, array in outputs.items()},
            locate(item.grad) if item.grad else None,
        )
