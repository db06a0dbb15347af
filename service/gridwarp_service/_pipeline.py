"""A request's way, whichever transport it came by: validate, decode, compute, encode."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gridwarp._schemas import FieldOptions, FlowViewOptions
from gridwarp_service._admission import Admission
from gridwarp_service._arena import Arena
from gridwarp_service._fields import FieldStore, identify
from gridwarp_service._formats import flow_view, probe_field, reply_headers
from gridwarp_service._products import Arrays, Gradients, Result
from gridwarp_service._protocol import ArrayRef, Task
from gridwarp_service._reply import File, Reply, zip_files
from gridwarp_service._request import Item, Request, Source, check_input, validate
from gridwarp_service._scheduler import Job, Scheduler
from gridwarp_service._settings import Settings

_T = TypeVar("_T")


class _Order(NamedTuple):
    """One image's product, and the shared memory in which a worker will leave it."""

    product: Result | Gradients
    arrays: Arrays


class Pipeline:
    """Takes requests to replies. Whatever touches pixels runs off the event loop.

    Each method raises the `GridwarpError` that says why it cannot answer.
    """

    def __init__(
        self,
        settings: Settings,
        arena: Arena,
        admission: Admission,
        scheduler: Scheduler,
        codecs: Executor,
    ) -> None:
        self.fields = FieldStore(arena)
        self._settings = settings
        self._arena = arena
        self._admission = admission
        self._scheduler = scheduler
        self._codecs = codecs

    async def run(self, request: Request, *, zip: bool = False, copies: int = 0) -> Reply:
        """Run an op or its backward. With `zip`, several images' files are packed into one."""
        began = time.perf_counter()
        job, orders = await self._in_thread(self._prepare, request)
        decoded = time.perf_counter()
        receipt = await self._scheduler.run(job)
        computed = time.perf_counter()
        product = orders[0].product
        if len(orders) == 1 and isinstance(product, Result) and product.is_header_only:
            files = _encode(orders, zip)  # Quicker than the trip to a thread.
        else:
            files = await self._in_thread(_encode, orders, zip)
        seconds = {
            "decode": decoded - began,
            "queue": computed - decoded - receipt.compute_seconds,
            "compute": receipt.compute_seconds,
            "encode": time.perf_counter() - computed,
        }
        notes = reply_headers([order.product.output for order in orders])
        return Reply(files, seconds, receipt.batch_size, receipt.backend, notes)

    async def store_field(self, data: memoryview, options: Mapping[str, Any] | None = None) -> str:
        """Keep a flow, map or grid, and return the `field_id` that stands for it."""
        return await self._in_thread(self._store_field, data, FieldOptions.parse(options or {}))

    async def view_flow(self, data: memoryview, options: Mapping[str, Any]) -> File:
        """Draw a flow as a PNG."""
        return await self._in_thread(self._view_flow, data, FlowViewOptions.parse(options))

    def _in_thread(self, work: Callable[..., _T], *arguments: object) -> "asyncio.Future[_T]":
        return asyncio.get_running_loop().run_in_executor(self._codecs, work, *arguments)

    def _prepare(self, request: Request) -> tuple[Job, list[_Order]]:
        items = validate(request, self._settings, self.fields)
        # By label, so that a field which serves every image is decoded and uploaded once.
        sources = {
            source.input.part: source
            for item in items
            for source in (*item.sources, item.grad)
            if source
        }
        self._arena.check_fits(
            sum(map(self._footprint, sources.values()))
            + sum(array.nbytes for item in items for array in item.product.arrays.values())
        )
        orders = [self._allocate(item.product) for item in items]
        decoded = {label: self._decode(source) for label, source in sources.items()}
        job = Job(arrays=[np.asarray(values) for values in decoded.values()])
        for item, order in zip(items, orders, strict=True):
            image = item.sources[0].input
            item.product.output.check_values(image.view(decoded[image.part]))
            job.tasks.append(self._task(request.op.name, item, decoded, order.arrays))
            job.arrays += order.arrays.values()
        return job, orders

    def _allocate(self, product: Result | Gradients) -> _Order:
        arrays = {
            name: array.view(self._arena.empty((array.nbytes,)).data)
            for name, array in product.arrays.items()
        }
        return _Order(product, arrays)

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

    def _footprint(self, source: Source) -> int:
        if source.field_id:
            return 0
        return len(source.data) + (0 if self._is_ready(source) else source.input.nbytes)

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
        id = identify(data, options)
        if self.fields.find(id) is None:
            field = probe_field(data, "field", options, image_size=None)
            check_input(field, self._settings)
            self.fields.check_fits(field.nbytes)
            # Decoded first, so that a damaged file takes no other field's place.
            self.fields.put(id, self._decode(Source(data, field)), field)
        return id

    def _view_flow(self, data: memoryview, options: FlowViewOptions) -> File:
        flow = probe_field(data, "flow", options, image_size=None)
        check_input(flow, self._settings)
        return File([flow_view(flow, options)], "image/png", ".png")


def _encode(orders: Sequence[_Order], zip: bool) -> list[File]:
    files = (product.encode(arrays) for product, arrays in orders)
    return [zip_files(files)] if zip and len(orders) > 1 else list(files)
