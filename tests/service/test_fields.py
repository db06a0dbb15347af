"""Stored fields stand in for uploads, within bounds, and never vanish under a job."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from gridwarp_service.protocol import ArrayRef
from gridwarp_service.worker.cuda import FieldCache
from tests.service.forms import assert_problem, make_flow, make_image, npy, post, store
from tests.service.oracle import uniform
from tests.service.process import Server, wait_for

IMAGE, FLOW = make_image(), make_flow()


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A server with room for three of `field(n)`, and for two maps of that size."""
    settings = {"backend": "reference", "max_field_store_bytes": "192KiB"}
    settings["max_map_cache_bytes"] = "128KiB"
    with Server(tmp_path_factory.mktemp("cramped"), **settings) as server:
        server.wait_until_ready()
        yield server


def field(number, rows=64):
    return np.full((rows, 128, 2), number, np.float32)


def remap(server, field_id):
    return post(server, "remap", image=IMAGE, field_id=field_id)


@pytest.mark.parametrize(
    ("route", "part", "form"),
    [
        ("warp", "flow", {}),
        ("remap", "map", {"image": [IMAGE, make_image(5, 5)]}),
        ("grid-sample", "grid", {"image": np.stack([IMAGE, IMAGE])}),
        ("splat", "flow", {"deterministic": True}),
        ("warp/backward", "flow", {"grad": IMAGE, "deterministic": True}),
    ],
)
def test_an_id_gives_the_bytes_that_the_field_gives(each_server, route, part, form):
    form = {"image": IMAGE} | form
    by_id = post(each_server, route, field_id=store(each_server, FLOW), **form).raise_for_status()
    assert by_id.content == post(each_server, route, **form, **{part: FLOW}).content


@pytest.mark.parametrize(
    ("flow", "form"),
    [
        (np.asfortranarray(FLOW.transpose(2, 0, 1).astype(">f4")), {"image": IMAGE}),
        (FLOW[..., 0], {"image": IMAGE, "disparity": "right"}),
        (uniform(3, 12, 17, 3), {"image": uniform(3, 12, 17), "layout": "DHW"}),
        (uniform(3, 4, 5, 2), {"image": uniform(4, 5, 2), "layout": "DHW"}),
        (uniform(3, 4, 5, 2), {"image": uniform(4, 5)}),
    ],
    ids=["foreign", "disparity", "3-D", "3-D or a batch", "a batch or 3-D"],
)
def test_a_stored_field_is_read_to_suit_each_image(server, flow, form):
    by_id = post(server, "warp", field_id=store(server, flow), **form).raise_for_status()
    assert by_id.content == post(server, "warp", flow=flow, **form).content


def test_the_id_is_the_hash_of_the_file_and_storing_it_again_costs_nothing(server):
    assert store(server, FLOW) == hashlib.sha256(npy(FLOW)).hexdigest()
    before = server.info()["stored_fields"]
    store(server, FLOW)
    assert server.info()["stored_fields"] == before
    wait_for(lambda: server.info()["bytes_in_flight"] == 0)


def test_each_array_of_an_archive_has_its_own_id(server):
    archive = io.BytesIO()
    np.savez_compressed(archive, there=FLOW, back=-FLOW)
    for key, flow in {"there": FLOW, "back": -FLOW}.items():
        by_id = remap(server, store(server, archive.getvalue(), field_key=key))
        assert by_id.content == post(server, "remap", image=IMAGE, map=flow).content


@pytest.mark.lengthy
def test_the_least_recently_used_field_makes_room_and_can_be_stored_again(cramped):
    first, second, third = (store(cramped, field(n)) for n in (1, 2, 3))
    expected = remap(cramped, second).raise_for_status().content
    for id in (first, third):
        remap(cramped, id).raise_for_status()
    fourth = store(cramped, field(4))
    assert_problem(remap(cramped, second), 404, "field_not_stored", second)
    assert all(remap(cramped, id).is_success for id in (first, third, fourth))
    assert cramped.info()["stored_fields"] == {"count": 3, "bytes": 192 * 1024}
    assert remap(cramped, store(cramped, field(2))).content == expected


def test_a_field_in_use_is_never_dropped(cramped):
    busy = store(cramped, field(5))
    expected = remap(cramped, busy).raise_for_status().content
    with ThreadPoolExecutor() as pool, cramped.worker_paused():
        running = pool.submit(remap, cramped, busy)
        wait_for(lambda: cramped.worker()["running_jobs"] == 1)
        for number in range(6, 10):
            store(cramped, field(number))
        whole_store = post(cramped, "fields", field=field(10, rows=192))
    assert_problem(whole_store, 429, "overloaded", "max_field_store_bytes")
    assert running.result().content == remap(cramped, busy).content == expected
    assert remap(cramped, store(cramped, field(10, rows=192))).is_success


def test_a_pan_of_many_views_pushes_out_only_its_own_maps(cramped):
    kept = [store(cramped, field(n)) for n in (1, 2, 3)]
    rows, columns = IMAGE.shape[:2]
    camera = f'{{"matrix": [[99, 0, {columns / 2}], [0, 99, {rows / 2}], [0, 0, 1]]}}'
    for yaw, height in enumerate([64] * 7 + [129]):  # The last is too large to keep.
        view = {"camera": camera, "yaw": yaw, "width": 128, "height": height}
        post(cramped, "reproject", image=IMAGE, **view).raise_for_status()
    assert all(remap(cramped, id).is_success for id in kept)
    assert cramped.info()["cached_maps"] == {"count": 2, "bytes": 128 * 1024}


def test_a_refused_field_takes_no_place(cramped):
    kept = [store(cramped, field(n)) for n in (1, 2, 3)]
    archive = io.BytesIO()
    np.savez_compressed(archive, flow=uniform(64, 128, 2))
    damaged = archive.getvalue()[:9000] + bytes(99) + archive.getvalue()[9099:]
    assert_problem(post(cramped, "fields", field=damaged), 422, "damaged_file", "`field`")
    too_large = post(cramped, "fields", field=field(0, rows=193))
    assert_problem(too_large, 413, "too_large", "max_field_store_bytes")
    assert all(remap(cramped, id).is_success for id in kept)


def test_a_worker_keeps_only_the_hottest_stored_fields_on_its_device():
    a, b, c, large, upload = (
        ArrayRef(0, (4,), (1,), "float32", id) for id in ("a", "b", "c", "large", None)
    )
    hot, copy = FieldCache(capacity=32), torch.zeros(4)
    for used in ({a: copy, upload: copy}, {b: copy}, {a: copy}, {c: copy, large: torch.zeros(9)}):
        hot.keep(used)
    found = hot.find([a, b, c, large, upload, a._replace(shape=(2, 2))])
    assert list(found) == [a, c]
    assert found[a] is copy
