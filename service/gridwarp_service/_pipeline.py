"""A request's way, whichever transport it came by: validate, decode, compute, encode."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gridwarp._schemas import FieldOptions, FlowViewOptions
from gridwarp_service import _fields, _footprint
from gridwarp_service._admission import Admission
from gridwarp_service._budget import Claim
from gridwarp_service._formats import flow_view, is_plain, probe_field, reply_headers
from gridwarp_service._hub import Hub
from gridwarp_service._ops import FIELD_ID
from gridwarp_service._products import Arrays, Gradients, Result
from gridwarp_service._protocol import ArrayRef, Task
from gridwarp_service._reply import File, Reply, zip_files
from gridwarp_service._request import Item, Request, Source, check_input, check_options, validate
from gridwarp_service._request_id import current_request_id
from gridwarp_service._scheduler import Job
from gridwarp_service._settings import Settings

_T = TypeVar("_T")
_ZIP_COPIES = 2
_SLIGHT_BYTES, _SLIGHT_FILES = 2 * 2**20, 4


class _Order(NamedTuple):
    """One image's product, and the shared memory in which a worker will leave it."""

    product: Result | Gradients
    arrays: Arrays
    scratch: Claim
    """Held here too, since an encoder goes on after its request is cancelled."""


class Pipeline:
    """Takes requests to replies. Whatever takes time runs off the event loop.

    Each method raises the `GridwarpError` that says why it cannot answer, and may be cancelled.
    """

    def __init__(
        self, settings: Settings, hub: Hub, admission: Admission, codecs: Executor
    ) -> None:
        self._settings = settings
        self._hub = hub
        self._arena = hub.arena
        self._admission = admission
        self._codecs = codecs
        self._free_codecs = asyncio.Semaphore(settings.threads)

    async def run(self, request: Request, *, zip: bool = False, copies: int = 0) -> Reply:
        """Run an op or its backward.

        With `zip`, several images' files are packed into one. `copies` is how many times over the
        transport holds the request, and will hold the reply, on the heap.
        """
        async with self._admission.working():
            return await self._run(request, zip, copies)

    async def store_field(self, data: memoryview, options: Mapping[str, Any] | None = None) -> str:
        """Keep a flow, map or grid, and return the `field_id` that stands for it."""
        check_options(options or {}, self._settings)
        async with self._admission.working():
            return await self._in_thread(self._store_field, data, FieldOptions.parse(options or {}))

    async def view_flow(self, data: memoryview, options: Mapping[str, Any]) -> File:
        """Draw a flow as a PNG."""
        check_options(options, self._settings)
        async with self._admission.working():
            return await self._in_thread(self._view_flow, data, FlowViewOptions.parse(options))

    async def _run(self, request: Request, zip: bool, copies: int) -> Reply:
        began = time.perf_counter()
        if _is_slight(request):
            job, orders = self._prepare(request, zip, copies)
        else:
            job, orders = await self._in_thread(self._prepare, request, zip, copies)
        job.request_id = current_request_id.get()
        decoded = time.perf_counter()
        receipt = await self._hub.run(job)
        computed = time.perf_counter()
        product = orders[0].product
        if len(orders) == 1 and isinstance(product, Result) and product.is_header_only:
            files = self._encode(orders, zip)  # Quicker than the trip to a thread.
        else:
            files = await self._in_thread(self._encode, orders, zip)
        seconds = {
            "decode": decoded - began,
            "queue": computed - decoded - receipt.compute_seconds,
            "compute": receipt.compute_seconds,
            "encode": time.perf_counter() - computed,
        }
        notes = reply_headers([order.product.output for order in orders])
        claim = orders[0].scratch if copies else None
        return Reply(files, seconds, receipt.batch_size, receipt.backend, notes, claim)

    async def _in_thread(self, work: Callable[..., _T], *arguments: object) -> _T:
        # Waiting in the pool's own queue, a cancelled request would keep its memory.
        async with self._free_codecs:
            return await asyncio.get_running_loop().run_in_executor(self._codecs, work, *arguments)

    def _prepare(self, request: Request, zipped: bool, copies: int) -> tuple[Job, list[_Order]]:
        items = validate(request, self._settings, self._hub.fields)
        # By label, so that a field which serves every image is decoded and uploaded once.
        sources = {
            source.input.part: source
            for item in items
            for source in (*item.sources, item.grad)
            if source
        }
        scratch = self._claim_scratch(items, sources.values(), zipped, copies)
        orders = [self._allocate(item.product, scratch) for item in items]
        decoded = {label: self._decode(source) for label, source in sources.items()}
        tasks, arrays = [], [np.asarray(values) for values in decoded.values()]
        for item, order in zip(items, orders, strict=True):
            image = item.sources[0].input
            item.product.output.check_values(image.view(decoded[image.part]))
            tasks.append(self._task(request.op.name, item, decoded, order.arrays))
            arrays += order.arrays.values()
        return Job(tasks, sum(array.nbytes for array in arrays), (arrays, scratch)), orders

    def _claim_scratch(
        self, items: Sequence[Item], sources: Collection[Source], zipped: bool, copies: int
    ) -> Claim:
        """Claim all that the later stages need, so that none of them has to refuse."""
        uploads = [source for source in sources if not source.field_id]
        to_decode = [source for source in uploads if not self._is_ready(source)]
        reply_copies = copies + (_ZIP_COPIES if zipped and len(items) > 1 else 0)
        host_backend = self._hub.status.host_backend
        nbytes = _footprint.of_request(items, to_decode, host_backend, reply_copies)
        self._arena.check_fits(
            nbytes
            + (1 + copies) * sum(len(source.data) for source in uploads)
            + sum(source.input.nbytes for source in to_decode)
            + sum(array.nbytes for item in items for array in item.product.arrays.values())
        )
        return self._arena.budget.claim(nbytes)

    def _allocate(self, product: Result | Gradients, scratch: Claim) -> _Order:
        arrays = {
            name: array.view(self._arena.empty((array.nbytes,)).data)
            for name, array in product.arrays.items()
        }
        return _Order(product, arrays, scratch)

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

    def _task(
        self, op: str, item: Item, decoded: Mapping[str, memoryview], outputs: Arrays
    ) -> Task:
        def locate(source: Source) -> ArrayRef:
            ref = self._arena.locate(source.input.view(decoded[source.input.part]))
            return ref._replace(field_id=source.field_id)

        return Task(
            op,
            tuple(map(locate, item.sources)),
            item.plan.keywords,
            {name: self._arena.locate(array) for name, array in outputs.items()},
            locate(item.grad) if item.grad else None,
        )

    def _store_field(self, data: memoryview, options: FieldOptions) -> str:
        id = _fields.identify(data, options)
        if self._hub.fields.find(id) is None:
            field = probe_field(data, "field", options, image_size=None)
            check_input(field, self._settings)
            _fields.check_fits(field.nbytes, self._arena)
            source = Source(data, field)
            scratch = 0 if self._is_ready(source) else _footprint.decoding(data, field)
            self._arena.check_fits(len(data) + (scratch and scratch + field.nbytes))
            # Decoded first, so that a damaged file takes no other field's place.
            with self._arena.budget.claim(scratch):
                self._hub.fields.put(id, self._decode(source), _fields.detached(field))
        return id

    def _view_flow(self, data: memoryview, options: FlowViewOptions) -> File:
        flow = probe_field(data, "flow", options, image_size=None)
        check_input(flow, self._settings)
        scratch = _footprint.drawing(data, flow)
        self._arena.check_fits(len(data) + scratch)
        with self._arena.budget.claim(scratch):
            return self._counted(File([flow_view(flow, options)], "image/png", ".png"))

    def _encode(self, orders: Sequence[_Order], zip: bool) -> list[File]:
        files = (order.product.encode(order.arrays) for order in orders)
        return list(map(self._counted, [zip_files(files)] if zip and len(orders) > 1 else files))

    def _counted(self, file: File) -> File:
        """The file, whose bytes on the heap count as in flight until the last of them is sent."""
        count = self._arena.budget.count
        pieces = [count(piece) if isinstance(piece, bytes) else piece for piece in file.pieces]
        return file._replace(pieces=pieces)


def _is_slight(request: Request) -> bool:
    """Whether preparing it is surely quicker than the trip to a thread, and waits for nothing."""
    files = [file for files in request.parts.values() for file in files]
    is_small = len(files) <= _SLIGHT_FILES and sum(map(len, files)) <= _SLIGHT_BYTES
    return is_small and FIELD_ID not in request.options and all(map(is_plain, files))
