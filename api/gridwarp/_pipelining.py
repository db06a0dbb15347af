"""Keep a few calls in flight over a sequence of any length, and give their outcomes in order."""

import asyncio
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
)
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

from gridwarp.contract.errors import GridwarpError, InvalidInputError

T = TypeVar("T")
Row = dict[str, Any]

DEFAULT_CONCURRENCY = 4
FAULTS = (GridwarpError, OSError)
"""What one bad item can raise. Anything else is a bug, and ends the whole sequence."""

_END = object()


def pipeline(
    rows: Iterable[Row], prepare: Callable[[Row], T], send: Callable[[T], Any], concurrency: int
) -> Iterator[Any]:
    """Yield `send(prepare(row))` for each row, or else the fault that either one raised.

    A row is prepared before the next is taken, so its source may reuse one buffer. When `rows`
    raises, what came before is yielded first.
    """
    pending: deque[Future[Any]] = deque()
    remaining = iter(rows)
    while True:
        while pending and (pending[0].done() or len(pending) == concurrency):
            yield _outcome(pending.popleft())
        try:
            row = next(remaining, None)
        except Exception:
            yield from map(_outcome, pending)
            raise
        if row is None:
            yield from map(_outcome, pending)
            return
        future: Future[Any] = Future()
        pending.append(future)
        try:
            # Not an executor, whose threads would hold up Ctrl-C for as long as a server is silent.
            Thread(target=_settle, args=(future, send, prepare(row)), daemon=True).start()
        except FAULTS as fault:
            future.set_exception(fault)


async def async_pipeline(
    rows: AsyncIterable[Row],
    prepare: Callable[[Row], T],
    send: Callable[[T], Awaitable[Any]],
    concurrency: int,
) -> AsyncGenerator[Any, None]:
    """`pipeline` for asyncio, where a result does not wait for a slow source's next row."""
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

    feeder = asyncio.create_task(feed())
    try:
        while outcome := await started.get():
            yield await outcome
            room.release()
        await feeder
    finally:
        unfinished = [feeder, *filter(None, (started.get_nowait() for _ in range(started.qsize())))]
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)


def zip_rows(columns: Mapping[str, Iterable[Any]]) -> Iterator[Row]:
    iterators = {name: iter(column) for name, column in columns.items()}
    while row := _whole({name: next(items, _END) for name, items in iterators.items()}):
        yield row


async def async_zip_rows(columns: Mapping[str, Any]) -> AsyncIterator[Row]:
    """`zip_rows` for columns of which any may be asynchronous."""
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
    """The row, or None once every column has ended."""
    ended = [name for name, item in row.items() if item is _END]
    if ended and len(ended) < len(row):
        longer = next(name for name in row if name not in ended)
        detail = f"`{ended[0]}` ran out before `{longer}`. Give as many of one as of the other."
        raise InvalidInputError(detail, code="batch_mismatch")
    return None if ended else row


def _settle(future: Future[Any], send: Callable[[T], Any], call: T) -> None:
    try:
        future.set_result(send(call))
    except BaseException as error:
        future.set_exception(error)


def _outcome(future: Future[Any]) -> Any:
    try:
        return future.result()
    except FAULTS as fault:
        return fault
