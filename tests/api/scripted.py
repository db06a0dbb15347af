"""An HTTP server that answers from a script."""

import io
import json
import re
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import numpy as np

IMAGE = np.zeros((2, 2), np.uint8)
np.save(_file := io.BytesIO(), IMAGE)
RESULT = (200, {"Content-Type": "application/x-npy"}, _file.getvalue())
STORED = (200, {"Content-Type": "application/json"}, b'{"id": "abc"}')


def problem(status, code="some_code", retry_after=None):
    headers = {"Content-Type": "application/problem+json"}
    headers |= {"Retry-After": retry_after} if retry_after else {}
    return status, headers, json.dumps({"status": status, "code": code, "detail": "No."}).encode()


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parts = sorted(name.decode() for name in re.findall(rb'; name="(\w+)"', body))
        self.server.seen.append(
            SimpleNamespace(
                path=self.path, parts=parts, headers=self.headers, peer=self.client_address
            )
        )
        status, headers, content = self.server.script.pop(0)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
