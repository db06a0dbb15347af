"""From a call to its reply, whichever transport it came by: plan, decode, compute, encode."""

import hashlib
import logging
import time
from collections.abc import Iterator
from typing import cast

import numpy as np

from gridwarp import ServerError
from gridwarp.contract import tracing
from gridwarp.contract.calls import Arrays, Call, File, Part, Reply, bytes_in
from gridwarp.contract.formats import ARCHIVE_FORMATS
from gridwarp.contract.options import FieldOptions, FlowViewOptions
from gridwarp_service import ops
from gridwarp_service.formats import Input, probe_field, safetensors
from gridwarp_service.front import device_codecs
from gridwarp_service.front.admission import Admission, WaitForHangup
from gridwarp_service.front.codecs import Codecs, while_wanted
from gridwarp_service.front.plans import Copies, Planner, reading_bytes
from gridwarp_service.front.preparation import Preparer, RoomForReply, Work
from gridwarp_service.hub.hub import Hub
from gridwarp_service.logs import current_request_id
from gridwarp_service.memory import fields
from gridwarp_service.ops import flow_view
from gridwarp_service.protocol import DEVICE_CODEC_FAILED
from gridwarp_service.settings import Settings

logger = logging.getLogger("gridwarp")

_NO_COPIES = Copies()
# A file's header, which is not worth counting against the budget.
_NEGLIGIBLE_BYTES = 4096


class Pipeline:
    """Takes calls to replies. Whatever takes time runs off the event loop."""

    def __init__(self, settings: Settings, hub: Hub, admission: Admission) -> None:
        self._settings = settings
        self._hub = hub
        self._arena = hub.arena
        self._admission = admission
        self._codecs = Codecs(settings.threads)
        self._planner = Planner(settings, hub, self._codecs)
        self._preparer = Preparer(hub)

    def close(self) -> None:
        self._codecs.close()

    async def answer(
        self,
        call: Call,
        copies: Copies = _NO_COPIES,
        wait_for_hangup: WaitForHangup | None = None,
        room_for: RoomForReply | None = None,
    ) -> Reply:
        """Give the reply, or raise the `GridwarpError` that says why not. It may be cancelled."""
        with self._admission.place_in_queue():
            async with self._admission.working() as deadline:
                if wait_for_hangup:
                    deadline.end_on_hangup(wait_for_hangup)
                if not call.op.has_results:
                    return await self._answer_without_a_worker(call)
                try:
                    return await self._run(
                        call, copies, self._settings.codecs == "device", room_for
                    )
                except ServerError as error:
                    if error.code != DEVICE_CODEC_FAILED:
                        raise
                    message = "The device's codec failed, so the host's is used: %s"
                    logger.info(message, error.detail)
                return await self._run(call, copies, False, room_for)

    async def _run(
        self, call: Call, copies: Copies, on_device: bool, room_for: RoomForReply | None
    ) -> Reply:
        began = time.perf_counter()
        plan, inputs = await self._planner.plan(call, copies, on_device)
        header, room = None if call.wants_arrays else plan.npy_header, None
        if header and room_for:
            [values] = plan.outputs[0].values()
            room = room_for(len(header), values.nbytes)
        work = await self._codecs.run(
            plan.decoding_bytes, self._preparer.prepare, plan, inputs, room
        )
        work.job.request_id = current_request_id.get()
        decoded = time.perf_counter()
        report = await self._hub.run(work.job)
        computed = time.perf_counter()
        results = await self._codecs.run(plan.encoding_bytes, self._encode, call, work)
        timing = {
            "decode": 1000 * (decoded - began),
            "queue": 1000 * (computed - decoded - report.compute_seconds),
            "compute": 1000 * report.compute_seconds,
            "encode": 1000 * (time.perf_counter() - computed),
        }
        tracing.add_stages(timing)
        return Reply(
            *results,
            request_id=work.job.request_id,
            timing=timing,
            backend=report.backend,
            batch_size=report.batch_size,
            exif_orientations=[item.image.turned_by for item in plan.items],
            warnings=plan.warnings,
            is_in_place=bool(header),
            memory=work.scratch if copies.reply or len(plan.items) > 1 else None,
        )

    def _encode(self, call: Call, work: Work) -> tuple[list[File], list[Arrays], str]:
        """Give the reply's files, its arrays and its `field_id`, of which it has one."""
        if work.plan.items[0].is_stored:
            return [], [], self._store_result(work)
        if call.wants_arrays:
            return [], as_arrays(work), ""
        if header := work.plan.npy_header:
            return [File("npy", [header, *work.buffers])], [], ""
        return list(map(self._counted, as_files(call, work))), [], ""

    def _counted(self, file: File) -> File:
        """Count the file's bytes on the heap as in flight, until the last of them is sent."""
        pieces = [
            self._arena.budget.count(piece)
            if isinstance(piece, bytes) and len(piece) > _NEGLIGIBLE_BYTES
            else piece
            for piece in file.pieces
        ]
        return file._replace(pieces=pieces)

    async def _answer_without_a_worker(self, call: Call) -> Reply:
        """Store a field, or draw a flow."""
        [part], options = call.parts[call.op.subject], cast(FieldOptions, call.options)
        field = await self._codecs.run(
            reading_bytes(call), self._probe, part, call.op.subject, options
        )
        nbytes = len(bytes_in(part)) + field.nbytes
        if call.op.gives == "field_id":
            return Reply(field_id=await self._codecs.run(nbytes, self._store, part, field, options))
        return Reply([await self._codecs.run(nbytes, self._draw, part, field, options)])

    def _probe(self, part: Part, label: str, options: FieldOptions) -> Input:
        field = probe_field(part, label, options, image_size=None)
        ops.check_input(field, self._settings)
        return field

    def _store_result(self, work: Work) -> str:
        """Store a flow that a worker wrote, together with how its axes are to be read."""
        [arrays], [item] = as_arrays(work), work.plan.items
        if item.result.output.format == "nifti":  # Its file says where it lies.
            file, options = item.result.output.encode(arrays).content, FieldOptions()
            return self._store(memoryview(file), self._probe(file, "field", options), options)
        layout = item.result.output.layout
        options = FieldOptions(
            vector_axis="last" if layout.endswith("C") else "first" if "C" in layout else None,
            vector_order="yx" if item.image.encoded.vector_order == "yx" else None,
        )
        return self._store(arrays["flow"], self._probe(arrays["flow"], "field", options), options)

    def _store(self, part: Part, field: Input, options: FieldOptions) -> str:
        if self._hub.fields.find(id := _field_id(part, options)) is None:
            fields.check_fits(field.nbytes, self._arena)
            data = bytes_in(part)
            is_in_place = field.offset is not None and self._arena.offset_of(data) is not None
            scratch = 0 if is_in_place else field.decoding_bytes(len(data))
            self._arena.check_fits(len(data) + (scratch and scratch + field.nbytes))
            # Decoded first, so that a damaged file takes no other field's place.
            with self._arena.budget.claim(scratch):
                self._hub.fields.put(id, self._preparer.decode(field, data), field.detached())
        return id

    def _draw(self, part: Part, flow: Input, options: FlowViewOptions) -> File:
        nbytes = len(bytes_in(part))
        scratch = flow_view.scratch_bytes(flow, nbytes)
        self._arena.check_fits(nbytes + scratch)
        with self._arena.budget.claim(scratch):
            return self._counted(flow_view.draw(flow, options))


