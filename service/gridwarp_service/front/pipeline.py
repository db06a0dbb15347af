"""From a call to its reply, whichever transport it came by: validate, decode, compute, encode."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, TypeVar, cast

import numpy as np

from gridwarp.contract.calls import Arrays, Call, File, Part, Reply, bytes_in
from gridwarp.contract.options import FieldOptions, FlowViewOptions
from gridwarp_service import ops
from gridwarp_service.formats import is_quick, probe_field, safetensors
from gridwarp_service.front.admission import Admission
from gridwarp_service.hub.hub import Hub
from gridwarp_service.hub.scheduler import Job
from gridwarp_service.logs import current_request_id
from gridwarp_service.memory import fields
from gridwarp_service.memory.budget import Claim
from gridwarp_service.ops import Item, Source, flow_view
from gridwarp_service.protocol import ArrayRef, Task
from gridwarp_service.settings import Settings

_T = TypeVar("_T")
_SMALL_BYTES, _SMALL_PARTS = 2 * 2**20, 4


class Copies(NamedTuple):
    """How many times over a transport holds the request, and will hold the reply, on the heap."""

    request: int = 0
    reply: int = 0


_NO_COPIES = Copies()


class _Work(NamedTuple):
    """A call that is ready for a worker. Threads hold all of it, as they outlast a cancellation."""

    job: Job
    items: list[Item]
    outputs: list[Arrays]
    """For each item, the shared memory that the worker writes."""
    scratch: Claim


class Pipeline:
    """Takes calls to replies. Whatever takes time runs off the event loop."""

    def __init__(
        self, settings: Settings, hub: Hub, admission: Admission, codecs: Executor
    ) -> None:
        self._settings = settings
        self._hub = hub
        self._arena = hub.arena
        self._admission = admission
        self._codecs = codecs
        self._free_codecs = asyncio.Semaphore(settings.threads)

    async def answer(self, call: Call, copies: Copies = _NO_COPIES) -> Reply:
        """Raises the `GridwarpError` that says why it cannot answer. It may be cancelled."""
        async with self._admission.working():
            match call.op.gives:
                case "field_id":
                    return Reply(field_id=await self._in_thread(self._store_field, call))
                case "drawing":
                    return Reply([await self._in_thread(self._draw_flow, call)])
            return await self._run(call, copies)

    async def _run(self, call: Call, copies: Copies) -> Reply:
        began = time.perf_counter()
        work = await self._in_thread(self._prepare, call, copies, unless=_is_small(call))
        work.job.request_id = current_request_id.get()
        decoded = time.perf_counter()
        report = await self._hub.run(work.job)
        computed = time.perf_counter()
        is_in_place = len(work.items) == 1 and work.items[0].is_written_in_place
        files, arrays = await self._in_thread(self._encode, call, work, unless=is_in_place)
        return Reply(
            files,
            arrays,
            request_id=work.job.request_id,
            timing={
                "decode": 1000 * (decoded - began),
                "queue": 1000 * (computed - decoded - report.compute_seconds),
                "compute": 1000 * report.compute_seconds,
                "encode": 1000 * (time.perf_counter() - computed),
            },
            backend=report.backend,
            batch_size=report.batch_size,
            exif_orientations=[item.image.turned_by for item in work.items],
            warnings=list(ops.find_warnings(work.items)),
            memory=work.scratch if copies.reply else None,
        )

    async def _in_thread(
        self, step: Callable[..., _T], *arguments: object, unless: bool = False
    ) -> _T:
        """`unless` it is known to be quicker than the trip to a thread."""
        if unless:
            return step(*arguments)
        # Waiting in the pool's own queue, a cancelled request would keep its memory.
        async with self._free_codecs:
            return await asyncio.get_running_loop().run_in_executor(self._codecs, step, *arguments)

    def _prepare(self, call: Call, copies: Copies) -> _Work:
        items = ops.validate(call, self._settings, self._hub.fields)
        # By label, so that a field which serves every image is decoded and uploaded once.
        sources = {
            source.input.part: source
            for item in items
            for source in (*item.sources, item.grad)
            if source
        }
        scratch = self._claim_scratch(items, sources.values(), copies)
        outputs = list(map(self._allocate, items))
        decoded = {label: self._decode(source) for label, source in sources.items()}
        tasks, arrays = [], [np.asarray(values) for values in decoded.values()]
        for item, written in zip(items, outputs, strict=True):
            item.result.output.check_values(item.image.view(decoded[item.image.part]))
            tasks.append(self._task(item, decoded, written))
            arrays += written.values()
        job = Job(tasks, sum(array.nbytes for array in arrays), (arrays, scratch))
        return _Work(job, items, outputs, scratch)

    def _claim_scratch(
        self, items: Sequence[Item], sources: Collection[Source], copies: Copies
    ) -> Claim:
        """Claim all that the later stages need, so that none of them has to refuse."""
        uploads = [source for source in sources if not source.field_id]
        to_decode = [source for source in uploads if not self._is_ready(source)]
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

    def _decode(self, source: Source) -> memoryview:
        """A source's values, in shared memory."""
        if self._is_ready(source):
            return source.data[source.input.offset :][: source.input.nbytes]
        buffer = self._arena.empty((source.input.nbytes,))
        # Only lent: when libpng gives up on a file, imagecodecs never lets go of its output.
        source.input.decode_into(self._arena.lend(buffer))
        return buffer.data

    def _is_ready(self, source: Source) -> bool:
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

    def _encode(self, call: Call, work: _Work) -> tuple[list[File], list[Arrays]]:
        pairs = zip(work.items, work.outputs, strict=True)
        results = ((item.result.output, item.result.finish(written)) for item, written in pairs)
        if call.wants_arrays:
            return [], [arrays for _, arrays in results]
        return [self._counted(output.encode(arrays)) for output, arrays in results], []

    def _store_field(self, call: Call) -> str:
        [part], options = call.parts["field"], cast(FieldOptions, call.options)
        if self._hub.fields.find(id := _field_id(part, options)) is None:
            field = probe_field(part, "field", options, image_size=None)
            ops.check_input(field, self._settings)
            fields.check_fits(field.nbytes, self._arena)
            source = Source(bytes_in(part), field)
            scratch = 0 if self._is_ready(source) else field.decoding_bytes(len(source.data))
            self._arena.check_fits(len(source.data) + (scratch and scratch + field.nbytes))
            # Decoded first, so that a damaged file takes no other field's place.
            with self._arena.budget.claim(scratch):
                self._hub.fields.put(id, self._decode(source), field.detached())
        return id

    def _draw_flow(self, call: Call) -> File:
        [part], options = call.parts["flow"], cast(FlowViewOptions, call.options)
        flow, nbytes = probe_field(part, "flow", options, image_size=None), len(bytes_in(part))
        ops.check_input(flow, self._settings)
        scratch = flow_view.scratch_bytes(flow, nbytes)
        self._arena.check_fits(nbytes + scratch)
        with self._arena.budget.claim(scratch):
            return self._counted(flow_view.draw(flow, options))

    def _counted(self, file: File) -> File:
        """The file, whose bytes on the heap count as in flight until the last of them is sent."""
        count = self._arena.budget.count
        pieces = [count(piece) if isinstance(piece, bytes) else piece for piece in file.pieces]
        return file._replace(pieces=pieces)


def _is_small(call: Call) -> bool:
    """Whether preparing it is surely quicker than the trip to a thread, and waits for nothing."""
    parts = [part for given in call.parts.values() for part in given]
    if call.field_id or len(parts) > _SMALL_PARTS:
        return False
    return sum(len(bytes_in(part)) for part in parts) <= _SMALL_BYTES and all(map(is_quick, parts))


def _field_id(part: Part, options: FieldOptions) -> str:
    """The SHA-256 of a file, mixed with any options that say how it is read."""
    digest = hashlib.sha256(safetensors.lone_header(part) if isinstance(part, np.ndarray) else b"")
    digest.update(bytes_in(part))
    if how := options.to_form():
        digest = hashlib.sha256(f"{digest.hexdigest()}{sorted(how.items())}".encode())
    return digest.hexdigest()
