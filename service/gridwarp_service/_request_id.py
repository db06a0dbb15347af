"""The name by which a request goes in its reply and in the logs."""

import re
import uuid
from contextvars import ContextVar

current_request_id: ContextVar[str | None] = ContextVar("current_request_id", default=None)
"""The request that is being served. Whatever is logged meanwhile carries it."""

_INERT = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def choose_request_id(given: str) -> str:
    """The caller's own where it can do no harm in a header or a log, or else a new one."""
    return given if _INERT.fullmatch(given) else uuid.uuid4().hex