def as_arrays(work: Work) -> list[Arrays]:
    """Finish what a worker wrote, as the arrays of a reply."""
    pairs = while_wanted(zip(work.plan.items, work.outputs(), strict=True))
    results = [item.finish(written) for item, written in pairs]
    if work.plan.items[0].target:
        return [{name: array for entries in results for name, array in entries.items()}]
    if not ops.are_stacked(work.plan.items):
        return results
    return [{name: np.concatenate([each[name] for each in results]) for name in results[0]}]


def as_files(call: Call, work: Work) -> Iterator[File]:
    """Encode what a worker wrote, as the files of a reply."""
    items = work.plan.items
    are_entries = all(
        item.target and item.result.output.format in ARCHIVE_FORMATS for item in items
    )
    if ops.are_stacked(items) or (are_entries and len(items) > 1):
        yield items[0].result.output.encode(*as_arrays(work))
        return
    with_note = call.wants_notes and call.op.gives in ("image", "targets")
    for item, written, task in zip(items, work.outputs(), work.plan.tasks, strict=True):
        output, target = item.result.output, item.target if len(items) > 1 else ""
        if task.jpeg_quality:
            yield device_codecs.take_back(item, written)._replace(target=target)
            continue
        entries = item.finish if output.format in ARCHIVE_FORMATS else item.result.finish
        for arrays in while_wanted(output.split(entries(written))):
            file = output.encode(arrays, as_draft=call.wants_drafts, with_note=with_note)
            yield file._replace(target=target)


def _field_id(part: Part, options: FieldOptions) -> str:
    """Hash a file, and any options that say how it is read."""
    digest = hashlib.sha256(safetensors.lone_header(part) if isinstance(part, np.ndarray) else b"")
    digest.update(bytes_in(part))
    if how := options.to_form():
        digest = hashlib.sha256(f"{digest.hexdigest()}{sorted(how.items())}".encode())
    return digest.hexdigest()
