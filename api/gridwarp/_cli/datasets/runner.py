"""Do a dataset's lines: read each one's files, make its call and write its results."""

import errno
import hashlib
import json
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from gridwarp._cli.chains import part_of
from gridwarp._cli.datasets.jobs import Job
from gridwarp._cli.datasets.locations import Location
from gridwarp._cli.fields import field_options, is_storable, store_field
from gridwarp._cli.output import explain, paths_for
from gridwarp._cli.progress import concerns_every_file
from gridwarp._cli.services import Service
from gridwarp._client.inputs import load_part
from gridwarp._client.mapping import FAULTS, pipeline
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import CallSender, finish
from gridwarp._results import files
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError, RequestWarning

_MAX_FIELDS = 8
_MAX_DEFAULT_CONCURRENCY = 16


class Task(NamedTuple):
    """A job, with all that a runner on any node must know of the others."""

    number: int
    job: Job
    output: Location
    """By its real name."""
    taken: set[bytes]
    """The other lines' files whose names one of this job's further results could have."""
    receipt: str | None
    """That of the last run to write this output."""


class Outcome(NamedTuple):
    number: int
    fault: str | None = None
    ends_the_run: bool = False
    was_finished: bool = False
    receipt: str = ""
    """JSON: a hash of the job and its inputs' versions, and the version of each file written."""
    further_outputs: Sequence[bytes] = ()
    warnings: Sequence[RequestWarning] = ()


class Runner:
    """Does several lines at a time. It starts or reaches its service only once a line needs it."""

    def __init__(self, service: Service, concurrency: int | None) -> None:
        cores = service.threads or os.cpu_count() or 1
        self._concurrency = concurrency or min(2 + 2 * cores, _MAX_DEFAULT_CONCURRENCY)
        self._service = service
        self._opened: CallSender | Exception | None = None
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._writers = threading.Semaphore(self._concurrency)
        self._fields: OrderedDict[str, Any] = OrderedDict()
        """The latest fields: None for one that has served one line, and else its handle."""

    def perform_all(self, tasks: Iterable[Task]) -> Iterator[Outcome]:
        rows = ({"task": task} for task in tasks)
        return pipeline(rows, lambda row: row["task"], self._outcome_of, self._concurrency)

    def close(self) -> None:
        """Let the writes in progress end, so that none leaves a draft, and allow no more."""
        for _ in range(self._concurrency):
            self._writers.acquire()
        self._cleanup.close()

    def _outcome_of(self, task: Task) -> Outcome:
        try:
            return self._perform(task)
        except FAULTS as fault:
            is_full = isinstance(fault, OSError) and fault.errno in (errno.ENOSPC, errno.EDQUOT)
            is_general = is_full or fault is self._opened or concerns_every_file(fault)
            return Outcome(task.number, explain(fault) + "." * is_full, is_general)
        except RecursionError:
            return Outcome(task.number, "It is nested too deeply.")

    def _perform(self, task: Task) -> Outcome:
        job = task.job
        # Before they are read, so that an input which changes meanwhile is not missed.
        versions = {input: input.version() for input in job.inputs}
        described = json.dumps([job.op.route, job.arguments, job.output, versions], sort_keys=True)
        digest = hashlib.sha256(described.encode()).hexdigest()
        if written := _files_if_finished(task.receipt, digest):
            return Outcome(task.number, was_finished=True, further_outputs=_further(written, task))
        prepared = PreparedCall.of(job.op, self._load(job, versions))
        if not prepared.options.format:
            name, is_flow = Path(job.check().name), job.op.gives == "flow"
            prepared = prepared.with_options(format=files.format_of(name, is_flow=is_flow))
        reply = finish(self._sender().send(prepared))
        with self._writers:
            written = _write(reply, task)
        receipt, further = json.dumps([digest, written]), _further(written, task)
        return Outcome(
            task.number, receipt=receipt, further_outputs=further, warnings=reply.warnings
        )

    def _sender(self) -> CallSender:
        with self._lock:
            if self._opened is None:
                try:
                    self._opened = self._cleanup.enter_context(self._service.open())
                except FAULTS as fault:
                    self._opened = fault
        if isinstance(self._opened, Exception):
            raise self._opened
        return self._opened

    def _load(self, job: Job, versions: dict[Location, str]) -> dict[str, Any]:
        """Read a job's files. A field that lines share is read and uploaded once."""

        def load(name: str, value: Any) -> Any:
            if not isinstance(value, Location):
                is_list = isinstance(value, list) and name in job.op.parts
                return [_read(each) for each in value] if is_list else value
            if job.op.gives in ("image", "targets") and is_storable(job.op, name):
                return self._field(job, name, value, versions[value])
            return value.read()

        return {name: load(name, value) for name, value in job.arguments.items()}

    def _field(self, job: Job, name: str, file: Location, version: str) -> Any:
        how = field_options(name, job.arguments)
        key = json.dumps([file, version, how.to_form()])
        with self._lock:
            is_repeated, stored = key in self._fields, self._fields.pop(key, None)
            self._fields[key] = stored
            if len(self._fields) > _MAX_FIELDS:
                self._fields.popitem(last=False)
        if stored:
            return stored
        field = load_part(file.read(), part_of(name))
        if is_repeated and (stored := store_field(self._sender(), field, how)):
            with self._lock:
                if key in self._fields:
                    self._fields[key] = stored
        return stored or field


def _read(value: Any) -> Any:
    return value.read() if isinstance(value, Location) else value


def _files_if_finished(receipt: str | None, digest: str) -> dict[str, str] | None:
    """Give a receipt's files if it is for this very job, and each is still as it was written."""
    if receipt is None:
        return None
    known, written = json.loads(receipt)
    with suppress(OSError):
        if known == digest and all(Location(k).version() == v for k, v in written.items()):
            return dict(written)
    return None


def _further(written: Iterable[str], task: Task) -> list[bytes]:
    return [os.fsencode(name) for name in written if name != task.output]


def _write(reply: Reply, task: Task) -> dict[str, str]:
    """Write all of a reply's files, or none if a name is refused. Give each one's version."""
    output = task.output
    names = paths_for(reply, Path(output.name), is_folder=False)
    targets = [Location(output.removesuffix(output.name) + name.name) for name in names]
    for target in targets:
        is_link = not target.is_url and Path(target).is_symlink()
        if os.fsencode(target) in task.taken or is_link:
            detail = (
                f"One of its results is {target.shown}, which is a link or another line's file."
            )
            raise InvalidInputError(f"{detail} Give the output another name.")
    for target, name, file in zip(targets, names, reply.files, strict=True):
        target.write(files.as_named(name, file.format, file.content))
    return {target: target.version() for target in targets}
