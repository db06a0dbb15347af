"""A server as it would run in production: with API keys, TLS and JSON logs."""

import json
import re
import ssl

import grpc
import httpx
import trustme
from prometheus_client.parser import text_string_to_metric_families

from tests.service.process import PATIENCE_SECONDS, Server, wait_for

KEY, SECOND_KEY, FILED_KEY = "first-sesame", "second-sesame", "filed,sesame"
BEARER = ("authorization", f"Bearer {KEY}")


def issue(authority, name, directory):
    """Write a certificate and its key, and return their paths."""
    leaf, cert, key = (
        authority.issue_cert(name),
        directory / f"{name}.crt",
        directory / f"{name}.key",
    )
    leaf.cert_chain_pems[0].write_to_path(cert)
    leaf.private_key_pem.write_to_path(key)
    return cert, key


class GuardedServer(Server):
    def __init__(self, directory, *, is_mutual=False):
        self.authority, self.ca_file = trustme.CA(), directory / "ca.crt"
        self.authority.cert_pem.write_to_path(self.ca_file)
        cert, key = issue(self.authority, "127.0.0.1", directory)
        (keys := directory / "keys").write_text(f"# the farm\n\n {FILED_KEY}\r\n", "utf-16")
        super().__init__(
            directory,
            api_key=f"{KEY}, {SECOND_KEY}",
            api_key_file=keys,
            tls_cert_file=cert,
            tls_key_file=key,
            tls_client_ca_file=self.ca_file if is_mutual else "",
            log_format="",  # The default, which is JSON in a file.
            max_body_bytes="32MiB",
        )
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.http.close()
        self.http = self.client(headers=[BEARER])

    def client(self, **settings):
        return httpx.Client(
            base_url=self.url or "",
            verify=self.tls,
            timeout=PATIENCE_SECONDS,
            trust_env=False,
            **settings,
        )

    def channel(self):
        credentials = grpc.ssl_channel_credentials(self.ca_file.read_bytes())
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.secure_channel(self.grpc_url.removeprefix("grpcs://"), credentials, options)

    def records(self):
        """The log's whole lines, which must all be JSON."""
        return [json.loads(line) for line in self.log.split("\n")[:-1]]

    def records_of(self, request_id, count=1):
        def find():
            found = [record for record in self.records() if record.get("request_id") == request_id]
            return found if len(found) >= count else None

        return wait_for(find)

    def samples(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series with these labels."""
        matching = (s for s in self.samples() if labels.items() <= s.labels.items())
        return sum(sample.value for sample in matching if sample.name == name)

    def _wait_for_url(self, scheme):
        announcement = re.compile(rf'"Listening on ({scheme}s://\S+)"')
        return self._wait_alive(lambda: announcement.search(self.log))[1]
