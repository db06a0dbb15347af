"""A worker's life: start up, then answer batches on each lane."""

import logging
import mmap
import os
import select
import socket
import threading
from typing import Any, NoReturn

import torch

from gridwarp_service import heap
from gridwarp_service.protocol import (
    Answer,
    Outcome,
    StartupError,
    WorkerConfig,
    pack,
    receive,
    unpack_job,
)
from gridwarp_service.worker import limits
from gridwarp_service.worker.batches import Lane, run_jobs
from gridwarp_service.worker.cuda import CudaExecutor
from gridwarp_service.worker.executor import Executor
from gridwarp_service.worker.field_cache import FieldCache
from gridwarp_service.worker.gpu import Gpu
from gridwarp_service.worker.progress import Progress
from gridwarp_service.worker.startup import start

logger = logging.getLogger("gridwarp")


def serve_lanes(lanes: list[socket.socket]) -> None:
    """Report to the hub, then serve until the process ends."""
    readers = [lane.makefile("rb") for lane in lanes]
    config: WorkerConfig = receive(readers[0])
    memory = mmap.mmap(config.arena_fd, 0)
    try:
        ready = start(config, memory)
    except StartupError as error:
        lanes[0].sendall(pack(error))
        return
    limits.share_the_interpreter()
    lanes[0].sendall(pack(ready))
    fields = FieldCache(config.field_bytes)
    locks = [threading.Lock() for _ in lanes]
    launching = {kind: threading.Lock() for kind in config.lanes}

    def open_lane(index: int) -> Lane:
        kind = config.lanes[index]
        torch.set_num_threads(config.threads)  # OpenMP keeps this for each thread.
        if config.device == "cpu":
            executor = Executor(memory, torch.device("cpu"), ready.backend, config.resident_bytes)
        else:
            gpu = Gpu(config.device)
            executor = CudaExecutor(memory, gpu, ready.backend, fields, launching[kind])
        # Only a job that is short itself may hold the short lanes up.
        others = zip(locks, config.lanes, strict=True)
        rivals = [lock for lock, other in others if kind == "side" or other != "short"]
        return Lane(executor, locks[index], rivals)

    def serve(index: int) -> NoReturn:
        def ask(message: Answer | None) -> Any:
            lanes[index].sendall(pack(message))
            if message and not arrivals.poll(1000 * heap.IDLE_SECONDS):
                heap.trim()
            return receive(readers[index])

        arrivals = select.poll()
        arrivals.register(lanes[index], select.POLLIN)
        try:
            lane, batch = open_lane(index), receive(readers[index])
            while True:
                progress = Progress(config.lanes[index], lambda: ask(None), lane.executor.catch_up)
                outcomes = run_jobs(lane, [unpack_job(*job) for job in batch], progress)
                is_plain = outcomes == [Outcome(len(batch))] * len(batch)
                batch = ask((None if is_plain else outcomes, lane.executor.held_bytes()))
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            logger.exception("The worker on %s cannot go on.", config.device)
            os._exit(1)  # From any thread, and without unwinding through a broken driver.

    for index in range(len(lanes) - 1):
        threading.Thread(target=serve, args=(index,), daemon=True).start()
    serve(len(lanes) - 1)
