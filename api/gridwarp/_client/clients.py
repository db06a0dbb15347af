"""The blocking and the asyncio client. Both take their methods from `Operations`."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar, Unpack

from gridwarp._client.inputs import LoadedPart, Source, StoredField, load_part
from gridwarp._client.keywords import FieldKeywords
from gridwarp._client.mapping import Series, async_pipeline, async_zip_rows, pipeline, zip_rows
from gridwarp._client.operations import Operations
from gridwarp._client.preparing import PreparedCall
from gridwarp._client.sending import (
    DEFAULT_RETRIES,
    AsyncSender,
    BlockingSender,
    CallSender,
    RetryPolicy,
    finish,
)
from gridwarp._client.splitting import Splitter
from gridwarp._results.result import Gradients, Result
from gridwarp._transports import connect, connect_async
from gridwarp._transports.endpoint import Endpoint
from gridwarp.contract.ops import Op
from gridwarp.contract.options import FieldOptions

T = TypeVar("T")
_Later: TypeAlias = Coroutine[Any, Any, T]
_File: TypeAlias = str | os.PathLike[str] | None


class _Connected(ABC):
    """The constructor and the sending of a prepared call, which both clients share."""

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
        headers: Mapping[str, str] | None = None,
    ) -> None:
        # Absolute, since an unpickled client may have another working directory.
        given = ca_file, cert_file, key_file
        ca, cert, key = [None if file is None else Path(file).absolute() for file in given]
        endpoint = Endpoint(url, timeout, api_key, ca, cert, key, headers)
        self._sender = self._connect(endpoint, RetryPolicy(retries, timeout))
        self._splitter = Splitter()

    @abstractmethod
    def _connect(self, endpoint: Endpoint, policy: RetryPolicy) -> CallSender: ...

    async def _send(self, prepared: PreparedCall) -> Any:
        if vars(prepared.options).get("store"):
            return await self._store_results(prepared)
        if prepared.may_be_split:
            return await self._splitter.results(prepared, self._sender.send)
        return prepared.read(await self._sender.send(prepared))

    async def _store_results(self, prepared: PreparedCall) -> Any:
        """Run a flow op with `store=True`: fetch each flow, then upload it as a field.

        The flow comes here first because its handle keeps a copy, for a server that loses it.
        """
        results = await self._send(prepared.with_options(store=False))
        given = prepared.to_call().options.given()
        how = FieldOptions.parse(
            {name: given.get(name) for name in ("vector_axis", "vector_order")}
        )
        handles = [
            await self._sender.store_field(load_part(result, "field"), how)
            for result in (results if prepared.many else [results])
        ]
        return handles if prepared.many else handles[0]


class Client(
    _Connected,
    Operations[Result, list[Result], Gradients, Iterator[Result], Iterator[Result | Exception]],
):
    """A connection to a gridwarp server, with a method for each op.

    Images and fields may be paths, the bytes of a file, PIL images, NumPy arrays or torch tensors.
    A list of images gives a list of results. Threads may share one client, and other processes may
    inherit or unpickle it. Every refusal and every network failure is raised as a `GridwarpError`.

    Args:
        url: Where the server is: `http://`, `https://`, `grpc://` or `grpcs://`, host and port;
            `unix://` and the path of its socket; or `local`, to run a worker with no server.
        timeout: Seconds that one attempt may wait for the server; None waits for ever.
        retries: How often to try again while the server is full, starting or out of reach. Left
            out, a server that has answered before also gets time to restart: `timeout`, up to 60 s.
        api_key: Sent with every call, as a bearer token.
        ca_file: PEM certificates to trust, in place of the usual authorities.
        cert_file: The client's own PEM certificate, for a server that asks for one.
        key_file: That certificate's key, unless `cert_file` holds it too.
        headers: Sent with every call, as HTTP headers or as gRPC's metadata.
    """

    def store_field(self, field: Source, **options: Unpack[FieldKeywords]) -> StoredField:
        """Upload a flow, map or grid once. Pass the handle wherever that field would go."""
        return finish(self._sender.store_field(*_read_field(field, options)))

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does this."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self, endpoint: Endpoint, policy: RetryPolicy) -> CallSender:
        self._transport = connect(endpoint)
        return BlockingSender(self._transport.send, policy)

    def _call(self, op: Op, arguments: dict[str, Any]) -> Any:
        return finish(self._send(PreparedCall.lossless(op, arguments, copy=False)))

    def _map(self, series: Series) -> Iterator[Any]:
        rows, concurrency = zip_rows(series.columns), series.concurrency

        def send(prepared: PreparedCall) -> Any:
            with series.traced():
                return finish(self._send(prepared))

        for outcome in pipeline(rows, series.prepare, send, concurrency):
            yield series.checked(outcome)


class AsyncClient(
    _Connected,
    Operations[
        _Later[Result],
        _Later[list[Result]],
        _Later[Gradients],
        AsyncIterator[Result],
        AsyncIterator[Result | Exception],
    ],
):
    """`Client` for asyncio: the same arguments and methods, awaited, and `async for` over `map`.

    Files are read and arrays packed on a thread, so the event loop is never held up.
    """

    async def store_field(self, field: Source, **options: Unpack[FieldKeywords]) -> StoredField:
        """Upload a flow, map or grid once. Pass the handle wherever that field would go."""
        return await self._sender.store_field(*await asyncio.to_thread(_read_field, field, options))

    async def close(self) -> None:
        """Close the connections. Leaving an `async with` block does this."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _connect(self, endpoint: Endpoint, policy: RetryPolicy) -> CallSender:
        self._transport = connect_async(endpoint)
        return AsyncSender(self._transport.send, policy)

    async def _call(self, op: Op, arguments: dict[str, Any]) -> Any:
        prepared = await asyncio.to_thread(PreparedCall.lossless, op, arguments)
        if op.is_backward:  # `Gradients` unpacks its file as it is built, which would block.
            return await asyncio.to_thread(prepared.read, await self._sender.send(prepared))
        return await self._send(prepared)

    async def _map(self, series: Series) -> AsyncIterator[Any]:
        async def send(prepared: PreparedCall) -> Any:
            with series.traced():
                return await self._send(prepared)

        rows = async_zip_rows(series.columns)
        outcomes = async_pipeline(rows, series.prepare, send, series.concurrency)
        async with aclosing(outcomes):
            async for outcome in outcomes:
                yield series.checked(outcome)


def _read_field(field: Source, keywords: Mapping[str, Any]) -> tuple[LoadedPart, FieldOptions]:
    return load_part(field, "field").as_file(), FieldOptions.parse(keywords)
