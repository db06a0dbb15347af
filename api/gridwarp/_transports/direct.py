"""The blocking client's own HTTP/1.1 connections, for a server with no proxy before it.

httpx takes longer over one request than the server does over a small warp, and passes every 64 KiB
through a parser in Python. These send from the caller's memory, have httptools parse the reply's
headers, and receive its body into one object.
"""

import selectors
import socket
import ssl
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

import httptools
import httpx

from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.pool import Pool

_MAX_HEAD_BYTES = _READ_BYTES = 2**18
_PIECES_AT_ONCE = 16
# The default selector, epoll or kqueue, would cost a file descriptor for each connection.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By lower-case name, with repeated ones joined by commas."""
    content: bytes


class DirectClient:
    """Keeps connections to one server open. Threads may share it."""

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str], tls: ssl.SSLContext) -> None:
        self._endpoint = endpoint
        self._tls = tls
        self._url = url = httpx.URL(endpoint.url)
        self._prefix = url.raw_path.decode().partition("?")[0].rstrip("/")
        self._headers = {"host": url.netloc.decode(), "user-agent": "gridwarp", **headers}
        self._pool: Pool[_Connection] = Pool()

    def post(self, path: str, headers: Mapping[str, str], body: Iterable[memoryview]) -> Response:
        """Send a POST and read the reply. `headers` must include the body's `Content-Length`."""
        lines = [f"{name}: {value}\r\n" for name, value in {**self._headers, **headers}.items()]
        head = f"POST {self._prefix}{path} HTTP/1.1\r\n{''.join(lines)}\r\n"
        connection = self._pool.take() or self._connect()
        try:
            is_sent = connection.send(head.encode(), body)
            response, keeps_alive = connection.receive()
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                raise self._endpoint.timed_out() from error
            if isinstance(error, OSError | httptools.HttpParserError | httptools.HttpParserUpgrade):
                raise self._endpoint.unreachable(error) from error
            raise
        if is_sent and keeps_alive:
            self._pool.put(connection)
        else:
            connection.close()
        return response

    def close(self) -> None:
        self._pool.close()

    def _connect(self) -> "_Connection":
        endpoint, host = self._endpoint, self._url.raw_host.decode()
        port = self._url.port or (443 if endpoint.is_secure else 80)
        try:
            opened = socket.create_connection((host, port), endpoint.connect_timeout)
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if endpoint.is_secure:
                opened = self._tls.wrap_socket(opened, server_hostname=host)
        except OSError as error:
            raise endpoint.unreachable(error) from error
        opened.settimeout(endpoint.timeout)
        return _Connection(opened)


class _Connection:
    def __init__(self, opened: socket.socket) -> None:
        self._socket = opened
        self._reader = opened.makefile("rb")
        self._selector = _Selector()
        self._selector.register(opened, selectors.EVENT_READ)

    def is_open(self) -> bool:
        """Tell whether an idle connection is still open. It is readable once the server closes."""
        return not self._selector.select(0)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def send(self, head: bytes, body: Iterable[memoryview]) -> bool:
        """Send a request, and tell whether all of it went."""
        try:
            self._socket.sendall(head)
            if isinstance(self._socket, ssl.SSLSocket) or not hasattr(self._socket, "sendmsg"):
                for piece in body:
                    self._socket.sendall(piece)
            else:
                self._send_together(deque(body))
        except (ConnectionError, ssl.SSLError):
            return False  # A server that refuses a request may hang up early, and has said why.
        return True

    def _send_together(self, pieces: deque[memoryview]) -> None:
        """Write many pieces in one system call, so that the server is woken less often."""
        while pieces:
            sent = self._socket.sendmsg(islice(pieces, _PIECES_AT_ONCE))
            while pieces and sent >= len(pieces[0]):
                sent -= len(pieces.popleft())
            if sent:
                pieces[0] = pieces[0][sent:]

    def receive(self) -> tuple[Response, bool]:
        """Read the reply. Also tell whether the connection may carry another request."""
        while (reply := self._read_head()).status < 200:
            pass  # Such as "100 Continue", which a proxy may send unasked.
        if not reply.is_complete and "content-length" in reply.headers:
            content = self._reader.read(length := int(reply.headers["content-length"]))
            is_cut = len(content) < length
        else:
            content = self._read_chunks(reply)
            is_cut = "transfer-encoding" in reply.headers and not reply.is_complete
        if is_cut:
            raise ConnectionError("the reply was cut short")
        return Response(reply.status, reply.headers, content), reply.keeps_alive

    def _read_head(self) -> "_ParsedReply":
        reply, room = _ParsedReply(), _MAX_HEAD_BYTES
        while not reply.status:
            if not (line := self._reader.readline(room)):
                raise ConnectionError("the connection ended before a reply")
            reply.parser.feed_data(line)
            room -= len(line)
        return reply

    def _read_chunks(self, reply: "_ParsedReply") -> bytes:
        """Read a body of undeclared length, as some proxies send it."""
        try:
            while not reply.is_complete and (data := self._reader.read1(_READ_BYTES)):
                reply.parser.feed_data(data)
            return b"".join(reply.chunks)
        finally:
            reply.chunks.clear()  # The reply and its parser are a cycle, which is freed late.


class _ParsedReply:
    """Collects what httptools finds in a reply."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self.keeps_alive = self.is_complete = False
        self.parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        key, text = name.decode("latin-1").lower(), value.decode("latin-1").strip()
        self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    def on_headers_complete(self) -> None:
        self.status = self.parser.get_status_code()
        self.keeps_alive = self.parser.should_keep_alive()

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_complete = True
