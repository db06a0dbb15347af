"""API keys and TLS on both transports, and what callers' own words can and cannot do."""

import io
import os
import queue
import socket
import subprocess
import sys
import zipfile

import grpc
import httpx
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.testing import assert_array_equal

import gridwarp
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from gridwarp_service.front.access import Keys
from gridwarp_service.protocol import StartupError
from gridwarp_service.server.listeners import exposure, load_tls
from gridwarp_service.settings import Settings
from tests.api.clients import open_client
from tests.service.forms import assert_problem, make_image, npy, picture
from tests.service.grpc_api.messages import refusal, warp
from tests.service.guarded import BEARER, FILED_KEY, KEY, SECOND_KEY, GuardedServer, issue
from tests.service.process import PATIENCE_SECONDS

IMAGE = make_image()
STILL = np.zeros((*IMAGE.shape[:2], 2), np.float32)
each_url = pytest.mark.parametrize("url", ["url", "grpc_url"])


@each_url
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_sdk_gets_in_with_each_key_and_with_no_other(guarded, kind, url):
    def connect(key):
        return open_client(
            kind, getattr(guarded, url), {"api_key": key, "ca_file": guarded.ca_file}
        )

    for key in (KEY, SECOND_KEY, FILED_KEY):
        with connect(key) as client:
            assert_array_equal(client.warp(IMAGE, client.store_field(STILL)).numpy(), IMAGE)
    # An upload too large for the sockets' buffers is still on its way when it is refused.
    large = np.zeros((4000, 4000), np.uint8)
    for key, cure in [(None, "needs an API key"), (KEY[:-1], "not one of")]:
        with connect(key) as client, pytest.raises(gridwarp.AuthenticationError, match=cure):
            client.resize(large, width=1)


@each_url
def test_the_sdk_sends_no_key_to_a_server_that_it_does_not_trust(guarded, url):
    with (
        gridwarp.Client(getattr(guarded, url), api_key=KEY, retries=0) as client,
        pytest.raises(gridwarp.UnavailableError, match=r"CERTIFICATE_VERIFY_FAILED.*`ca_file`"),
    ):
        client.warp(IMAGE, STILL)


@each_url
def test_neither_port_answers_without_tls(guarded, url):
    plain = getattr(guarded, url).replace("s://", "://")
    with (
        gridwarp.Client(plain, api_key=KEY, retries=0) as client,
        pytest.raises(gridwarp.UnavailableError, match="Cannot reach"),
    ):
        client.warp(IMAGE, STILL)


def test_every_route_but_the_probes_and_pages_needs_a_key_and_says_so(guarded):
    with guarded.client() as stranger:
        schema = stranger.get("/openapi.json").json()
        assert schema["components"]["securitySchemes"]["apiKey"]["scheme"] == "bearer"
        for path in ("/healthz", "/readyz", "/metrics", "/", "/docs"):
            assert stranger.get(path).status_code == 200
        for path in schema["paths"].keys() - {"/healthz", "/readyz", "/metrics"}:
            ((method, operation),) = schema["paths"][path].items()
            assert (operation["security"], "401" in operation["responses"]) == ([{"apiKey": []}], 1)
            reply = stranger.request(method, path)
            assert_problem(reply, 401, "unauthorized", "Authorization: Bearer")
            assert reply.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (f"bearer  {KEY}", 200),
        *((header, 401) for header in ("", "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY}x")),
        *((f"Bearer {key}", 401) for key in (KEY.upper(), "sésame", "# the render farm", "filed")),
    ],
)
def test_only_a_whole_bearer_key_will_do(guarded, header, status):
    reply = guarded.http.get("/v1/info", headers={"authorization": header.encode()})
    assert reply.status_code == status


def test_rest_refuses_before_it_asks_for_the_body(guarded):
    plain = socket.create_connection(("127.0.0.1", guarded.http.base_url.port), PATIENCE_SECONDS)
    with guarded.tls.wrap_socket(plain, server_hostname="127.0.0.1") as client:
        client.sendall(
            b"POST /v1/warp HTTP/1.1\r\nHost: test\r\nContent-Length: 99999\r\n"
            b"Expect: 100-continue\r\nContent-Type: multipart/form-data; boundary=b\r\n\r\n"
        )
        assert client.recv(4096).startswith(b"HTTP/1.1 401")


def test_every_grpc_method_refuses_before_its_message_comes(guarded):
    service, unsent = pb.DESCRIPTOR.services_by_name["Gridwarp"], queue.SimpleQueue()
    with guarded.channel() as channel:
        for method in service.methods:
            call = channel.stream_unary(f"/{service.full_name}/{method.name}")
            code, error = refusal(call, iter(unsent.get, None), timeout=PATIENCE_SECONDS)
            assert (code, error.code) == (grpc.StatusCode.UNAUTHENTICATED, "unauthorized")
            unsent.put(None)
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING


