"""The transport: how bodies arrive, the status routes and the OpenAPI page."""

import socket
from pathlib import Path

import numpy as np
import pytest

from gridwarp.contract.chains import STEP_PARTS
from gridwarp.contract.ops import OPS
from tests.service.forms import load, make_flow, make_image, npy, picture, post, result_of
from tests.service.process import wait_for


def test_health_and_info(server):
    assert server.http.get("/healthz").status_code == 200
    info = server.info()
    (worker,) = info["workers"]
    assert (worker["device"], worker["state"], worker["backend"]) == ("cpu", "ready", "cpu")
    assert worker["fallback_reason"] is None
    assert info["limits"]["max_body_bytes"] == 2**30
    assert {"gridwarp", "torch"} <= info["versions"].keys()


def test_only_the_worker_loads_torch(server):
    post(server, "warp", image=picture(make_image()), flow=make_flow()).raise_for_status()
    front, worker = (Path(f"/proc/{p}/maps") for p in (server.process.pid, server.worker()["pid"]))
    assert "libtorch" in worker.read_text()
    assert "libtorch" not in front.read_text()


@pytest.mark.parametrize(("given", "is_echoed"), [("job-7.a", True), ("<b> c", False)])
def test_a_plain_request_id_is_echoed(server, given, is_echoed):
    reply = server.http.post("/v1/warp", headers={"x-request-id": given})
    assert (reply.headers["x-request-id"] == given) == is_echoed


@pytest.mark.parametrize(("side", "chunk_bytes"), [(6, 1), (700, 65_537)])
def test_a_body_of_undeclared_length_may_arrive_in_any_pieces(server, side, chunk_bytes):
    image = make_image(side, side)
    files = {"image": npy(image), "flow": npy(np.zeros((side, side, 2), np.float32))}
    request = server.http.build_request("POST", "/v1/warp", files=files, data={"mode": "nearest"})
    body = request.read()
    reply = server.http.post(
        "/v1/warp",
        content=(body[start : start + chunk_bytes] for start in range(0, len(body), chunk_bytes)),
        headers={"content-type": request.headers["content-type"]},
    )
    np.testing.assert_array_equal(load(reply.content), image)


def test_a_client_that_leaves_mid_upload_frees_its_memory(server):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as client:
        client.sendall(
            b"POST /v1/warp HTTP/1.1\r\nHost: test\r\nContent-Length: 99999\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            b'Content-Disposition: form-data; name="image"\r\n\r\n' + bytes(70_000)
        )
        wait_for(lambda: server.info()["bytes_in_flight"] >= 70_000)
    wait_for(lambda: server.info()["bytes_in_flight"] == 0)
    assert "ClientDisconnect" not in server.log


def test_an_upload_holds_no_memory_before_its_body_begins(server):
    server.wait_until_idle()
    with server.begin_upload(2**28):
        wait_for(lambda: server.info()["requests"] == 1)
        assert server.info()["bytes_in_flight"] == 0
    server.wait_until_idle()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_options_file_is_read_as_editors_and_shells_save_it(server, encoding):
    files = {"image": npy(make_image()), "matrix": "1 0 0\r\n0 1 0\r\n".encode(encoding)}
    reply = server.http.post("/v1/transform", files=files)
    np.testing.assert_array_equal(result_of(reply), make_image())


GET = b"GET /healthz HTTP/1.1\r\nHost: test\r\n"


@pytest.mark.parametrize(
    ("sent", "status", "count"),
    [
        ((GET + b"\r\n") * 99 + GET + b"Connection: close\r\n\r\n", 200, 100),
        ((GET + b"\r\n") * 200, 400, 1),
        (GET + b"Cookie: " + b"a" * 2**16, 400, 1),
    ],
    ids=["pipelined", "too many", "endless header"],
)
def test_what_a_connection_may_send_ahead_is_bounded(server, sent, status, count):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read().count(b"HTTP/1.1 %d " % status) == count


def test_a_file_input_that_a_browser_left_alone_counts_as_left_out(server):
    files = {"image": npy(make_image()), "flow": npy(make_flow()), "weight": ("", b"")}
    assert server.http.post("/v1/splat", files=files, data={"Padding_Mode": "wrap"}).is_success


@pytest.mark.parametrize(
    "route", [*(op.route for op in OPS.values()), "chain", "warp/backward", "fields", "flow-view"]
)
def test_each_route_accepts_its_form_as_the_docs_page_fills_it_in(server, route):
    operation = server.http.get("/openapi.json").json()["paths"][f"/v1/{route}"]["post"]
    schema = operation["requestBody"]["content"]["multipart/form-data"]["schema"]
    form, files = {}, {"image": picture(make_image()), "grad": make_image(), "weight": ""}
    files |= {"camera": b"equirect", "to_camera": "", "onto": ""}
    files |= dict.fromkeys([*STEP_PARTS, "labels"], "") if route == "chain" else {}
    for name, field in schema["properties"].items():
        assert field["description"]
        if field.get("format") == "binary":
            form[name] = files.get(name, make_flow())
        else:
            form[name] = field["default"] if "default" in field else field["examples"][0]
    reply = post(server, route, **form)
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"] in operation["responses"]["200"]["content"]
