"""The service inside a calling program: the same pipeline, with no HTTP and no port."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from anyio.from_thread import start_blocking_portal

from gridwarp._errors import RequestError
from gridwarp_service._devices import find_devices
from gridwarp_service._ops import OPS
from gridwarp_service._pipeline import Reply
from gridwarp_service._request import Request
from gridwarp_service._service import Service
from gridwarp_service._settings import Settings


class LocalService:
    """A context manager that runs requests on one worker. It skips the start-up check.

    Keyword arguments override the settings. `run` may be called from several threads.
    """

    def __init__(self, **overrides: Any) -> None:
        self._settings = Settings.load(**overrides)

    def __enter__(self) -> Self:
        device = find_devices(self._settings.device)[0]
        self._service = Service(self._settings, [device], self_check=False)
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._service.running()))
            self._portal.call(self._service.wait_until_started)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, op: str, parts: Sequence[tuple[str, bytes]], options: Mapping[str, str]) -> Reply:
        """Answer what a multipart form would carry, or raise a `GridwarpError`."""
        if (known := OPS.get(op.replace("-", "_"))) is None:
            detail = f"Unknown op {op!r}. The ops are: {', '.join(OPS)}."
            raise RequestError(detail, code="not_found", status=404)
        files = defaultdict(list)
        for name, content in parts:
            files[name].append(memoryview(content))
        request = Request(known, files, options)
        reply: Reply = self._portal.call(self._service.pipeline.run, request)
        return reply