def test_mutual_tls_admits_only_the_authoritys_clients(tmp_path):
    with GuardedServer(tmp_path, is_mutual=True) as server:
        server.wait_until_listening()
        friend = issue(server.authority, "friend", tmp_path)
        stranger = issue(trustme.CA(), "stranger", tmp_path)
        for url in (server.url, server.grpc_url):

            def store(cert=None, key=None, url=url):
                files = {"ca_file": server.ca_file, "cert_file": cert, "key_file": key}
                with gridwarp.Client(url, api_key=KEY, retries=0, **files) as client:
                    return client.store_field(STILL).id

            assert store(*friend)
            for identity in (stranger, ()):
                with pytest.raises(gridwarp.UnavailableError, match="Cannot reach"):
                    store(*identity)

        # No worker need be ready: only a caller that was let in is told that sizes differ.
        np.save(tmp_path / "in.npy", IMAGE)
        np.save(tmp_path / "flow.npy", STILL[1:])
        command = [sys.executable, "-m", "gridwarp", "warp", "in.npy", "flow.npy", "-o", "out.npy"]
        command += ["--url", server.grpc_url, "--ca-file", server.ca_file]
        command += ["--cert-file", friend[0], "--key-file", friend[1]]
        env = os.environ | {"GRIDWARP_API_KEY": KEY}
        cli = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "flow_resize" in cli.stderr


@pytest.mark.lengthy
def test_serve_takes_its_files_as_flags_and_never_a_key(tmp_path):
    def serve(*flags):
        command = [sys.executable, "-m", "gridwarp", "serve", "--device=cpu", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert serve("--api-key", KEY).returncode == 2
    line = "gridwarp: Setting `api_key_file`: cannot read absent: No such file or directory.\n"
    assert serve("--api-key-file=absent", "--log-format=json").stderr == line


def test_a_callers_file_names_and_keys_reach_no_header_entry_or_log(guarded):
    names = ["../../evil.png", 'evil"\r\nX-Evil: 1.png', "C:\\evil\u202e.exe", "/etc/evil"]
    reply = guarded.http.post(
        "/v1/resize",
        files=[("image", (name, picture(IMAGE), "text/evil")) for name in names],
        data={"width": "4"},
    )
    with zipfile.ZipFile(io.BytesIO(reply.content)) as archive:
        assert archive.namelist() == ["0000.png", "0001.png", "0002.png", "0003.png"]
    guarded.records_of(reply.headers["x-request-id"])
    assert "evil" not in f"{reply.headers}{guarded.log}".lower()
    assert "sesame" not in guarded.log + guarded.http.get("/v1/info").text


@pytest.mark.parametrize("given", ['x", "level": "forged', "<b>forged", "forged%0a", "forged" * 22])
def test_a_request_id_that_could_do_harm_is_replaced(guarded, given):
    files = {"image": npy(IMAGE), "flow": npy(STILL)}
    over_rest = guarded.http.post("/v1/warp", files=files, headers={"x-request-id": given})
    with guarded.channel() as channel:
        over_grpc = GridwarpStub(channel).Warp(warp(), metadata=[BEARER, ("x-request-id", given)])
    for chosen in (over_rest.headers["x-request-id"], over_grpc.request_id):
        assert chosen.isalnum()
        assert [record["code"] for record in guarded.records_of(chosen)] == ["ok"]
    assert "forged" not in guarded.log


def test_a_server_without_keys_ignores_one(server):
    headers = httpx.Headers([BEARER])
    assert server.http.get("/v1/info", headers=headers).status_code == 200
    assert {} in server.http.get("/openapi.json").json()["paths"]["/v1/warp"]["post"]["security"]


@pytest.mark.parametrize(
    ("host", "settings", "warning"),
    [
        ("127.0.0.2", {}, None),
        ("::1", {}, None),
        ("0.0.0.0", {}, "no API key"),
        ("::", {"tls_cert_file": "cert"}, "no API key"),
        ("10.0.0.1", {"api_key_file": "keys"}, "unencrypted"),
        ("0.0.0.0", {"api_key": KEY, "tls_cert_file": "cert"}, None),
        ("0.0.0.0", {"tls_cert_file": "cert", "tls_client_ca_file": "ca"}, None),
    ],
)
def test_an_open_door_beyond_loopback_is_warned_of(host, settings, warning):
    said = exposure(host, Settings.load(**settings))
    assert warning in said if warning else said is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_key": " , "}, "`api_key`: it holds no key"),
        ({"api_key": "open sesame"}, "`api_key`: a key holds a space"),
        ({"api_key_file": "empty"}, "`api_key_file`: it holds no key"),
        ({"api_key_file": "absent"}, "`api_key_file`: cannot read absent: No such file"),
        ({"tls_key_file": "a.key"}, "`tls_cert_file`: the other TLS settings need it"),
        ({"tls_client_ca_file": "a.crt"}, "`tls_cert_file`: the other TLS settings need it"),
        ({"tls_cert_file": "absent"}, "`tls_cert_file`: cannot read absent"),
        ({"tls_cert_file": "a.crt"}, "its own unencrypted PEM key"),
        ({"tls_cert_file": "a.crt", "tls_key_file": "b.key"}, "its own unencrypted PEM key"),
        (
            {"tls_cert_file": "a.crt", "tls_key_file": "a.key", "tls_client_ca_file": "empty"},
            "`tls_client_ca_file`: give PEM certificates",
        ),
    ],
)
def test_a_guard_that_cannot_work_stops_the_start(settings, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    for name in "ab":
        issue(trustme.CA(), name, tmp_path)
    load = Keys.load if any(name.startswith("api") for name in settings) else load_tls
    with pytest.raises(StartupError, match=cause) as caught:
        load(Settings.load(**settings))
    assert "sesame" not in caught.value.detail
