"""A stand-in for `gpu.Gpu` on the CPU, as unhelpful as CUDA is allowed to be.

Nothing that is queued on a stream happens until that stream is waited for, and new memory holds
junk. So a missing wait gives wrong pixels every time, where a card would give them now and then.
"""

import contextlib
import os
import sys
import threading
from collections import deque
from pathlib import Path

import torch

from tests.service.process import customised

JUNK = 0xA5
UNUSABLE = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
ASSERTION = "CUDA error: device-side assert triggered"
# torch ends every CUDA error with lines like these.
ADVICE = """
CUDA kernel errors might be asynchronously reported at some other API call.
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""


def environment(*cards):
    """Return the variables that give a server these cards, each "good", "unusable" or a path.

    A card that is given as a path is unusable while that file exists.
    """
    return customised(STAND_IN_GPUS=",".join(map(str, cards)), TRITON_INTERPRET="1")


def install():
    """Replace the GPU in a worker or a survey, before that imports what uses it."""
    from gridwarp_service.worker import gpu, jpegs, survey

    survey.find_driver = lambda: "a stand-in"
    gpu.Gpu = StandInGpu
    if "--survey" not in sys.orig_argv:
        from tests.kernels.interpreter import speed_up

        jpegs.decode = decode_repeating_chroma
        speed_up()


def decode_repeating_chroma(files, device):
    """Decode as nvJPEG does under torchcodec, which does not ask it to interpolate chroma."""
    import simplejpeg

    images = (simplejpeg.decode_jpeg(file.numpy(), fastupsample=True) for file in files)
    return [torch.from_numpy(image).movedim(-1, 0).contiguous()[None] for image in images]


class Stream:
    def __init__(self, card):
        self._card = card
        self._work = deque()
        self._done = 0

    @property
    def pending(self):
        return len(self._work)

    def queue(self, work):
        with self._card.lock:
            self._work.append(work)

    def wait_stream(self, other):
        """What is queued here from now on comes after what is queued there so far."""
        with self._card.lock:
            position = other._done + other.pending
            self.queue(lambda: other.run_until(position))

    def synchronize(self):
        with self._card.lock:
            self.run_until(self._done + self.pending)
        if self._card.has_faulted:
            raise RuntimeError(ASSERTION + ADVICE)

    def run_until(self, position):
        while self._done < position:
            self._done += 1
            self._work.popleft()()


class Card:
    """What all of a process's threads share."""

    def __init__(self):
        self.lock = threading.RLock()
        self.streams = [Stream(self)]
        self.pinned = range(0)
        self.reserved = 0
        self.has_faulted = False

    @property
    def pending(self):
        return sum(stream.pending for stream in self.streams)

    def fail_an_assertion(self):
        """Queue a device fault, which raises at the next wait and at every later one."""
        self.streams[0].queue(lambda: setattr(self, "has_faulted", True))


CARD = Card()


class StandInGpu:
    """One thread's handle on a card, as each lane has."""

    device = torch.device("cpu")

    def __init__(self, name, card=CARD):
        self._index, self._card = torch.device(name).index, card
        self._stream = None
        self._unwritten = {}

    @staticmethod
    def count():
        return len(_cards())

    def describe(self):
        return {"name": "Stand-in", "memory_bytes": 2**30, "capability": "9.0"}

    def select(self):
        if (card := _cards()[self._index]) == "unusable" or Path(card).is_file():
            raise RuntimeError(UNUSABLE + ADVICE)

    def register(self, address, nbytes):
        self._card.pinned = range(address, address + nbytes)
        return 0

    def new_stream(self):
        self._card.streams.append(stream := Stream(self._card))
        return stream

    def default_stream(self):
        return self._card.streams[0]

    @contextlib.contextmanager
    def using(self, stream):
        self._stream = stream
        try:
            with self._launching() if stream is self.default_stream() else contextlib.nullcontext():
                yield
        finally:
            self._stream = None

    def empty_like(self, host):
        tensor = torch.empty_like(host)
        tensor.untyped_storage().fill_(JUNK)
        self._unwritten[tensor.data_ptr()] = tensor
        self._card.reserved += tensor.nbytes
        return tensor

    def copy(self, target, source):
        assert target.stride() == source.stride(), "not one plain copy"
        for start in (target.data_ptr(), source.data_ptr()):
            ends = {address in self._card.pinned for address in (start, start + target.nbytes - 1)}
            assert len(ends) == 1, "CUDA refuses to copy memory that is half pinned"
        self._unwritten.pop(target.data_ptr(), None)
        self._stream.queue(lambda: target.copy_(source))

    def synchronize(self):
        for stream in self._card.streams:
            stream.synchronize()

    def empty_cache(self):
        self._card.reserved = 0

    def reserved_bytes(self):
        return self._card.reserved

    @contextlib.contextmanager
    def _launching(self):
        """The interpreter runs kernels at once, so their results are taken back and queued."""
        outputs, self._unwritten = self._unwritten.values(), {}
        self._stream.synchronize()
        try:
            yield
        finally:
            for output in outputs:
                result = output.clone()
                output.untyped_storage().fill_(JUNK)
                self._stream.queue(lambda output=output, result=result: output.copy_(result))


def _cards():
    return os.environ.get("STAND_IN_GPUS", "good").split(",")
