"""From a plan to a job: claims memory, and puts the inputs where a worker reads them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from gridwarp import OverloadedError
from gridwarp.contract.calls import Arrays
from gridwarp_service.formats import Input
from gridwarp_service.front import device_codecs
from gridwarp_service.front.codecs import holding, while_wanted
from gridwarp_service.front.plans import CallPlan, Inputs
from gridwarp_service.hub.hub import Hub
from gridwarp_service.hub.scheduler import Job
from gridwarp_service.memory.budget import Claim
from gridwarp_service.memory.clients import place_of
from gridwarp_service.ops import Recipe
from gridwarp_service.protocol import Place, pack_tasks

RoomForReply = Callable[[int, int], memoryview | None]
"""Takes the lengths of an npy reply's header and values. Gives the values' final place, or None."""


class Work(NamedTuple):
    """A call that is ready for a worker. Threads hold all of it, as they outlast a cancellation."""

    plan: CallPlan
    job: Job
    values: Inputs
    """The decoded inputs."""
    buffers: list[memoryview]
    """The shared memory that the worker writes, for each of the plan's outputs in turn."""
    scratch: Claim

    def outputs(self) -> list[Arrays]:
        """View those buffers as each item's arrays."""
        buffers = iter(self.buffers)
        return [
            {name: array.view(next(buffers)) for name, array in arrays.items()}
            for arrays in self.plan.outputs
        ]


class Preparer:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._arena = hub.arena
        self._being_made: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._listing = threading.Lock()

    def prepare(self, plan: CallPlan, inputs: Inputs, room: memoryview | None = None) -> Work:
        """Claim all that the later stages need, so that none has to refuse, and then decode.

        The plan's one output is written to `room`, if there is that.
        """
        scratch = self._arena.budget.claim(plan.scratch_bytes)
        outputs = (each for arrays in plan.outputs for each in arrays.values())
        buffers = [room] if room else [self._empty(each.nbytes) for each in outputs]
        packed, values = plan.packed_tasks, dict[str, memoryview]()
        if any(task.jpeg_input for task in plan.tasks):
            packed = pack_tasks(
                device_codecs.hand_over(plan.items, plan.tasks, values, self._empty)
            )
        for label, source in while_wanted(plan.sources.items()):
            if source.recipe:
                values[label] = self.make(source.input, source.recipe)
            elif label not in values:
                values[label] = self.decode(source.input, inputs[label])
        for item in plan.items:
            if item.result.output.checks_values:
                item.result.output.check_values(item.image.view(values[item.image.part]))
        arrays = [*map(values.__getitem__, plan.sources), *buffers]
        places = [cast(Place, place_of(array, self._arena)) for array in arrays]
        memory = arrays, scratch
        job = Job((packed, places), len(plan.tasks), plan.job_bytes, plan.work, memory)
        return Work(plan, job, values, buffers, scratch)

    def decode(self, input: Input, data: memoryview) -> memoryview:
        """Give a file's values in shared memory. Plain values that lie there are not moved."""
        if not input.nbytes:
            return self._empty(0)
        if input.offset is None:
            buffer = self._arena.allocate(input.nbytes).array
            # Only lent: when libpng gives up on a file, imagecodecs never lets go of its output.
            input.decode_into(self._arena.lend(buffer.data))
            return buffer.data
        values = data[input.offset : input.offset + input.nbytes]
        is_shared = place_of(values, self._arena) is not None
        return values if is_shared else self._arena.copy_of(np.asarray(values)).data

    def make(self, map: Input, recipe: Recipe) -> memoryview:
        """Work a camera's map out. A video's first frames come together, and only one does it."""
        with self._listing:
            lock = self._being_made.setdefault(recipe.id, threading.Lock())
        with holding(lock):
            if stored := self._hub.fields.find(recipe.id):
                return stored.values.data
            buffer = self._empty(map.nbytes)
            for _ in while_wanted(recipe.make(buffer)):
                pass
            if len(buffer) <= self._arena.regions.maps:
                with suppress(OverloadedError):  # It is only a cache.
                    self._hub.fields.put(recipe.id, buffer, map.detached())
            return buffer

    def _empty(self, nbytes: int) -> memoryview:
        return self._arena.allocate(max(nbytes, 1)).array.data  # An empty batch needs a place too.
