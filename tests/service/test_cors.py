"""Pages of the origins in `cors_origins` may call the service and read its replies."""

import pytest

from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings
from tests.service.forms import make_flow, make_image, npy
from tests.service.process import Server

ORIGIN, KEY = "https://app.example.com", "sesame"
FILES = {"image": npy(make_image()), "flow": npy(make_flow())}
PREFLIGHT = {
    "access-control-request-method": "POST",
    "access-control-request-headers": "authorization,content-encoding,prefer,x-request-id",
}
# Those that any page may read, and those that are not about the reply's content.
UNLISTED = {"content-length", "content-type", "date", "server", "vary"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    origins = f"http://localhost:5173, {ORIGIN}"
    with Server(tmp_path_factory.mktemp("cors"), cors_origins=origins, api_key=KEY) as server:
        server.http.headers["origin"] = ORIGIN
        server.wait_until_ready()
        yield server


def test_it_is_off_by_default(server):
    preflight = server.http.options("/v1/warp", headers=PREFLIGHT | {"origin": ORIGIN})
    reply = server.http.post("/v1/warp", files=FILES, headers={"origin": ORIGIN})
    assert (preflight.status_code, reply.status_code) == (405, 200)
    assert "access-control" not in f"{preflight.headers}{reply.headers}"


@pytest.mark.parametrize(
    ("text", "origins"),
    [
        ("*", ("*",)),
        ("HTTPS://App.Example.com:443/, http://[::1]:8080,", (ORIGIN, "http://[::1]:8080")),
    ],
)
def test_origins_are_spelt_as_browsers_send_them(monkeypatch, text, origins):
    monkeypatch.setenv("GRIDWARP_CORS_ORIGINS", text)
    assert Settings.load().cors_origins == origins
    assert Settings.load(cors_origins=list(origins)).cors_origins == origins


@pytest.mark.parametrize("text", ["localhost:5173", f"{ORIGIN}/app", "https://*.a.com", "null"])
def test_what_is_no_origin_stops_the_start(text):
    with pytest.raises(StartupError, match=r"`cors_origins`: .* is no origin"):
        Settings.load(cors_origins=text)


@pytest.mark.lengthy
def test_a_preflight_needs_no_key(shared):
    headers = shared.http.options("/v1/warp", headers=PREFLIGHT).raise_for_status().headers
    assert headers["access-control-allow-origin"] == ORIGIN
    assert headers["access-control-allow-headers"] == PREFLIGHT["access-control-request-headers"]


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/v1/warp", {}, 200),
        ("/v1/warp", {"authorization": ""}, 401),
        ("/v1/twirl", {}, 404),
        ("/v1/warp", {"content-encoding": "br"}, 415),
        ("/v1/resize", {}, 422),
    ],
)
def test_a_page_may_read_every_reply_and_its_headers(shared, path, headers, status):
    headers = {"authorization": f"Bearer {KEY}"} | headers
    reply = shared.http.post(path, files=FILES, data={"fill": 7}, headers=headers)
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (status, ORIGIN)
    exposed = set(reply.headers["access-control-expose-headers"].lower().split(", "))
    sent = {name for name in reply.headers if not name.startswith("access-control-")}
    assert sent - UNLISTED <= exposed


@pytest.mark.lengthy
def test_another_origin_is_not_let_in(shared):
    other = {"origin": f"{ORIGIN}.example.org"}
    preflight = shared.http.options("/v1/warp", headers=PREFLIGHT | other)
    reply = shared.http.get("/healthz", headers=other)
    assert "access-control-allow-origin" not in {*preflight.headers, *reply.headers}
