"""A front's entry point. Its argument is the file descriptor of its link to the hub."""

import contextlib
import signal
import socket
import sys

from gridwarp_service import heap
from gridwarp_service.front.front import Front
from gridwarp_service.hub.tasks import alongside
from gridwarp_service.logs import log_to_stderr
from gridwarp_service.memory.arena import Arena
from gridwarp_service.protocol import Link, StartupError, follow_parent
from gridwarp_service.server.fronts.link import FrontConfig
from gridwarp_service.server.fronts.remote_hub import RemoteHub
from gridwarp_service.server.tls import load_tls
from gridwarp_service.server.transports import Transports, run_loop


def main() -> None:
    heap.share_between_threads()
    heap.keep_freed_pages()
    follow_parent()
    log_to_stderr()
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        run_loop(_serve(socket.socket(fileno=int(sys.argv[1]))))


async def _serve(end: socket.socket) -> None:
    link = await Link.over(end)
    config: FrontConfig = await link.receive()
    hub = RemoteHub(link, Arena(config.regions, config.arena_fd, config.front), config.status)
    listener = socket.socket(fileno=config.listener_fd)
    try:
        tls = load_tls(config.settings)
        transports = Transports(Front(config.settings, hub, config.keys), tls)
        host = listener.getsockname()[0]
        async with alongside(hub.listen()), transports.running(host, config.grpc_port):
            link.send(None)
            await transports.serve([listener])
    except StartupError as error:
        link.send(error)


if __name__ == "__main__":
    main()
