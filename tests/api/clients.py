"""Let one test drive both kinds of client."""

import asyncio
from contextlib import contextmanager

import gridwarp


@contextmanager
def open_client(kind, url, settings):
    if kind == "sync":
        with gridwarp.Client(url, **settings) as client:
            yield client
        return
    client = gridwarp.AsyncClient(url, **settings)
    with asyncio.Runner() as runner:
        try:
            yield _Blocking(client, runner)
        finally:
            runner.run(client.close())


class _Blocking:
    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **options: self._runner.run(method(*args, **options))

    def map(self, *args, **options):
        return self._drain(self._client.map(*args, **options))

    def _drain(self, results):
        async def step():
            return await anext(results, None)

        while (result := self._runner.run(step())) is not None:
            yield result
