"""The two clients. They differ only in how they wait; the ops are written once, in `Operations`."""

import asyncio
import os
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar, Unpack

from gridwarp._calls import Call, Op
from gridwarp._keywords import FieldKeywords
from gridwarp._operations import Operations
from gridwarp._pipelining import FAULTS, async_pipeline, async_zip_rows, pipeline, zip_rows
from gridwarp._result import Gradients, Result
from gridwarp._sending import DEFAULT_RETRIES, AsyncSender, Sender, connect, connect_async
from gridwarp._series import Series
from gridwarp._transport import Endpoint
from gridwarp._uploads import Source, StoredField, to_upload

T = TypeVar("T")
_Later: TypeAlias = Coroutine[Any, Any, T]
_File: TypeAlias = str | os.PathLike[str] | None


class Client(
    Operations[Result, list[Result], Gradients, Iterator[Result], Iterator[Result | Exception]]
):
    """A connection to a gridwarp server, with a method for each op.

    Images and fields may be paths, the bytes of a file, PIL images, NumPy arrays or torch tensors.
    A list of images gives a list of results. Threads may share one client. Every refusal and every
    network failure is raised as a `GridwarpError`.

    Args:
        url: Where the server is: `http://`, `https://`, `grpc://` or `grpcs://`, host and port.
        timeout: Seconds that one attempt may wait for the server; None waits for ever.
        retries: How often to try again while the server is full, starting or out of reach.
        api_key: Sent with every call, as a bearer token.
        ca_file: PEM certificates to trust, in place of the usual authorities.
        cert_file: The client's own PEM certificate, for a server that asks for one.
        key_file: That certificate's key, unless `cert_file` holds it too.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        timeout: float | None = 120,
        retries: int = DEFAULT_RETRIES,
        api_key: str | None = None,
        ca_file: _File = None,
        cert_file: _File = None,
        key_file: _File = None,
    ) -> None:
        endpoint = Endpoint(url, timeout, api_key, *_paths(ca_file, cert_file, key_file))
        self._connection = connect(endpoint)
        self._sender = Sender(self._connection, retries)

    def store_field(self, field: Source, **options: Unpack[FieldKeywords]) -> StoredField:
        """Upload a flow, map or grid once. Pass the handle wherever that field would go."""
        return self._sender.store_field(to_upload(field, "field"), options)

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does this."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, op: Op, arguments: dict[str, Any]) -> Any:
        return self._send(Call.prepare(op, arguments).lossless())

    def _send(self, call: Call) -> Any:
        return call.read(self._sender.send(call))

    def _map(self, series: Series) -> Iterator[Any]:
        rows = zip_rows(series.columns)
        for outcome in pipeline(rows, series.prepare, self._send, series.concurrency):
            if isinstance(outcome, FAULTS) and not series.return_exceptions:
                raise outcome
            yield outcome


class AsyncClient(
    Operations[
        _Later[Result],
        _Later[list[Result]],
        _Later[Gradients],
        AsyncIterator[Result],
        AsyncIterator[Result | Exception],
    ]
):
    """`Client` for asyncio: the same arguments and methods, awaited, and `async for` over `map`.

    Files are read and arrays packed on a thread, so the event loop is never held up.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        timeout: float | None = 120,
        retries: int = DEFAULT_RETRIES,
        api_key: str | None = None,
        ca_file: _File = None,
        cert_file: _File = None,
        key_file: _File = None,
    ) -> None:
        endpoint = Endpoint(url, timeout, api_key, *_paths(ca_file, cert_file, key_file))
        self._connection = connect_async(endpoint)
        self._sender = AsyncSender(self._connection, retries)

    async def store_field(self, field: Source, **options: Unpack[FieldKeywords]) -> StoredField:
        """Upload a flow, map or grid once. Pass the handle wherever that field would go."""
        upload = await asyncio.to_thread(to_upload, field, "field")
        return await self._sender.store_field(upload, options)

    async def close(self) -> None:
        """Close the connections. Leaving an `async with` block does this."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _call(self, op: Op, arguments: dict[str, Any]) -> Any:
        call = await asyncio.to_thread(Call.prepare, op, arguments)
        return await self._send(call.lossless())

    async def _send(self, call: Call) -> Any:
        return await asyncio.to_thread(call.read, await self._sender.send(call))

    async def _map(self, series: Series) -> AsyncIterator[Any]:
        rows = async_zip_rows(series.columns)
        outcomes = async_pipeline(rows, series.prepare, self._send, series.concurrency)
        async with aclosing(outcomes):
            async for outcome in outcomes:
                if isinstance(outcome, FAULTS) and not series.return_exceptions:
                    raise outcome
                yield outcome


def _paths(*files: _File) -> list[Path | None]:
    return [None if file is None else Path(file) for file in files]
