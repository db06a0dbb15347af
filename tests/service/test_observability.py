"""The metrics, the log, and the dashboard and the page that name the metrics."""

import asyncio
import io
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import grpc
import png
import pytest

from gridwarp import ServerError
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from gridwarp_service.front.access import Caller, Records, RequestRecord
from gridwarp_service.hub.devices import Devices
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.settings import Settings
from tests.service.forms import make_flow, make_image, picture, post
from tests.service.grpc_api.messages import IMAGE, refusal, tensor, warp
from tests.service.guarded import BEARER
from tests.service.process import wait_for

ROOT = Path(__file__).parents[2]
STAGES = ("decode", "queue", "compute", "encode")


@pytest.fixture
def stub(guarded):
    with guarded.channel() as channel:
        yield GridwarpStub(channel)


@pytest.fixture
def growth(guarded):
    """How much a metric has grown since the test began."""
    before = guarded.samples()

    def measure(name, **labels):
        old = (s.value for s in before if s.name == name and labels.items() <= s.labels.items())
        return guarded.metric(name, **labels) - sum(old)

    return measure


def named(request_id):
    return [BEARER, ("x-request-id", request_id)]


def post_warp(server):
    return post(server, "warp", image=make_image(), flow=make_flow())


def test_requests_are_counted_once_by_transport_op_and_code(guarded, stub, growth):
    post_warp(guarded)
    post(guarded, "grid-sample/backward", image=make_image())
    guarded.http.post("/v1/resize", headers={"authorization": ""})
    stub.Backward(pb.BackwardRequest(warp=warp(), grad=[tensor(IMAGE / 255)]), metadata=[BEARER])
    refusal(stub.Splat, pb.SplatRequest())
    list(stub.Stream(iter([pb.Frame(warp=warp())] * 2 + [pb.Frame()]), metadata=[BEARER]))
    expected = {
        ("rest", "warp", "ok", "200"): 1,
        ("rest", "grid-sample/backward", "missing_part", "422"): 1,
        ("rest", "resize", "unauthorized", "401"): 1,
        ("grpc", "warp/backward", "ok", "200"): 1,
        ("grpc", "splat", "unauthorized", "401"): 1,
        ("grpc", "warp", "ok", "200"): 2,
        ("grpc", "stream", "missing_op", "422"): 1,
    }
    for values, count in expected.items():
        labels = dict(zip(("transport", "op", "code", "status"), values, strict=True))
        assert growth("gridwarp_requests_total", **labels) == count, labels
    assert growth("gridwarp_requests_total") == sum(expected.values())
    assert growth("gridwarp_request_duration_seconds_count") == 4
    assert growth("gridwarp_batch_size_sum") == 4


def test_a_reply_the_metrics_and_the_log_give_the_same_times(guarded, growth):
    reply = post_warp(guarded)
    (record,) = guarded.records_of(reply.headers["x-request-id"])
    told = dict(re.findall(r"(\w+);dur=([\d.]+)", reply.headers["server-timing"]))
    for stage in STAGES:
        seconds = growth("gridwarp_stage_duration_seconds_sum", op="warp", stage=stage)
        assert record[f"{stage}_ms"] == float(told[stage]) == round(1000 * seconds, 2)
    facts = {"level": "info", "transport": "rest", "op": "warp", "status": 200, "code": "ok"}
    assert (facts | {"client": "127.0.0.1", "batch_size": 1}).items() <= record.items()
    assert datetime.fromisoformat(record["time"]).tzinfo


def test_gauges_follow_a_queue_that_fills_and_drains(guarded, growth):
    with ThreadPoolExecutor(4) as pool, guarded.worker_paused():
        pool.submit(post_warp, guarded)
        wait_for(lambda: guarded.worker()["running_jobs"])
        for _ in range(3):
            pool.submit(post_warp, guarded)
        wait_for(lambda: guarded.metric("gridwarp_queue_depth") == 3)
        assert guarded.metric("gridwarp_requests_in_flight") == 4
        assert guarded.metric("gridwarp_in_flight_bytes") >= 4 * make_flow().nbytes
    assert (growth("gridwarp_batch_size_count"), growth("gridwarp_batch_size_sum")) == (2, 4)
    for gauge in ("queue_depth", "requests_in_flight", "in_flight_bytes"):
        wait_for(lambda gauge=gauge: guarded.metric(f"gridwarp_{gauge}") == 0)


def test_an_error_is_logged_under_the_id_that_its_reply_gives(guarded, stub):
    reply = post(guarded, "warp", image=make_image())
    (record,) = guarded.records_of(reply.headers["x-request-id"])
    assert (record["status"], record["code"]) == (422, "missing_part")
    assert reply.json()["detail"] in record["message"]

    refusal(stub.Warp, pb.WarpRequest(), metadata=named("job-7"))
    (record,) = guarded.records_of("job-7")
    assert (record["transport"], record["client"], record["status"]) == ("grpc", "127.0.0.1", 422)


