"""Just enough HTTP/2 to leave calls half sent, which no gRPC library will do."""

import collections
import itertools
import socket
import struct
from urllib.parse import urlsplit

from tests.service.process import PATIENCE_SECONDS

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
ACK = END_STREAM = 1
END_HEADERS = INITIAL_WINDOW = 4
FRAME_BYTES = 2**14


def connect(server):
    port = urlsplit(server.grpc_url).port
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def prefix(length):
    return struct.pack(">BI", 0, length)


class Wire:
    """One connection. Of the calls that have `ended`, the `answered` got a status."""

    def __init__(self, server):
        self.ended, self.answered, self.replies = set(), set(), collections.defaultdict(bytes)
        self._socket = connect(server)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming = self._socket.makefile("rb")
        self._ids = itertools.count(1, 2)
        self._initial, self._granted = 65_535, collections.Counter()
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._write(SETTINGS, 0, 0)
        while self._read() != (SETTINGS, ACK):
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._incoming.close()
        self._socket.close()

    def open(self, method):
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": f"/gridwarp.v1.Gridwarp/{method}",
            ":authority": "test",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        literals = (f"\0{chr(len(n))}{n}{chr(len(v))}{v}" for n, v in headers.items())
        self._write(HEADERS, END_HEADERS, call := next(self._ids), "".join(literals).encode())
        return call

    def send(self, call, data):
        """As the windows allow, until it is sent or the call has ended."""
        data = memoryview(data)
        while data and call not in self.ended:
            windows = self._initial + self._granted[call], 65_535 + self._granted[0]
            if (size := min(len(data), FRAME_BYTES, *windows)) > 0:
                self._write(DATA, 0, call, data[:size])
                self._granted.subtract({0: size, call: size})
                data = data[size:]
            else:
                self._read()

    def half_send(self, method, nbytes):
        self.send(call := self.open(method), prefix(2 * nbytes) + bytes(nbytes))
        return call

    def ask(self, method, request):
        """The first reply's bytes, which must be few, or none if the call ends without any."""
        message = request.SerializeToString()
        self.send(call := self.open(method), prefix(len(message)) + message)
        while len(self.replies[call]) <= len(prefix(0)) and call not in self.ended:
            self._read()
        return self.replies[call][len(prefix(0)) :]

    def wait_until_ended(self, calls):
        for call in calls:
            while call not in self.ended:
                self._read()

    def wait_until_closed(self):
        """Answer nothing meanwhile."""
        self._incoming.read()

    def _write(self, kind, flags, call, payload=b""):
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, call)
        self._socket.sendall(head + payload)

    def _read(self):
        length, kind, flags, call = struct.unpack(">3sBBI", self._incoming.read(9))
        payload = self._incoming.read(int.from_bytes(length))
        if kind == SETTINGS and not flags:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial = settings.get(INITIAL_WINDOW, self._initial)
            self._write(SETTINGS, ACK, 0)
        elif kind == PING and not flags:
            self._write(PING, ACK, 0, payload)
        elif kind == WINDOW_UPDATE:
            self._granted[call] += int.from_bytes(payload)
        elif kind == DATA:
            self.replies[call] += payload
        elif kind == HEADERS and flags & END_STREAM:
            self.ended.add(call)
            self.answered.add(call)
        elif kind == RESET:
            self.ended.add(call)
        return kind, flags
