"""One server for all the tests that need limits, keys or TLS, since each start takes seconds."""

import ssl
from urllib.parse import urlsplit

import httpx
import trustme

from tests.service.guarded import BEARER, KEY, issue
from tests.service.process import PATIENCE_SECONDS, Server

MAX_PARTS, MAX_BODY_BYTES, MAX_PIXELS = 8, 2**20, 2**21


class StrictServer(Server):
    """A server with low limits that wants a key and a certificate. `settings` hold a client's."""

    def __init__(self, directory):
        authority, ca_file = trustme.CA(), directory / "ca.crt"
        authority.cert_pem.write_to_path(ca_file)
        cert, key = issue(authority, "127.0.0.1", directory)
        self.settings = {"api_key": KEY, "ca_file": ca_file, "cert_file": cert, "key_file": key}
        tls = ssl.create_default_context(cafile=ca_file)
        tls.load_cert_chain(cert, key)
        self._directory = directory
        self._arguments = {
            "http": httpx.Client(
                verify=tls, headers=[BEARER], timeout=PATIENCE_SECONDS, trust_env=False
            ),
            "api_key": KEY,
            "tls_cert_file": cert,
            "tls_key_file": key,
            "tls_client_ca_file": ca_file,
            "max_parts": MAX_PARTS,
            "max_body_bytes": MAX_BODY_BYTES,
            "max_pixels": MAX_PIXELS,
        }
        super().__init__(directory, **self._arguments)

    def start_again(self):
        """Start the server again on the same ports."""
        ports = {"port": urlsplit(self.url).port, "grpc_port": urlsplit(self.grpc_url).port}
        super().__init__(self._directory, **self._arguments, **ports)
        self.wait_until_ready()
