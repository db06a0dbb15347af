"""The order of a GPU lane's copies, kernels and waits, on a stand-in whose copies are late."""

import mmap
import threading

import pytest
import torch

from gridwarp_kernels.batch import observed_by
from gridwarp_service.protocol import ArrayRef, Task
from gridwarp_service.worker import batches
from gridwarp_service.worker.cuda import CudaExecutor, FieldCache, pin
from tests.service.stand_in_gpu import Card, StandInGpu

HEIGHT, WIDTH = 5, 7


class Worker:
    """Shared memory with an image and a stored flow in it, and two lanes on one card."""

    def __init__(self):
        self.memory, self.card, self.fields = mmap.mmap(-1, 2**16), Card(), FieldCache(2**20)
        gpus = [StandInGpu("cuda:0", self.card) for _ in range(2)]
        shared = "reference", self.fields, threading.Lock()
        self.lanes = [CudaExecutor(self.memory, gpu, *shared) for gpu in gpus]
        self._end = 0
        image = torch.arange(3.0 * HEIGHT * WIDTH).view(1, 3, HEIGHT, WIDTH)
        flow = torch.tensor([2.0, 0]).repeat(1, HEIGHT, WIDTH, 1)
        self.image, self.flow = self.put(image), self.put(flow)._replace(field_id="two-right")
        self.expected = image.roll(-2, dims=3)

    def put(self, tensor):
        ref = ArrayRef(self._end, tuple(tensor.shape), tensor.stride(), "float32")
        self._end += tensor.nbytes
        self.read(ref).copy_(tensor)
        return ref

    def read(self, ref):
        flat = torch.frombuffer(self.memory, dtype=torch.float32, offset=ref.offset)
        return flat.as_strided(ref.shape, ref.strides)

    def warp(self, padding="wrap"):
        out = self.put(torch.zeros_like(self.expected))
        return Task("warp", (self.image, self.flow), {"padding": padding}, {"out": out})

    def is_right(self, task):
        return self.read(task.outputs["out"]).equal(self.expected)

    def open(self, kind):
        return batches.Lane(kind, self.lanes[0], lock := threading.Lock(), [lock])

    def run(self, *jobs, lane=None):
        with observed_by(lane := lane or self.open("short")):
            return lane.run(list(jobs))


@pytest.fixture
def worker():
    return Worker()


def test_results_are_in_shared_memory_when_a_batch_returns(worker):
    tasks = [worker.warp(), worker.warp()]
    worker.lanes[0].run(tasks)
    assert all(map(worker.is_right, tasks))
    assert worker.card.pending == 0


def test_a_stored_field_is_copied_once_for_both_lanes(worker):
    worker.lanes[0].run([worker.warp()])
    worker.read(worker.flow).zero_()
    worker.lanes[1].run([task := worker.warp()])
    assert worker.is_right(task)


def test_a_stored_field_is_shared_only_once_it_has_arrived(worker):
    keep, other, pending = worker.fields.keep, worker.warp(), []

    def keep_and_let_the_other_lane_in(used):
        keep(used)
        worker.fields.keep = keep
        pending.append(worker.card.pending)
        assert pending == [0]
        worker.lanes[1].run([other])

    worker.fields.keep = keep_and_let_the_other_lane_in
    worker.lanes[0].run([own := worker.warp()])
    assert worker.is_right(own)
    assert worker.is_right(other)


def test_a_failed_batch_leaves_nothing_to_touch_memory_later(worker):
    (outcome,) = worker.run([worker.warp(padding="sideways")])
    assert outcome.error.code == "invalid_input"
    assert worker.card.pending == 0
    assert not worker.fields.find([worker.flow])


def test_a_stopped_job_leaves_nothing_to_touch_memory_later(worker, monkeypatch):
    monkeypatch.setattr(batches, "REPORT_SECONDS", 0)
    lane = worker.open("long")
    lane.report = lambda: False
    (outcome,) = worker.run([task := worker.warp()], lane=lane)
    assert outcome.error.code == "unavailable"
    assert worker.card.pending == 0
    assert not worker.is_right(task)


def test_a_lane_runs_the_batch_after_one_that_was_stopped(worker, monkeypatch):
    monkeypatch.setattr(batches, "REPORT_SECONDS", 0)
    lane = worker.open("long")
    lane.report = lambda: False
    assert worker.run([worker.warp()], lane=lane)[0].error
    lane.report = lambda: True
    assert not worker.run([task := worker.warp()], lane=lane)[0].error
    assert worker.is_right(task)


def test_a_device_fault_ends_the_worker_and_is_blamed_on_no_job(worker):
    worker.card.fail_an_assertion()
    with pytest.raises(RuntimeError, match="device-side assert"):
        worker.run([worker.warp()])


def test_memory_that_cannot_be_pinned_is_a_warning(worker, caplog):
    gpu = StandInGpu("cuda:0", worker.card)
    pin(gpu, worker.memory, 4096)
    assert (len(worker.card.pinned), caplog.text) == (4096, "")
    gpu.register = lambda address, nbytes: 2
    pin(gpu, worker.memory, 4096)
    assert "pinning memory failed with CUDA error 2" in caplog.text
