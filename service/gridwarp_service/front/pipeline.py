"""From a call to its reply, whichever transport it came by: validate, decode, compute, encode."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from gridwarp import ServerError
from gridwarp.contract.calls import Call, File, Part, Reply, bytes_in
from gridwarp.contract.ops import CAMERA_PARTS
from gridwarp.contract.options import FieldOptions, FlowViewOptions
from gridwarp_service import ops
from gridwarp_service.formats import is_quick, probe_field, safetensors
from gridwarp_service.front import encoding
from gridwarp_service.front.admission import Admission
from gridwarp_service.front.codecs import Codecs, while_wanted
from gridwarp_service.front.preparation import Copies, Preparer, Work
from gridwarp_service.hub.hub import Hub
from gridwarp_service.logs import current_request_id
from gridwarp_service.memory import fields
from gridwarp_service.ops import Item, Source, flow_view
from gridwarp_service.protocol import DEVICE_CODEC_FAILED
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_SMALL_BYTES, _SMALL_PARTS, _SMALL_TAPS = 2 * 2**20, 4, 10**8
# A calibration is parsed, which takes as long as decoding a picture of so many times its bytes.
_CALIBRATION_WEIGHT = 64
_GEOMETRY = ("points", "boxes")
_NO_COPIES = Copies()


class Pipeline:
    """Takes calls to replies. Whatever takes time runs off the event loop."""

    def __init__(self, settings: Settings, hub: Hub, admission: Admission) -> None:
        self._settings = settings
        self._hub = hub
        self._arena = hub.arena
        self._admission = admission
        self._preparer = Preparer(hub)
        # A codec cannot be interrupted, so small files have threads that no large one can take.
        self._for_small = Codecs(max(settings.threads, 2), "small-codec")
        self._for_large = Codecs(settings.threads, "codec")

    def close(self) -> None:
        self._for_small.close()
        self._for_large.close()

    async def answer(self, call: Call, copies: Copies = _NO_COPIES) -> Reply:
        """Raises the `GridwarpError` that says why it cannot answer. It may be cancelled."""
        async with self._admission.working():
            if call.op.has_results:
                return await self._run_either_way(call, copies)
            codecs = self._codecs(_is_quick(call))
            if call.op.gives == "field_id":
                return Reply(
                    field_id=await codecs.run(self._store, *call.parts["field"], call.options)
                )
            return Reply([await codecs.run(self._draw_flow, call)])

    async def _run_either_way(self, call: Call, copies: Copies) -> Reply:
        try:
            return await self._run(call, copies, on_device=self._settings.codecs == "device")
        except ServerError as error:
            if error.code != DEVICE_CODEC_FAILED:
                raise
            logger.info("The device's codec failed, so the host's is used: %s", error.detail)
        return await self._run(call, copies, on_device=False)

    async def _run(self, call: Call, copies: Copies, *, on_device: bool) -> Reply:
        began = time.perf_counter()
        if _is_quick(call):
            work = self._preparer.prepare(self._validate(call), copies, on_device)
        else:
            items = await self._codecs(_is_small(call)).run(self._validate, call)
            prepare = partial(self._preparer.prepare, items, copies, on_device)
            is_instant = len(items) == 1 and self._preparer.has_nothing_to_read(items[0])
            work = prepare() if is_instant else await self._codecs(_are_small(items)).run(prepare)
        work.job.request_id = current_request_id.get()
        decoded = time.perf_counter()
        report = await self._hub.run(work.job)
        computed = time.perf_counter()
        is_one_image = len(work.items) == 1 and call.op.gives == "image"
        if is_one_image and work.items[0].is_written_in_place:
            results = self._encode(call, work)
        else:
            results = await self._codecs(_are_small(work.items)).run(self._encode, call, work)
        return replace(
            results,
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
            warnings=list(ops.find_warnings(call.options)),
            memory=work.scratch if copies.reply else None,
        )

    def _codecs(self, is_small: bool) -> Codecs:
        return self._for_small if is_small else self._for_large

    def _validate(self, call: Call) -> list[Item]:
        items = list(while_wanted(ops.validate(call, self._settings, self._hub.fields)))
        ops.check_work(items, self._settings)
        return items

    def _encode(self, call: Call, work: Work) -> Reply:
        if getattr(call.options, "store", False):
            return Reply(field_id=self._store_result(work))
        if call.wants_arrays:
            return Reply(arrays=encoding.as_arrays(work))
        return Reply(list(map(self._counted, encoding.as_files(call, work))))

    def _store_result(self, work: Work) -> str:
        """It lies dense in shared memory, and is remembered with how its axes are to be read."""
        [arrays], [item] = encoding.as_arrays(work), work.items
        layout = item.result.output.layout
        options = FieldOptions(
            vector_axis="last" if layout.endswith("C") else "first" if "C" in layout else None,
            vector_order="yx" if item.image.encoded.vector_order == "yx" else None,
        )
        return self._store(arrays["flow"], options)

    def _store(self, part: Part, options: FieldOptions) -> str:
        if self._hub.fields.find(id := _field_id(part, options)) is None:
            field = probe_field(part, "field", options, image_size=None)
            ops.check_input(field, self._settings)
            fields.check_fits(field.nbytes, self._arena)
            source = Source(bytes_in(part), field)
            is_ready = self._preparer.is_ready(source)
            scratch = 0 if is_ready else field.decoding_bytes(len(source.data))
            self._arena.check_fits(len(source.data) + (scratch and scratch + field.nbytes))
            # Decoded first, so that a damaged file takes no other field's place.
            with self._arena.budget.claim(scratch):
                self._hub.fields.put(id, self._preparer.decode(source), field.detached())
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


def _is_quick(call: Call) -> bool:
    """Whether preparing it is surely quicker than the trip to a thread, and waits for nothing."""
    parts = (part for given in call.parts.values() for part in given)
    has_geometry = "camera" in call.parts or not call.options.model_fields_set.isdisjoint(_GEOMETRY)
    is_plain = not (call.field_id or has_geometry or call.options.batched())
    return is_plain and _is_small(call) and all(map(is_quick, parts))


def _is_small(call: Call) -> bool:
    sizes = [
        len(bytes_in(part)) * (_CALIBRATION_WEIGHT if name in CAMERA_PARTS else 1)
        for name, given in call.parts.items()
        for part in given
    ]
    return len(sizes) <= _SMALL_PARTS and sum(sizes) <= _SMALL_BYTES


def _are_small(items: Sequence[Item]) -> bool:
    """A small file may hold a large image, or ask for one, or for a costly map."""
    sources = (source for item in items for source in (*item.sources, item.grad) if source)
    inputs = sum(source.input.nbytes for source in sources)
    nbytes = inputs + sum(item.result_bytes for item in items)
    return nbytes <= 2 * _SMALL_BYTES and ops.recipe_work(items) <= _SMALL_TAPS


def _field_id(part: Part, options: FieldOptions) -> str:
    """The SHA-256 of a file, mixed with any options that say how it is read."""
    digest = hashlib.sha256(safetensors.lone_header(part) if isinstance(part, np.ndarray) else b"")
    digest.update(bytes_in(part))
    if how := options.to_form():
        digest = hashlib.sha256(f"{digest.hexdigest()}{sorted(how.items())}".encode())
    return digest.hexdigest()
