"""A front's entry point. Its argument is the file descriptor of its link to the hub."""

import asyncio
import contextlib
import signal
import socket
import sys

from gridwarp_service.front.front import Front
from gridwarp_service.front.heap import reuse_pages
from gridwarp_service.logs import log_to_stderr
from gridwarp_service.memory.arena import Arena
from gridwarp_service.protocol import StartupError, follow_parent, pack, receive_async
from gridwarp_service.server.fronts.messages import FrontConfig
from gridwarp_service.server.fronts.remote_hub import RemoteHub
from gridwarp_service.server.tls import load_tls
from gridwarp_service.server.transports import Transports, run_loop


def main() -> None:
    reuse_pages()
    follow_parent()
    log_to_stderr()
    # uvicorn drains on either signal and then raises it again. Both mean a clean exit.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        run_loop(_serve(socket.socket(fileno=int(sys.argv[1]))))


async def _serve(link: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=link)
    config: FrontConfig = await receive_async(reader)
    hub = RemoteHub(writer, Arena(config.regions, config.arena_fd, config.front), config.status)
    listening = asyncio.create_task(hub.listen(reader))
    listener = socket.socket(fileno=config.listener_fd)
    try:
        tls = load_tls(config.settings)
        transports = Transports(Front(config.settings, hub, config.keys), tls)
        async with transports.running(listener.getsockname()[0], config.grpc_port):
            writer.write(pack(None))
            await transports.serve([listener])
    except StartupError as error:
        writer.write(pack(error))
    finally:
        listening.cancel()


if __name__ == "__main__":
    main()
