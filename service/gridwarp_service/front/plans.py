"""Plans a call from its options and headers, and keeps the plans of calls that may come again.

A plan holds nothing that depends on the pixels or on the caller. It can be kept if every input is
a stored field, a camera or a header with plain values behind it: an array, npy, safetensors or
`.flo`. A picture's decoder belongs to its file, so a call with pictures is planned each time.
"""

import pickle
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gridwarp import RequestWarning
from gridwarp.contract.calls import Call, Part, bytes_in, part_label
from gridwarp.contract.ops import CAMERA_PARTS
from gridwarp_service import ops
from gridwarp_service.formats import Strided, header_of
from gridwarp_service.front import device_codecs
from gridwarp_service.front.codecs import SMALL_BYTES, Codecs, while_wanted
from gridwarp_service.hub.hub import Hub
from gridwarp_service.memory.clients import place_of
from gridwarp_service.ops import Item, Source
from gridwarp_service.protocol import ArrayRef, Task, name_of, pack_tasks
from gridwarp_service.settings import Settings

MAX_PLANS, MAX_KEY_BYTES, MAX_PARTS = 256, 2**14, 32
"""The bounds of the cache: its entries, the options and headers of one, and its parts."""

# What else a codec thread does, as the bytes of a file that would take it as long.
_BYTES_PER_PART, _BYTES_PER_TAP, _BYTES_PER_CALIBRATION_BYTE = SMALL_BYTES // 8, 0.04, 96
_BYTES_PER_ITEM = 2**14
_WIDEST_VALUE = 8
_NO_DATA = memoryview(b"")

Inputs = Mapping[str, memoryview]
"""The bytes of a call's parts and stored fields, by their labels."""


class Copies(NamedTuple):
    """How many times over a transport holds the request, and will hold the reply, on the heap."""

    request: int = 0
    reply: int = 0
    archive: int = 0
    """In place of `reply`, for several results that the transport packs into one file."""


@dataclass(frozen=True)
class CallPlan:
    """All that follows from a call's op, options and headers."""

    items: Sequence[Item]
    sources: Mapping[str, Source]
    """By label, so that a field which serves every image is decoded and uploaded once."""
    outputs: Sequence[Mapping[str, Strided]]
    """The arrays that the worker writes for each item."""
    tasks: Sequence[Task]
    """In place of an offset, each array has its index among the sources and then the outputs."""
    packed_tasks: bytes
    job_bytes: int
    work: float
    scratch_bytes: int
    decoding_bytes: float
    encoding_bytes: float
    """What those two steps go through, by which `Codecs` chooses their thread."""
    npy_header: bytes | None
    """Set if the reply is one npy file, whose values are the worker's output as it lies."""
    warnings: Sequence[RequestWarning]


