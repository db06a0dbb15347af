"""A worker's life: start up, then answer batches on each lane."""

import logging
import mmap
import os
import socket
import threading
from typing import BinaryIO, NoReturn

import torch

from gridwarp._errors import GridwarpError, InvalidInputError, ServerError, TooLargeError
from gridwarp_service._protocol import Outcome, Ready, Task, WorkerConfig, pack, receive
from gridwarp_service._settings import StartupError
from gridwarp_service._worker._cuda import CudaExecutor, pin
from gridwarp_service._worker._executor import Executor
from gridwarp_service._worker._hot_fields import HotFields
from gridwarp_service._worker._startup import choose_backend

logger = logging.getLogger("gridwarp")


def serve_lanes(lanes: list[socket.socket]) -> None:
    """Report to the front, then serve until the process ends."""
    readers = [lane.makefile("rb") for lane in lanes]
    config: WorkerConfig = receive(readers[0])
    memory = mmap.mmap(config.arena_fd, 0)
    try:
        ready = _start(config, memory)
    except StartupError as error:
        lanes[0].sendall(pack(error))
        return
    lanes[0].sendall(pack(ready))
    fields = HotFields(config.field_bytes)

    def serve(index: int) -> NoReturn:
        try:
            torch.set_num_threads(config.threads)  # OpenMP keeps this for each thread.
            if config.device == "cpu":
                executor = Executor(memory, config.device, ready.backend)
            else:
                executor = CudaExecutor(memory, config.device, ready.backend, fields)
            _answer_batches(lanes[index], readers[index], executor)
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            logger.exception("The worker on %s cannot go on.", config.device)
            os._exit(1)  # From any thread, and without unwinding through a broken driver.

    for index in range(1, len(lanes)):
        threading.Thread(target=serve, args=(index,), daemon=True).start()
    serve(0)


def _start(config: WorkerConfig, memory: mmap.mmap) -> Ready:
    torch.set_num_threads(config.threads)
    device, name = torch.device(config.device), "CPU"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        name = torch.cuda.get_device_name(device)
        pin(memory, config.resident_bytes)
    return Ready(choose_backend(device, config.backend), name)


def _answer_batches(lane: socket.socket, reader: BinaryIO, executor: Executor) -> NoReturn:
    while True:
        lane.sendall(pack(_run_jobs(executor, receive(reader))))


def _run_jobs(executor: Executor, jobs: list[list[Task]]) -> list[Outcome]:
    """Run the jobs together; if that fails, run each half, until the bad ones stand alone."""
    try:
        executor.run([task for job in jobs for task in job])
    except Exception as error:
        executor.wait()  # After a device fault this raises too, and the worker is replaced.
        if len(jobs) == 1:
            return [Outcome(1, _blame(error))]
    else:
        return [Outcome(len(jobs))] * len(jobs)
    half = len(jobs) // 2
    return _run_jobs(executor, jobs[:half]) + _run_jobs(executor, jobs[half:])


def _blame(error: Exception) -> GridwarpError:
    if isinstance(error, ValueError):
        return InvalidInputError(str(error))
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate" in str(error):
        return TooLargeError(
            "The request does not fit in the device's memory. Send less at a time."
        )
    logger.error("A job failed.", exc_info=error)
    return ServerError("The kernel failed on this request. The server's log has more.")
