"""`gridwarp run`: a file of calls, one a line, done here, on a server or on a Ray cluster."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from gridwarp._cli.datasets.jobs import read_jobs
from gridwarp._cli.datasets.ledger import Ledger
from gridwarp._cli.datasets.runner import Outcome, Runner, Task
from gridwarp._cli.output import OutputError
from gridwarp._cli.progress import Progress
from gridwarp._cli.services import Service
from gridwarp.contract.errors import GridwarpError, InvalidInputError


def run(jobs_file: str, service: Service, concurrency: int | None, ray: str | None) -> None:
    """Do each line that is not finished. Raise `typer.Exit` if any fails."""
    if ray and not service.is_local:
        raise InvalidInputError("--ray starts workers of its own. Leave --url out.")
    try:
        with closing(Ledger(jobs_file, service.tls_files)) as ledger:
            # Every input must be known before any output is written.
            total = ledger.add_all(read_jobs(jobs_file))
            with Progress(total, "line") as progress:
                tasks = _sound_tasks(ledger, progress)
                with closing(_perform(tasks, total, service, concurrency, ray)) as outcomes:
                    _settle(outcomes, ledger, progress)
    except sqlite3.OperationalError as error:
        raise OutputError(f"Cannot keep track of the lines: {error}.") from None


def _sound_tasks(ledger: Ledger, progress: Progress) -> Iterator[Task]:
    for number, task in ledger.tasks():
        if isinstance(task, Task):
            yield task
        else:
            progress.fail(f"line {number}", task)


def _perform(
    tasks: Iterable[Task], total: int, service: Service, concurrency: int | None, ray: str | None
) -> Generator[Outcome, None, None]:
    if ray:
        from gridwarp._cli.datasets.cluster import perform_on_ray

        yield from perform_on_ray(tasks, total, ray, service, concurrency)
    else:
        with closing(Runner(service, concurrency)) as runner:
            yield from runner.perform_all(tasks)


def _settle(outcomes: Iterable[Outcome], ledger: Ledger, progress: Progress) -> None:
    for outcome in outcomes:
        if outcome.ends_the_run:
            written = progress.of_all(progress.written)
            raise GridwarpError(f"{outcome.fault} Stopped with {written} written.")
        if fault := outcome.fault or ledger.settle(outcome):
            progress.fail(f"line {outcome.number}", fault)
        elif outcome.was_finished:
            progress.pass_over()
        else:
            progress.succeed(outcome.warnings)
