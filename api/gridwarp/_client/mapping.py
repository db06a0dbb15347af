"""`map`: keep a few calls in flight over an iterable, and give their outcomes in order."""

import asyncio
import os
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sized,
)
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import Any, TypeVar

from gridwarp._client.inputs import is_source, load_part
from gridwarp._client.preparing import PreparedCall, split_arguments
from gridwarp._client.steps import as_parts, load_steps
from gridwarp.contract import tracing
from gridwarp.contract.errors import GridwarpError, InvalidInputError
from gridwarp.contract.ops import Op
from gridwarp.contract.spelling import rank_of

# Stands in for an iterable of matrices, points or boxes while the other options are checked.
_ANY_ARRAY = (1, 0, 0), (0, 1, 0)
_STAND_INS = {"rotate": 0, "steps": [{"op": "transform", "rotate": 0}]}

T = TypeVar("T")
Row = dict[str, Any]

DEFAULT_CONCURRENCY = 4
FAULTS = (GridwarpError, OSError)
"""The errors that one bad item can cause. Anything else is a bug, and ends the whole sequence."""

_END = object()
_BEGUN_BEFORE_FORK = (
    "This `map` runs on the event loop of the process that began it. Call `map` after the fork."
)


class Series:
    """The arguments of one `map`: iterables (`columns`), and values that all its calls share.

    Bad options are refused here, before the first image is taken.
    """

    def __init__(
        self, op: Op, arguments: Mapping[str, Any], concurrency: int, return_exceptions: bool
    ) -> None:
        if concurrency < 1:
            raise InvalidInputError("`concurrency` must be 1 or more.", code="invalid_option")
        sources, self._keywords = split_arguments(op, arguments)
        arrays = {k: v for k, v in self._keywords.items() if _is_option_column(op, k, v)}
        self._keywords = {k: v for k, v in self._keywords.items() if k not in arrays}
        if "steps" in self._keywords:
            self._keywords["steps"] = load_steps(self._keywords["steps"])
        example = self._keywords | {name: _STAND_INS.get(name, _ANY_ARRAY) for name in arrays}
        op.options.parse(
            split_arguments(op, as_parts(example) if "steps" in example else example)[1]
        )
        self.columns = {part: each for part, each in sources.items() if _is_column(each)} | arrays
        if op.subject not in self.columns:
            kind = type(sources.get(op.subject)).__name__
            raise TypeError(f"`images` must be an iterable of images, not one {kind}.")
        self.concurrency = concurrency
        self.traced = tracing.remember_parent()
        """Gives a block for each call, since the caller may take results after its span ends."""
        self._return_exceptions = return_exceptions
        self._op = op
        self._shared = {part: sources[part] for part in sources.keys() - self.columns.keys()}
        self._loaded: dict[str, Any] | None = None

    def prepare(self, row: Mapping[str, Any]) -> PreparedCall:
        return PreparedCall.lossless(self._op, {**row, **self._read_once(), **self._keywords})

    def checked(self, outcome: Any) -> Any:
        """Return an image's result. Raise its error, or with `return_exceptions` return that."""
        if isinstance(outcome, FAULTS) and not self._return_exceptions:
            raise outcome
        return outcome

    def _read_once(self) -> dict[str, Any]:
        # In Python 3.11 a `cached_property` has one lock for all, which a child could inherit held.
        if self._loaded is None:
            self._loaded = {
                part: load_part(source, part) if is_source(source) else source
                for part, source in self._shared.items()
            }
        return self._loaded


def _is_column(source: object) -> bool:
    return isinstance(source, Iterable | AsyncIterable) and not is_source(source)


def _is_option_column(op: Op, name: str, value: object) -> bool:
    """Tell whether an option has a value for each image: a small array, or a list of steps."""
    if (rank := 1 if name == "steps" else op.options.rank_of_one(name)) is None:
        return False
    if isinstance(value, list | tuple):  # The first image may have no boxes.
        return 1 + max(map(rank_of, value), default=0) > rank
    if isinstance(value, Sized):
        return rank_of(value) > rank
    return isinstance(value, Iterable | AsyncIterable)


