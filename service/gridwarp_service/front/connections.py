"""How many connections a front may hold, so that it never runs out of file descriptors."""

import contextlib
import resource

from gridwarp_service.settings import Settings

# For listeners, event loops, files that are read, and the pipes of workers and their replacements.
_RESERVED_DESCRIPTORS = 64
_TRANSPORTS = 2


def raise_descriptor_limit() -> None:
    """Take all the descriptors that the system allows. Child processes inherit the limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # macOS refuses its own unlimited hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def connection_limit(settings: Settings) -> int:
    """The bound for one transport in this process. `prlimit` may change it at any time."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return settings.max_connections
    share = (soft - _RESERVED_DESCRIPTORS) // _TRANSPORTS
    return max(min(settings.max_connections, share), 1)
