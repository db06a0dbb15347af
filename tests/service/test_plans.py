"""A repeated call is planned once, and calls that differ never share a plan."""

import asyncio
import gc
import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

import gridwarp
import gridwarp_kernels as gk
from gridwarp._client.preparing import PreparedCall
from gridwarp.contract.calls import Call, bytes_in
from gridwarp.contract.ops import FLOW_OPS, OPS
from gridwarp.contract.schema import key_of
from gridwarp_kernels import batch
from gridwarp_service.front import plans
from gridwarp_service.front.codecs import Codecs
from gridwarp_service.front.plans import Copies, Planner
from gridwarp_service.memory.arena import Arena, Regions
from gridwarp_service.memory.fields import LocalFieldStore
from gridwarp_service.protocol import ArrayRef, Task, pack_tasks, unpack_job
from gridwarp_service.settings import Settings
from tests.calibrations import OWN
from tests.service.forms import make_flow, make_image, npy, picture, post, result_of

IMAGE, FLOW = make_image(12, 12), make_flow(12, 12)
NO_COPIES = Copies()


@pytest.fixture
def planner():
    arena = Arena(Regions.within(2**26, 0, 2**20, 2**20))
    fields = LocalFieldStore(arena)

    async def find_field(id):
        return fields.find(id)

    hub = SimpleNamespace(arena=arena, fields=fields, find_field=find_field, host_backend="cpu")
    return Planner(Settings(), hub, Codecs(1))


def uploaded(planner, part, skip=0):
    """The part in shared memory, so many bytes past an aligned address."""
    data = np.asarray(bytes_in(part))
    copy = planner._hub.arena.empty((skip + len(data),))[skip:]
    copy[:] = data
    return copy.view(part.dtype).reshape(part.shape) if isinstance(part, np.ndarray) else copy.data


def warp(planner, image=IMAGE, flow=FLOW, skip=0, **options):
    parts = {"image": [uploaded(planner, image)], "flow": [uploaded(planner, flow, skip)]}
    return Call.parse(OPS["warp"], parts, options)


def plan(planner, call, copies=NO_COPIES, on_device=False):
    return asyncio.run(planner.plan(call, copies, on_device))[0]


def key(planner, call, copies=NO_COPIES, on_device=False):
    inputs = {name: bytes_in(part) for name, [part] in call.parts.items()}
    return planner._key(call, inputs, copies, on_device)


def flo(flow):
    return b"PIEH" + np.int32(flow.shape[1::-1]).tobytes() + flow.tobytes()


@pytest.mark.parametrize("save", [np.array, npy, flo, lambda a: safetensors.numpy.save({"a": a})])
def test_other_values_under_the_same_headers_reuse_the_plan(planner, monkeypatch, save):
    first = plan(planner, warp(planner, flow=save(FLOW))).packed_tasks
    monkeypatch.setattr(planner, "make", None)
    assert plan(planner, warp(planner, ~IMAGE, save(-FLOW))).packed_tasks == first
    gc.collect()
    assert planner._hub.arena.in_use == 0


@pytest.mark.parametrize("op", [*OPS.values(), *FLOW_OPS.values()], ids=lambda op: op.name)
def test_every_option_is_in_the_key(planner, op):
    plain = op.options.model_construct()
    # Each of these equals its neighbour, and so could share a key that was made carelessly.
    values = 0, 0.0, -0.0, False, (0.0,), (-0.0,), None
    options = [plain.model_copy(update={n: v}) for n in op.options.model_fields for v in values]
    keys = [key(planner, Call(op, {op.subject: [IMAGE]}, each)) for each in (plain, *options)]
    assert all(keys)
    assert len(set(keys)) == len(keys)


def test_every_header_and_stride_is_in_the_key(planner):
    planar = np.ascontiguousarray(FLOW.transpose(2, 0, 1))
    flows = [FLOW, planar, FLOW.view(np.int32), FLOW[None], FLOW.astype(">f4"), FLOW[:6]]
    files = [*map(npy, flows), npy(np.asfortranarray(FLOW)), flo(FLOW), npy(FLOW) + b"\0"]
    calls = [warp(planner, flow=each) for each in (*flows, *files)]
    calls.append(warp(planner, flow=npy(FLOW), skip=1))
    calls.append(Call.parse(OPS["warp"], {"image": [IMAGE], "flow": [FLOW]}, {}))
    calls += [Call.parse(OPS["warp"], {"image": [IMAGE]}, {"field_id": id}) for id in "ab"]
    calls += [calls[0]._replace(op=OPS["splat"]), calls[0]._replace(wants_arrays=True)]
    for lens in (OWN, OWN | {"width": 13}):
        parts = {"image": [IMAGE], "camera": [json.dumps(lens).encode()]}
        calls.append(Call.parse(OPS["reproject"], parts, {}))
    keys = [key(planner, call) for call in calls]
    keys += [key(planner, calls[0], Copies(1, 0)), key(planner, calls[0], on_device=True)]
    assert all(keys)
    assert len(set(keys)) == len(keys)


def test_what_depends_on_more_than_headers_is_not_kept(planner):
    np.savez(archive := io.BytesIO(), flow=FLOW)
    with_valid = safetensors.numpy.save({"flow": FLOW, "valid": FLOW[..., 0]})
    plan(planner, warp(planner, image=picture(IMAGE)))
    plan(planner, warp(planner, IMAGE[:2, :2], np.zeros((2, 2, 2), np.float32), layout="HWC"))
    for flow in (archive.getvalue(), with_valid, npy(FLOW.astype(">f4"))):
        plan(planner, warp(planner, flow=flow))
    assert not planner.kept


