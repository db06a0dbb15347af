"""A worker's life: start up, then answer batches on each lane."""

import logging
import mmap
import os
import socket
import threading
from typing import NoReturn

import torch

from gridwarp_service.protocol import Answer, StartupError, WorkerConfig, pack, receive
from gridwarp_service.worker.batches import run_jobs
from gridwarp_service.worker.cuda import CudaExecutor
from gridwarp_service.worker.executor import Executor
from gridwarp_service.worker.field_cache import FieldCache
from gridwarp_service.worker.gpu import Gpu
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
    lanes[0].sendall(pack(ready))
    fields = FieldCache(config.field_bytes)
    locks = [threading.Lock() for _ in lanes]

    def serve(index: int) -> NoReturn:
        try:
            torch.set_num_threads(config.threads)  # OpenMP keeps this for each thread.
            if config.device == "cpu":
                executor = Executor(memory, torch.device("cpu"), ready.backend)
            else:
                executor = CudaExecutor(memory, Gpu(config.device), ready.backend, fields)
            while True:
                outcomes = run_jobs(executor, receive(readers[index]), locks, index)
                lanes[index].sendall(pack(Answer(outcomes, executor.held_bytes())))
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            logger.exception("The worker on %s cannot go on.", config.device)
            os._exit(1)  # From any thread, and without unwinding through a broken driver.

    for index in range(1, len(lanes)):
        threading.Thread(target=serve, args=(index,), daemon=True).start()
    serve(0)