def test_calls_that_grpc_itself_ends_are_logged(guarded, stub):
    with guarded.worker_paused():
        call = stub.Warp.future(warp(), metadata=named("leaver"))
        wait_for(lambda: guarded.worker()["running_jobs"])
        call.cancel()
        (record,) = guarded.records_of("leaver")
    assert (record["status"], record["code"]) == (499, "client_left")

    with pytest.raises(grpc.RpcError, match="larger than max"):
        stub.Warp(pb.WarpRequest(image=[{"file": bytes(2**25)}]), metadata=named("giant"))
    (record,) = guarded.records_of("giant")
    assert record["status"] in (400, 499)


def test_codecs_keep_their_remarks_out_of_the_log(guarded):
    interlaced, tiff = io.BytesIO(), bytearray(picture(make_image(), "tiff"))
    png.Writer(4, 4, greyscale=True, interlace=True).write(interlaced, [[0, 1, 2, 3]] * 4)
    tiff[12:14] = b"\xff\xff"  # The first tag's type.
    assert post(guarded, "resize").status_code == 415  # Any earlier record is written before it.
    before = len(guarded.records())
    assert post(guarded, "resize", image=interlaced.getvalue(), width=2).status_code == 200
    assert post(guarded, "resize", image=bytes(tiff), width=2).status_code == 422
    assert [record["logger"] for record in guarded.records()[before:]] == ["gridwarp.requests"] * 2


def test_a_bug_is_logged_and_its_cause_is_kept_from_the_caller(caplog):
    hub = LocalHub(Settings.load(), Devices([]))
    with (
        pytest.raises(ServerError) as caught,
        RequestRecord(Caller("rest", "a", None), "warp", Records(hub)),
    ):
        raise KeyError("secret")
    assert "secret" not in caught.value.detail
    assert "KeyError: 'secret'" in caplog.text
    assert b'{code="internal_error",op="warp",status="500"' in asyncio.run(hub.scrape(""))[0]


@pytest.mark.parametrize("format", ["json", "text"])
def test_no_message_can_forge_a_record_or_steer_a_terminal(format):
    program = r"""
import logging, warnings
from gridwarp_service.logs import current_request_id, log_to_stderr
log_to_stderr()
current_request_id.set("job-7")
words = 'a\n2020 ERROR forged\r\x1b[2J\u2028\udc80"}'
logging.getLogger("gridwarp").error(words, exc_info=ValueError(words))
warnings.warn(words)
"""
    env = os.environ | {"GRIDWARP_LOG_FORMAT": format}
    log = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True).stderr
    lines = log.decode().removesuffix("\n").split("\n")
    assert all(map(str.isprintable, lines))
    assert len([line for line in lines if not line.startswith(" ")]) == 2
    assert log.count(b"job-7") == 2


def test_the_dashboard_and_the_docs_name_the_metrics_that_are_exported(guarded):
    post_warp(guarded)
    exported = {}
    for sample in guarded.samples():
        exported.setdefault(sample.name, {"job", "instance"}).update(sample.labels)

    dashboard = json.loads((ROOT / "deploy/grafana/gridwarp.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert targets
    for target in targets:
        names = set(re.findall(r"(\w+)\{", target["expr"]))
        assert set() < names <= exported.keys()
        matched = re.findall(r'(\w+)(?:=~?|!=)"', target["expr"])
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", target["expr"])))
        shown = re.findall(r"\{\{(\w+)", target.get("legendFormat", ""))
        assert all(
            {*matched, *grouped, *shown} <= exported[name] for name in names - {"gridwarp_ready"}
        )
    own = {re.sub("_(bucket|sum|count)$", "", name) for name in exported if "created" not in name}
    documented = re.findall(
        r"^\| `(gridwarp_\w+)", (ROOT / "docs/observability.md").read_text(), re.M
    )
    assert set(documented) == {name for name in own if name.startswith("gridwarp_")}


@pytest.mark.lengthy
def test_a_replaced_worker_shows_in_the_metrics_and_in_a_log_that_stays_json(guarded, growth):
    os.kill(guarded.worker()["pid"], signal.SIGKILL)
    wait_for(lambda: growth("gridwarp_worker_restarts_total", device="cpu") == 1)
    assert guarded.metric("gridwarp_ready") == guarded.metric("gridwarp_worker_up") == 0
    assert post_warp(guarded).status_code == 200
    assert guarded.metric("gridwarp_ready") == guarded.metric("gridwarp_worker_up") == 1
    assert guarded.metric("gridwarp_device_memory_bytes", device="cpu") > 0
    assert any(record["level"] == "error" for record in guarded.records())