class Planner:
    """Gives each call its plan. Use it on the event loop."""

    def __init__(self, settings: Settings, hub: Hub, codecs: Codecs) -> None:
        self._settings = settings
        self._hub = hub
        self._codecs = codecs
        self.kept: OrderedDict[Hashable, CallPlan] = OrderedDict()
        """The least recently used comes first."""

    async def plan(self, call: Call, copies: Copies, on_device: bool) -> tuple[CallPlan, Inputs]:
        """Give a call's plan and the bytes that it reads. Only a new kind of call is validated."""
        inputs = {
            part_label(name, index, len(given)): bytes_in(part)
            for name, given in call.parts.items()
            for index, part in enumerate(given)
        }
        key = self._key(call, inputs, copies, on_device)
        if (plan := self.kept.get(key)) is not None:
            self.kept.move_to_end(key)
            if await self._add_stored_fields(plan, inputs):
                return plan, inputs
        plan = await self._codecs.run(reading_bytes(call), self.make, call, copies, on_device)
        if key and all(map(_is_known_by_its_header, plan.sources.values())):
            self._keep(key, plan)
        return plan, {label: source.data for label, source in plan.sources.items()}

    def make(self, call: Call, copies: Copies, on_device: bool) -> CallPlan:
        """Plan a call anew, or raise why it is refused. Any thread may call this."""
        arena = self._hub.arena
        items = list(while_wanted(ops.validate(call, self._settings, self._hub.fields)))
        ops.check_work(items, self._settings)
        sources = {
            source.input.part: source
            for item in items
            for source in (*item.sources, item.grad)
            if source
        }
        uploads = [source for source in sources.values() if not source.field_id]
        to_decode = [
            source
            for source in uploads
            if source.input.offset is None or place_of(source.data, arena) is None
        ]
        reply_copies = copies.reply or (copies.archive if len(items) > 1 else 0)
        scratch = ops.scratch_bytes(items, to_decode, self._hub.host_backend, reply_copies)
        decoded = sum(source.input.nbytes for source in to_decode)
        results = sum(item.result_bytes for item in items)
        uploaded = (1 + copies.request) * sum(len(source.data) for source in uploads)
        arena.check_fits(uploaded + decoded + scratch + results)

        outputs = [item.result.arrays for item in items]
        tasks = _tasks(items, list(sources), outputs, on_device)
        files = sum(len(source.data) for source in to_decode)
        checked = sum(item.image.nbytes for item in items if item.result.output.checks_values)
        others = _BYTES_PER_TAP * ops.recipe_work(items) + _BYTES_PER_ITEM * (len(items) - 1)
        is_one_image = len(items) == 1 and call.op.gives in ("image", "targets")
        is_in_place = is_one_image and items[0].is_written_in_place
        return CallPlan(
            items,
            sources,
            outputs,
            tasks,
            pack_tasks(tasks),
            job_bytes=sum(source.input.nbytes for source in sources.values()) + results,
            work=ops.most_work(items) + device_codecs.work_of(tasks),
            scratch_bytes=scratch,
            decoding_bytes=files + decoded + checked + others,
            encoding_bytes=0 if is_in_place else results,
            npy_header=items[0].result.output.npy_header() if is_in_place else None,
            warnings=items[0].plan.warnings,
        )

    def _key(self, call: Call, inputs: Inputs, copies: Copies, on_device: bool) -> Hashable | None:
        """Gather everything that `make` reads. None if that is more than headers, or is long."""
        if len(inputs) > MAX_PARTS or call.op.is_backward:
            return None
        # A pickle tells apart what equality does not: 0.0 and -0.0, or a default and its value.
        given = sorted(call.options.model_fields_set)
        options = pickle.dumps([(name, getattr(call.options, name)) for name in given])
        described: list[Hashable] = []
        length = len(options)
        parts = [(name, part) for name, given in call.parts.items() for part in given]
        for (name, part), data in zip(parts, inputs.values(), strict=True):
            header = data if name in CAMERA_PARTS else header_of(part)
            if header is None or (length := length + len(header)) > MAX_KEY_BYTES:
                return None
            place = place_of(data, self._hub.arena)
            alignment = (place[0] if place else np.asarray(data).ctypes.data) % _WIDEST_VALUE
            described.append((name, bytes(header), len(data), place is None, alignment))
        how = call.wants_arrays, copies, on_device, self._hub.host_backend
        return call.op.name, options, call.field_id, how, *described

    async def _add_stored_fields(self, plan: CallPlan, inputs: dict[str, memoryview]) -> bool:
        """Add the plan's stored fields and maps to the inputs. False if one is no longer stored."""
        for label, source in plan.sources.items():
            if source.field_id:
                if (field := await self._hub.find_field(source.field_id)) is None:
                    return False
                inputs[label] = field.values.data
        return True

    def _keep(self, key: Hashable, plan: CallPlan) -> None:
        """Keep a copy that refers to none of the request's memory."""
        sources = {
            label: each._replace(data=_NO_DATA, input=each.input.detached(each.input.offset))
            for label, each in plan.sources.items()
        }
        items = [
            item._replace(sources=tuple(sources[each.input.part] for each in item.sources))
            for item in plan.items
        ]
        self.kept[key] = replace(plan, items=items, sources=sources)
        if len(self.kept) > MAX_PLANS:
            self.kept.popitem(last=False)


def reading_bytes(call: Call) -> int:
    """Estimate what reading a call's headers goes through, for `Codecs.run`."""

    def cost(name: str, part: Part) -> int:
        if name in CAMERA_PARTS:
            return _BYTES_PER_CALIBRATION_BYTE * len(bytes_in(part))
        return len(header_of(part) or bytes_in(part))

    costs = (cost(name, part) for name, given in call.parts.items() for part in given)
    return max(sum(_BYTES_PER_PART + each for each in costs), 1)


def _is_known_by_its_header(source: Source) -> bool:
    return source.input.offset is not None and not source.input.encoded.depends_on_values


def _tasks(
    items: Sequence[Item],
    labels: Sequence[str],
    outputs: Sequence[Mapping[str, Strided]],
    on_device: bool,
) -> list[Task]:
    indices = {label: index for index, label in enumerate(labels)}

    def refer(index: int, array: Strided, field_id: str | None = None) -> ArrayRef:
        return ArrayRef(index, array.shape, array.strides, name_of(array.dtype), field_id)

    def refer_to(source: Source) -> ArrayRef:
        return refer(indices[source.input.part], source.input, source.field_id)

    tasks, index = [], len(labels)
    for item, arrays in zip(items, outputs, strict=True):
        written = {name: refer(at, arrays[name]) for at, name in enumerate(arrays, index)}
        index += len(arrays)
        inputs, grad = tuple(map(refer_to, item.sources)), item.grad and refer_to(item.grad)
        task = Task(item.plan.kernel, inputs, item.plan.keywords, written, grad)
        tasks.append(device_codecs.offer(task, item) if on_device else task)
    return tasks
