"""What a run knows of its lines and files. SQLite keeps it on disk, so memory does not grow.

The lines, their inputs and their outputs are in a temporary database. The receipts of finished
lines are in a hidden file that outlasts the run. That is only a cache: without it, work is redone.
"""

import os
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gridwarp._cli.datasets.jobs import Job, locate_jobs
from gridwarp._cli.datasets.locations import Location
from gridwarp._cli.datasets.runner import Outcome, Task
from gridwarp._cli.output import OutputError, explain
from gridwarp._cli.pairing import stem_of
from gridwarp._client.mapping import FAULTS
from gridwarp.contract.errors import InvalidInputError

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE lines (number INTEGER PRIMARY KEY, output BLOB, job BLOB, fault BLOB);
    CREATE TABLE inputs (name BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID;
    CREATE TABLE outputs (name BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID;
"""
# The lock keeps a second run out, and lets the log work without shared memory, as NFS needs.
_RECEIPTS = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS receipts (output BLOB PRIMARY KEY, receipt TEXT) WITHOUT ROWID;
    COMMIT;
"""


class Ledger:
    """Keeps outputs from landing on inputs or on each other, and remembers finished lines."""

    def __init__(self, jobs_file: str, also_read: Iterable[Path]) -> None:
        file, folder = locate_jobs(jobs_file)
        file.version()  # A wrong name must leave no receipts behind.
        is_writable = not file.is_url and os.access(folder, os.W_OK)
        path = Path(folder if is_writable else "", f".{Location(file.shown).name}.done").absolute()
        self._receipts = _open_receipts(path)
        self._run = sqlite3.connect("")
        self._run.executescript(_TABLES)
        for each in (file, path, *also_read):
            self._add_input(Location.of(str(each), str(Path.cwd())), number=0)

    def close(self) -> None:
        self._run.close()
        self._receipts.close()

    def add_all(self, jobs: Iterable[tuple[int, Job | Exception]]) -> int:
        """Take in all the lines, and count them."""
        count = 0
        row: tuple[bytes | None, ...]
        for number, job in jobs:
            count += 1
            try:
                row = self._add(number, job), pickle.dumps(job), None
            except FAULTS as fault:
                row = None, None, pickle.dumps(explain(fault))
            except RecursionError:
                row = None, None, pickle.dumps("It is nested too deeply.")
            self._run.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", (number, *row))
        return count

    def tasks(self) -> Iterator[tuple[int, Task | str]]:
        """Yield each line's number, with its task or else why it cannot be done."""
        for number, output, job, fault in self._run.execute("SELECT * FROM lines"):
            yield number, pickle.loads(fault) if fault else self._task(number, output, job)

    def settle(self, outcome: Outcome) -> str | None:
        """Keep a line's receipt, or say why its results cannot stand."""
        for name in outcome.further_outputs:
            if fault := self._claim(name, outcome.number):
                return fault
        if not outcome.was_finished:
            query = "SELECT output FROM lines WHERE number = ?"
            [output] = self._run.execute(query, [outcome.number]).fetchone()
            self._receipts.execute("REPLACE INTO receipts VALUES (?, ?)", (output, outcome.receipt))
        return None

    def _add(self, number: int, job: Job | Exception) -> bytes:
        if isinstance(job, Exception):
            raise job
        for input in job.inputs:  # Even a bad line's inputs must not be overwritten.
            self._add_input(input, number)
        if fault := self._claim(output := job.check().real_name(), number):
            raise InvalidInputError(fault)
        return output

    def _add_input(self, input: Location, number: int) -> None:
        names = [(name, number) for name in (input.real_name(), _inode_of(input)) if name]
        self._run.executemany("INSERT OR IGNORE INTO inputs VALUES (?, ?)", names)

    def _claim(self, output: bytes, number: int) -> str | None:
        self._run.execute("INSERT OR IGNORE INTO outputs VALUES (?, ?)", (output, number))
        [first] = self._run.execute(
            "SELECT number FROM outputs WHERE name = ?", [output]
        ).fetchone()
        if first == number:
            return None
        shown = Location(os.fsdecode(output)).shown
        return f"Line {first} writes {shown} too. Rename one of them."

    def _task(self, number: int, output: bytes, pickled: bytes) -> Task | str:
        job: Job = pickle.loads(pickled)
        location = Location(os.fsdecode(output))
        query = "SELECT number FROM inputs WHERE name IN (?, ?)"
        if reader := self._run.execute(query, (output, _inode_of(location))).fetchone():
            whose = f"line {reader[0]}" if reader[0] else "the run"
            return f"The output {location.shown} is an input of {whose}. Give it another name."
        # Further results are named like `a-labels.png`, and `.` is the character after `-`.
        stem = os.fsencode(location.removesuffix(location.name) + stem_of(Path(location.name)))
        query = "SELECT name FROM inputs WHERE name >= ?1 AND name < ?2 UNION "
        query += "SELECT name FROM outputs WHERE name >= ?1 AND name < ?2 AND number != ?3"
        taken = {name for (name,) in self._run.execute(query, (stem + b"-", stem + b".", number))}
        found = self._receipts.execute("SELECT receipt FROM receipts WHERE output = ?", [output])
        return Task(number, job, location, taken, next(found, [None])[0])


def _inode_of(location: Location) -> bytes | None:
    """Name a file that exists in a way that sees through mounts, and through a change of case."""
    with suppress(OSError):
        if not location.is_url:
            status = os.stat(location)  # noqa: PTH116
            return b"\0%d %d" % (status.st_dev, status.st_ino)
    return None


def _open_receipts(path: Path) -> sqlite3.Connection:
    try:
        receipts = sqlite3.connect(path, timeout=0, isolation_level=None)
        receipts.executescript(_RECEIPTS)
    except sqlite3.Error as error:
        cure = {
            "SQLITE_BUSY": "Another run of this file is going on.",
            "SQLITE_NOTADB": "Delete it, and every line is done again.",
            "SQLITE_CORRUPT": "Delete it, and every line is done again.",
        }.get(error.sqlite_errorname, "Run in a folder that can be written.")
        raise OutputError(f"Cannot note finished lines in {path}: {error}. {cure}") from None
    return receipts
