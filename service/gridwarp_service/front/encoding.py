"""From what a worker wrote to the files or arrays of a reply."""

from collections.abc import Iterator, Sequence

import numpy as np

from gridwarp.contract.calls import Arrays, Call, File
from gridwarp_service import ops
from gridwarp_service.front import device_codecs
from gridwarp_service.front.codecs import while_wanted
from gridwarp_service.front.preparation import Work


def as_arrays(work: Work) -> list[Arrays]:
    pairs = while_wanted(zip(work.items, work.outputs, strict=True))
    results = [item.result.finish(written) for item, written in pairs]
    return [_stack(results)] if ops.are_stacked(work.items) else results


def as_files(call: Call, work: Work) -> Iterator[File]:
    if ops.are_stacked(work.items):
        yield work.items[0].result.output.encode(*as_arrays(work))
        return
    with_note = call.wants_notes and call.op.gives == "image"
    for item, written, task in zip(work.items, work.outputs, work.job.tasks, strict=True):
        if task.jpeg_quality:
            yield device_codecs.take_back(item, written)
            continue
        output = item.result.output
        for arrays in while_wanted(output.split(item.result.finish(written))):
            yield output.encode(arrays, as_draft=call.wants_drafts, with_note=with_note)


def _stack(results: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([each[name] for each in results]) for name in results[0]}
