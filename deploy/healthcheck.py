"""The image's health check: exits 0 if the server in this container is ready."""

import http.client
import os
import socket
import ssl
import sys

_TIMEOUT_SECONDS = 4


def is_ready() -> bool:
    host = os.environ.get("GRIDWARP_HOST") or "127.0.0.1"
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    port = int(os.environ.get("GRIDWARP_PORT") or 8000)
    if os.environ.get("GRIDWARP_TLS_CLIENT_CA_FILE"):
        # With no client certificate to show, an open port is all that can be learnt.
        socket.create_connection((host, port), _TIMEOUT_SECONDS).close()
        return True
    server = http.client.HTTPConnection(host, port, _TIMEOUT_SECONDS)
    if os.environ.get("GRIDWARP_TLS_CERT_FILE"):
        # The certificate bears the server's public name, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        server = http.client.HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
    server.request("GET", "/readyz")
    return server.getresponse().status == http.HTTPStatus.OK


if __name__ == "__main__":
    try:
        sys.exit(None if is_ready() else "The server is not ready.")
    except OSError as error:
        sys.exit(f"The server does not answer: {error}")