class _Pending:
    """A call on a thread of its own. A forked child, which lacks that thread, calls again."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call
        self._process = os.getpid()
        self._future: Future[Any] = Future()
        # Not an executor, whose threads would hold up Ctrl-C for as long as a server is silent.
        Thread(target=copy_context().run, args=[self._settle], daemon=True).start()

    def is_done(self) -> bool:
        return self._process != os.getpid() or self._future.done()

    def outcome(self) -> Any:
        try:
            return self._future.result() if self._process == os.getpid() else self._call()
        except FAULTS as fault:
            return fault

    def _settle(self) -> None:
        try:
            self._future.set_result(self._call())
        except BaseException as error:
            self._future.set_exception(error)


def pipeline(
    rows: Iterable[Row], prepare: Callable[[Row], T], send: Callable[[T], Any], concurrency: int
) -> Iterator[Any]:
    """Yield `send(prepare(row))` for each row, or else the fault that either one raised.

    A row is prepared before the next is taken, so its source may reuse one buffer. When `rows`
    raises, what came before is yielded first.
    """
    pending: deque[_Pending] = deque()
    remaining = iter(rows)
    while True:
        while pending and (pending[0].is_done() or len(pending) == concurrency):
            yield pending.popleft().outcome()
        try:
            row = next(remaining, None)
        except Exception:
            yield from map(_Pending.outcome, pending)
            raise
        if row is None:
            yield from map(_Pending.outcome, pending)
            return
        try:
            pending.append(_Pending(partial(send, prepare(row))))
        except FAULTS as fault:
            pending.append(_Pending(partial(_raise, fault)))


async def async_pipeline(
    rows: AsyncIterable[Row],
    prepare: Callable[[Row], T],
    send: Callable[[T], Awaitable[Any]],
    concurrency: int,
) -> AsyncGenerator[Any, None]:
    """Do as `pipeline` does, for asyncio. A result is yielded without waiting for the next row."""
    started: asyncio.Queue[asyncio.Future[Any] | None] = asyncio.Queue()
    room = asyncio.Semaphore(concurrency)

    async def attempt(call: T) -> Any:
        try:
            return await send(call)
        except FAULTS as fault:
            return fault

    async def feed() -> None:
        try:
            await room.acquire()
            async for row in rows:
                outcome: asyncio.Future[Any]
                try:
                    outcome = asyncio.create_task(attempt(await asyncio.to_thread(prepare, row)))
                except FAULTS as fault:
                    outcome = asyncio.Future()
                    outcome.set_result(fault)
                started.put_nowait(outcome)
                await room.acquire()
        finally:
            started.put_nowait(None)

    feeder, process = asyncio.create_task(feed()), os.getpid()
    try:
        while outcome := await started.get():
            yield await outcome
            if process != os.getpid():
                raise GridwarpError(_BEGUN_BEFORE_FORK, code="forked")
            room.release()
        await feeder
    finally:
        if process == os.getpid():  # In a child, these belong to a loop that will never run.
            waiting = (started.get_nowait() for _ in range(started.qsize()))
            await _cancel([feeder, *filter(None, waiting)])


async def _cancel(tasks: list[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def zip_rows(columns: Mapping[str, Iterable[Any]]) -> Iterator[Row]:
    """Yield one item of each column at a time, by name. Columns of unequal length are refused."""
    iterators = {name: iter(column) for name, column in columns.items()}
    while row := _whole({name: next(items, _END) for name, items in iterators.items()}):
        yield row


async def async_zip_rows(columns: Mapping[str, Any]) -> AsyncIterator[Row]:
    """Do as `zip_rows` does, for columns that may be asynchronous iterables."""
    iterators = {name: _async_items(column) for name, column in columns.items()}
    while row := _whole({name: await anext(items, _END) for name, items in iterators.items()}):
        yield row


async def _async_items(column: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[Any]:
    if isinstance(column, AsyncIterable):
        async for item in column:
            yield item
    else:
        for item in column:
            yield item


def _whole(row: Row) -> Row | None:
    """Return the row, or None if every column has ended. Raise if only some have."""
    ended = [name for name, item in row.items() if item is _END]
    if ended and len(ended) < len(row):
        longer = next(name for name in row if name not in ended)
        detail = f"`{ended[0]}` ran out before `{longer}`. Give as many of one as of the other."
        raise InvalidInputError(detail, code="batch_mismatch")
    return None if ended else row


def _raise(fault: Exception) -> None:
    raise fault