def test_the_least_recently_used_plan_makes_room(planner, monkeypatch):
    monkeypatch.setattr(plans, "MAX_PLANS", 3)
    for fill in (0, 1, 2, 0, 3):
        plan(planner, warp(planner, fill=fill))
    assert [each.tasks[0].options["fill"] for each in planner.kept.values()] == [(2,), (0,), (3,)]


def test_long_options_are_kept_nowhere(planner):
    boxes = [[0, 0, 4 + each / 1000, 4] for each in range(1000)]
    call = Call.parse(OPS["resize"], {"image": [IMAGE]}, {"boxes": boxes, "width": 2, "height": 2})
    [task] = unpack_job(plan(planner, call).packed_tasks, [(0, None)] * 2)
    assert (len(planner.kept), task.key, key_of({"boxes": boxes})) == (0, None, None)


def test_a_worker_gives_tasks_one_key_only_if_just_their_places_differ():
    def key_for(offsets=(0, 64), strides=(4, 4, 2, 1), dtype="uint8", **options):
        image, out = (ArrayRef(index, (1, 1, 2, 2), strides, dtype) for index in (0, 1))
        packed = pack_tasks([Task("resize", (image,), options, {"out": out})])
        [task] = unpack_job(packed, [(offset, None) for offset in offsets])
        assert (task.inputs[0].offset, task.outputs["out"].offset) == offsets
        return task.key

    assert key_for() == key_for(offsets=(128, 256))
    others = {"strides": (4, 4, 1, 2)}, {"dtype": "int8"}, {"fill": 0.0}, {"fill": -0.0}
    assert len({key_for(), *(key_for(**each) for each in others)}) == 1 + len(others)


@pytest.mark.parametrize(
    ("op", "field", "options", "is_kept"),
    [
        ("warp", (2, 5, 6, 2), {}, True),
        ("warp", (1, 5, 6, 1), {"disparity": "left"}, True),
        ("warp", (1, 5, 6, 2), {"vector_order": "yx"}, False),
        ("warp", (1, 5, 6, 2), {"field_nodata": 0.0}, False),
        ("transform", None, {"matrix": [[1, 0, 0.5], [0, 1, 0]]}, True),
        ("resize", None, {"size": (3, 4)}, True),
    ],
)
def test_a_kept_plan_reads_the_next_calls_tensors(monkeypatch, op, field, options, is_kept):
    planned, real, key = [], batch._plan, object()
    monkeypatch.setattr(batch, "_plan", lambda call: planned.append(call) or real(call))
    for seed in range(2):
        torch.manual_seed(seed)
        inputs = tuple(torch.rand(shape) for shape in ((1, 3, 5, 6), field) if shape)
        expected = getattr(gk, op)(*inputs, **options)
        call = batch.KernelCall(op, inputs, options, torch.empty_like(expected), key=key)
        batch.run_batch([call], "cpu")
        assert torch.equal(call.out, expected)
    assert len(planned) == (1 if is_kept else 2)


def test_the_sdk_plans_each_call_as_it_would_without_its_cache():
    images = IMAGE, picture(IMAGE), picture(IMAGE[..., 0].astype(np.uint16)), npy(IMAGE)
    images += (torch.zeros(12, 12, dtype=torch.bfloat16),)
    options = {}, {"mask": True}, {"fill": 0.0}, {"fill": -0.0}, {"mean": [1, 2, 3]}
    for image in images * 2:
        for flow in (FLOW, np.stack([FLOW] * 2)):
            for given in options:
                arguments = {"image": image, "flow": flow, **given}
                kept = PreparedCall.lossless(OPS["warp"], arguments)
                anew = PreparedCall.of(OPS["warp"], arguments)._without_loss()
                assert repr(kept._replace(parts=None)) == repr(anew._replace(parts=None))
                assert kept.options.model_fields_set == anew.options.model_fields_set
                assert kept.options is PreparedCall.lossless(OPS["warp"], arguments).options


def test_alike_calls_in_turn_each_get_their_own_result(server):
    rng = np.random.default_rng(0)
    options = {}, {"mode": "bicubic"}, {"fill": 9}, {"flow_scale": 2}, {"vector_order": "yx"}
    for _ in range(3):
        for order in "CF":
            for given in options:
                image = np.array(rng.permutation(IMAGE), order=order)
                flow = np.array(rng.permutation(FLOW), order=order)
                planes = torch.from_numpy(image).permute(2, 0, 1)[None]
                expected = gk.warp(planes, torch.from_numpy(flow)[None], **given)
                with gridwarp.Client(server.url) as client:
                    result = client.warp(image, flow, **given).numpy()
                np.testing.assert_array_equal(result, expected[0].permute(1, 2, 0))


def test_a_kept_plan_does_not_outlive_its_stored_field(planner):
    call = Call.parse(OPS["warp"], {"image": [IMAGE]}, {"field_id": "abc"})
    [source] = plan(planner, warp(planner)).items[0].sources[1:]
    planner._hub.fields.put("abc", source.data, source.input.detached())
    plan(planner, call)
    # The thread that made the plan may hold it a moment longer, and the field is then in use.
    planner._codecs._for_small.shutdown()
    planner._codecs = Codecs(1)
    for other in range(3):  # Each takes half of the store.
        planner._hub.fields.put(str(other), memoryview(bytes(2**19)), None)
    with pytest.raises(gridwarp.FieldNotStoredError):
        plan(planner, call)


@pytest.mark.parametrize("options", [{}, {"out_layout": "NCHW"}, {"precision": "fp16"}])
def test_a_planned_reply_is_the_file_that_numpy_writes(server, options):
    for _ in range(2):
        reply = post(server, "warp", image=IMAGE, flow=FLOW, **options)
        values = result_of(post(server, "warp", image=IMAGE, flow=FLOW, format="npz", **options))
        assert reply.content == npy(values["image"])
