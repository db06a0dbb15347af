"""Do a dataset's lines on Ray Data, which schedules them, and does again those of a lost node.

Only tasks and outcomes pass through the driver. Each actor reads and writes its files itself.
"""

import logging
import math
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from gridwarp._cli.datasets.runner import Outcome, Runner, Task
from gridwarp._cli.services import Service
from gridwarp.contract.errors import GridwarpError, InvalidInputError

# Ray's core logs an error for every pool of Ray Data's actors, although nothing is wrong.
os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
try:
    import pyarrow
    import ray
    import ray.data
except ImportError as error:
    detail = f"--ray needs the `ray` extra: pip install 'gridwarp[ray]' ({error})"
    raise GridwarpError(detail, code="missing_extra") from None

_DEFAULT_CORES = 4
# A block is what Ray schedules and retries. The driver holds a few kilobytes for each.
_LINES_PER_BLOCK, _MAX_BLOCKS, _BLOCKS_PER_ACTOR = 64, 4096, 4


class _Actor:
    """An embedded worker on one GPU or one group of cores. It ends with its process."""

    def __init__(self, service: Service, concurrency: int | None) -> None:
        self._runner = Runner(service, concurrency)

    def __call__(self, block: Any) -> Any:
        return _pack(self._runner.perform_all(_unpack(block)))


def perform_on_ray(
    tasks: Iterable[Task], total: int, address: str, service: Service, concurrency: int | None
) -> Iterator[Outcome]:
    """Yield each task's outcome, in any order."""
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise GridwarpError(f"Cannot reach Ray at {address}: {error}", code="unreachable") from None
    try:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        service, resources, actors = _divide_cluster(service)
        size = min(math.ceil(total / actors / _BLOCKS_PER_ACTOR), _LINES_PER_BLOCK)
        size, remaining = max(size, math.ceil(total / _MAX_BLOCKS)), iter(tasks)
        # In the object store, which spills to disk.
        blocks = [ray.put(_pack(some)) for some in iter(lambda: list(islice(remaining, size)), [])]
        if not blocks:
            return
        outcomes = ray.data.from_arrow_refs(blocks).map_batches(
            _Actor,
            fn_constructor_args=(service, concurrency),
            batch_size=size,
            batch_format="pyarrow",
            # There is no upper limit, so that a cluster which scales up is used.
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(actors, len(blocks))),
            **resources,
        )
        for block in outcomes.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from _unpack(block)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise GridwarpError(f"Ray could not finish the run: {cause}") from None
    finally:
        ray.shutdown()


def _divide_cluster(service: Service) -> tuple[Service, dict[str, int], int]:
    """Give each actor's settings and Ray resources, and how many the cluster has room for."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if service.device not in (None, "auto", "cpu", "cuda"):
        raise InvalidInputError("With --ray, --device is auto, cpu or cuda. Ray picks the cards.")
    with_gpus = [node for node in nodes if node.get("GPU")]
    if service.device == "cuda" or (with_gpus and service.device != "cpu"):
        shares = [int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus]
        cores = service.threads or min(shares, default=_DEFAULT_CORES)
        actors = sum(int(node["GPU"]) for node in with_gpus)
        resources = {"num_gpus": 1, "num_cpus": cores}
    else:
        counts = [int(node["CPU"]) for node in nodes if node.get("CPU")]
        cores = service.threads or min([_DEFAULT_CORES, *counts])
        actors = sum(count // cores for count in counts)
        service, resources = replace(service, device="cpu"), {"num_cpus": cores}
    return replace(service, threads=max(cores, 1)), resources, max(actors, 1)


def _pack(items: Iterable[Task | Outcome]) -> Any:
    return pyarrow.table({"pickled": pyarrow.array(map(pickle.dumps, items), pyarrow.binary())})


def _unpack(block: Any) -> Iterator[Any]:
    return map(pickle.loads, block["pickled"].to_pylist())
