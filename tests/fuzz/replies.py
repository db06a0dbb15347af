"""Runs a file through the front with the heap and shared memory prefilled with a pattern."""

import contextlib
import ctypes
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gridwarp import RequestError
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from gridwarp_service.front.pipeline import as_files
from gridwarp_service.front.plans import Copies, Planner
from gridwarp_service.front.preparation import Preparer
from gridwarp_service.memory.arena import Arena, Regions
from gridwarp_service.memory.fields import LocalFieldStore
from gridwarp_service.settings import Settings
from tests.fuzz.samples import KINDS

PATTERNS = 0x55, 0xAA
LIMITS = Settings(max_pixels=2**20, max_array_bytes=2**24)
ARENA = Arena(Regions.within(budget=2**30, resident_each=2**21))
HUB = SimpleNamespace(arena=ARENA, fields=LocalFieldStore(ARENA), host_backend=None)
M_PERTURB = -6


@contextlib.contextmanager
def poisoned(pattern):
    """Fill the arena, and whatever `malloc` and `numpy.empty` hand out, with this byte.

    NumPy keeps small blocks for itself, where glibc's setting does not reach them.
    """

    def empty(*arguments, real=np.empty, **options):
        if not (array := real(*arguments, **options)).dtype.hasobject:
            ctypes.memset(array.ctypes.data, pattern, array.nbytes)
        return array

    ARENA.at(ARENA.regions.resident_span(0)).fill(pattern)
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(M_PERTURB, pattern ^ 0xFF)  # It fills new blocks with the complement.
    try:
        with mock.patch.object(np, "empty", empty):
            yield
    finally:
        mallopt(M_PERTURB, 0)


def reply_to(kind, file):
    """Return the reply, a refusal or a list of bytes, and check that no pattern changes it."""
    replies = []
    for pattern in PATTERNS:
        with poisoned(pattern):
            try:
                replies.append(_answer(kind, file))
            except RequestError as refusal:
                replies.append((refusal.status, refusal.detail))
    assert replies[0] == replies[1], "the reply depends on what memory held before"
    return replies[0]


def _answer(kind, file):
    """Validate, decode and encode a call. Return the worker's inputs and the encoded image."""
    op, part, _, others, options = KINDS[kind]
    parts = {name: [each] for name, each in others.items()}
    if part in OPS[op].parts:
        parts[part] = [memoryview(file)]
    else:
        options = options | {part: file}
    call = Call.parse(OPS[op], parts, options)._replace(wants_notes=True)
    plan = Planner(LIMITS, HUB, codecs=None).make(call, Copies(), on_device=False)
    work = Preparer(HUB).prepare(plan, {label: each.data for label, each in plan.sources.items()})
    [item], inputs = plan.items, [work.values[label] for label in plan.sources]
    if part != "image":
        return [values.tobytes() for values in inputs]
    work.outputs()[0]["out"][...] = item.image.view(inputs[0])
    return [inputs[0].tobytes(), *(each.content for each in as_files(call, work))]
