"""Chains through a server: the targets, their formats, the way back, and what is refused."""

import io
import json
import zipfile

import nibabel
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import gridwarp
import gridwarp_kernels as gk
from gridwarp import Steps
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.forms import (
    RUBBERWHALE,
    assert_problem,
    load,
    make_image,
    npy,
    picture,
    post,
    result_of,
    store,
)
from tests.service.grpc_api.messages import arrays, channel_to, tensor

HEIGHT, WIDTH = 24, 32
IMAGE = make_image(HEIGHT, WIDTH)
LABELS = IMAGE[..., 0] // 64
PIXELS = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
FLOW = np.sin(PIXELS[..., ::-1] / 5)
LENS = {"matrix": [[30, 0, 15.5], [0, 30, 11.5], [0, 0, 1]], "distortion": [-0.2, 0.03, 0, 0, 0]}
STEPS = (
    Steps().reproject(LENS).transform(rotate=12).warp(FLOW).resize(width=20, height=20, fit="pad")
)
TURN = json.dumps(Steps().transform(rotate=90, expand=True).transform(flip="y"))
POINTS, BOXES = [[10, 8], [20.5, 15]], [[8, 6, 20, 16]]


def as_tensor(array):
    return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)[None]


def by_the_library(steps, **options):
    tensors = [
        {k: torch.from_numpy(v)[None] if k in ("flow", "map") else v for k, v in step.items()}
        for step in steps
    ]
    return gk.chain(as_tensor(IMAGE), tensors, labels=as_tensor(LABELS), **options)


def palette_png():
    image = Image.fromarray(LABELS, "P")
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_every_target_is_the_librarys(client):
    how = {"points": POINTS, "boxes": BOXES, "label_fill": 255, "fill": 9, "mask": True}
    found, expected = client.chain(IMAGE, STEPS, labels=LABELS, **how), by_the_library(STEPS, **how)
    assert_array_equal(as_tensor(found.numpy()), expected.image, strict=True)
    assert_array_equal(found.labels, expected.labels[0, 0], strict=True)
    assert_array_equal(found.mask, expected.mask[0])
    assert_array_equal(found.points, expected.points)
    assert_array_equal(found.boxes, expected.boxes)
    assert load(found.content).files == ["image", "mask", "labels", "points", "boxes"]


@pytest.mark.lengthy
def test_triton_gives_what_the_cpu_does(gpu, server):
    how = {"labels": LABELS, "points": POINTS, "boxes": BOXES}
    found = []
    for each in (gpu, server):
        with gridwarp.Client(each.url) as client:
            there = client.chain(IMAGE, STEPS, **how)
            back = client.chain(there, STEPS, reverse=True, onto=IMAGE // 2, feather=2)
        found.append([there.numpy(), back.numpy(), there.labels, there.points, there.boxes])
        assert there.backend == ("triton" if each is gpu else "cpu")
    for actual, expected, most in zip(*found, [1, 2, 0, 1e-3, 1e-3], strict=True):
        assert_allclose(np.float64(actual), np.float64(expected), atol=most)


@pytest.mark.parametrize("step", [*STEPS, {"op": "remap", "map": PIXELS[::2] + 0.3}])
def test_one_step_is_its_op(client, step):
    options = {name: value for name, value in step.items() if name != "op"}
    op, found = getattr(client, step["op"]), client.chain(IMAGE, [step], labels=LABELS)
    assert_array_equal(found.numpy(), op(IMAGE, **options).numpy())
    assert_array_equal(found.labels, op(LABELS, mode="nearest", **options).numpy())


def test_pictures_come_in_a_zip_and_labels_keep_their_palette(server):
    form = {"image": picture(IMAGE, "jpeg"), "steps": TURN, "points": "1,2", "boxes": "0,0,4,2"}
    reply = post(server, "chain", labels=[palette_png(), np.float32(LABELS)], **form)
    archive = zipfile.ZipFile(io.BytesIO(reply.content))
    names = ["image.jpg", "labels_0.png", "labels_1.npy", "points.npy", "boxes.npy"]
    assert archive.namelist() == names
    labels = Image.open(archive.open("labels_0.png"))
    assert (labels.mode, labels.getpalette()[3:6]) == ("P", [200, 0, 0])
    assert_array_equal(labels, LABELS.T)
    assert_array_equal(load(archive.read("labels_1.npy")), np.float32(LABELS.T), strict=True)
    assert load(archive.read("points.npy")).tolist() == [[2, 1]]
    assert load(archive.read("boxes.npy")).tolist() == [[0, 0, 2, 4]]


def test_arrays_come_in_one_npz_and_a_lone_target_by_itself(server):
    both = result_of(post(server, "chain", image=IMAGE, labels=LABELS, steps=TURN))
    assert both.files == ["image", "labels"]
    assert_array_equal(result_of(post(server, "chain", image=IMAGE, steps=TURN)), both["image"])
    assert_array_equal(result_of(post(server, "chain", labels=LABELS, steps=TURN)), LABELS.T)
    alone = post(server, "chain", points="[[1,2],[NaN,0]]", source_size="32,24", steps=TURN)
    assert_array_equal(result_of(alone)["points"], [[2, 1], [np.nan] * 2])


def test_the_sdks_labels_save_with_their_palette(client, tmp_path):
    for how in ({}, {"mask": True}):
        found = client.chain(picture(IMAGE), TURN, labels=palette_png(), **how)
        found.labels.save(tmp_path / "labels.png")
        assert Image.open(tmp_path / "labels.png").getpalette()[3:6] == [200, 0, 0]
        assert_array_equal(found.labels, LABELS.T)


@pytest.mark.parametrize("image", [IMAGE, picture(IMAGE)], ids=["array", "png"])
@pytest.mark.parametrize("kind", ["array", "npy", "npz", "safetensors", "png", "tiff"])
def test_labels_of_any_kind_go_with_an_image_of_any_kind(client, image, kind, tmp_path):
    labels = LABELS if kind == "array" else tmp_path / f"labels.{kind}"
    if kind != "array":
        client.resize(LABELS, scale=1).save(labels)
    moved = client.chain(image, TURN, labels=labels, points=POINTS).labels
    assert_array_equal(moved.numpy(), LABELS.T, strict=True)
    moved.save(tmp_path / "moved.png")
    assert_array_equal(Image.open(tmp_path / "moved.png"), LABELS.T)
    assert_array_equal(client.chain(None, TURN, labels=moved).labels.numpy(), LABELS)


def test_a_step_takes_a_stored_field_or_the_next_part(server):
    steps = [{"op": "warp"}, {"op": "warp", "field_id": store(server, 2 * FLOW)}]
    steps += [{"op": "reproject"}, {"op": "warp", "flow_scale": -1}]
    form = {"flow": [FLOW, FLOW / 3], "camera": json.dumps(LENS).encode()}
    found = result_of(post(server, "chain", image=IMAGE, steps=json.dumps(steps), **form))
    same = Steps().warp(FLOW).warp(2 * FLOW).reproject(LENS).warp(FLOW / 3, flow_scale=-1)
    assert_array_equal(as_tensor(found), by_the_library(same).image)


def test_a_lost_field_is_stored_again(client):
    field = client.store_field(FLOW[..., ::-1], vector_order="yx")
    field.id = "0" * 64
    found = client.chain(IMAGE, Steps().warp(field).warp(FLOW).warp(field))
    expected = client.chain(IMAGE, Steps().warp(FLOW).warp(FLOW).warp(FLOW))
    assert_array_equal(found.numpy(), expected.numpy())


def test_a_stream_takes_chains_and_gives_tensors(server):
    request = pb.ChainRequest(
        image=[tensor(IMAGE)], labels=[tensor(LABELS)], steps=TURN, points={"values": [1, 2]}
    )
    bad = pb.ChainRequest(image=[tensor(IMAGE)], steps='[{"op": "warp"}]')
    with channel_to(server) as channel:
        frames = iter([pb.Frame(chain=bad), pb.Frame(chain=request)])
        refused, answered = GridwarpStub(channel).Stream(frames)
    assert refused.error.detail.startswith("`steps[0]`: No `flow` part")
    [entries] = map(arrays, answered.reply.results)
    assert_array_equal(entries["labels"], LABELS.T)
    assert (entries["points"].tolist(), entries["image"].shape) == ([[2, 1]], (WIDTH, HEIGHT, 3))


def test_the_way_back_by_a_call_and_by_the_matrix(client):
    steps = Steps().transform(flip="x").resize(width=64, height=64, fit="pad")
    there = client.chain(
        IMAGE, steps, labels=LABELS, points=POINTS, boxes=BOXES, return_matrix=True
    )
    assert there.boxes.tolist() == [[24, 20, 48, 40]]
    targets = {"points": there.points, "boxes": there.boxes}
    back = client.chain(
        None, steps, labels=there.labels, reverse=True, source_size=(WIDTH, HEIGHT), **targets
    )
    assert_array_equal(back.labels, LABELS)
    for points, boxes in [(back.points, back.boxes), there.to_source(**targets)]:
        assert_allclose(points, POINTS)
        assert_allclose(boxes, BOXES)


def test_a_batchs_boxes_go_back_each_by_its_own_matrix(client):
    how = {"width": 16, "height": 16, "fit": "pad", "out_layout": "NCHW", "return_matrix": True}
    batch = client.resize([IMAGE, make_image(64, 16)], **how)
    none, found = batch.to_source(boxes=[[], torch.tensor([[6.0, 0, 10, 16]])])
    assert (none.shape, found.tolist()) == ((0, 4), [[0, 0, 16, 64]])
    assert batch.to_source(boxes=[[0, 2, 16, 14]], index=0).tolist() == [[0, 0, WIDTH, HEIGHT]]
    with pytest.raises(gridwarp.InvalidInputError, match="no scores"):
        batch.to_source(boxes=np.ones((3, 6)))
    with pytest.raises(gridwarp.InvalidInputError, match="ends before it starts"):
        batch.to_source(boxes=[[10, 20, 3, 4]])
    with pytest.raises(gridwarp.InvalidInputError, match="return_matrix"):
        client.resize(IMAGE, width=4).to_source(points=POINTS)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_stack_of_masks_keeps_its_axes(client, count):
    masks = np.broadcast_to(LABELS > 1, (count, HEIGHT, WIDTH))
    back = client.chain(None, TURN, labels=masks, reverse=True, source_size=(HEIGHT, WIDTH))
    assert_array_equal(back.labels, masks.transpose(0, 2, 1), strict=True)


def test_n_angles_give_n_of_each_target(client):
    steps = Steps().transform(rotate=[0, 180]).resize(scale=1)
    found = client.chain(IMAGE, steps, labels=LABELS, points=POINTS)
    assert_array_equal(found.numpy(), [IMAGE, IMAGE[::-1, ::-1]])
    assert_array_equal(found.labels, [LABELS, LABELS[::-1, ::-1]])
    assert found.points[:, 0].tolist() == [[10, 8], [21, 15]]
    pictures = client.chain(IMAGE, steps, labels=palette_png(), points=POINTS, format="png")
    assert [each.points[0].tolist() for each in pictures] == [[10, 8], [21, 15]]
    assert_array_equal(pictures[1].labels, LABELS[::-1, ::-1])


@pytest.mark.parametrize("count", [0, 1, 2])
def test_each_of_n_pictures_has_its_own_share_of_arrays(client, count):
    steps = Steps().transform(rotate=[180] * count).resize(scale=1)
    pictures = client.chain(IMAGE, steps, labels=LABELS, boxes=BOXES, format="png")
    assert [each.boxes.tolist() for each in pictures] == [[[12, 8, 24, 18]]] * count
    assert all(np.array_equal(each.labels, LABELS[::-1, ::-1]) for each in pictures)


def test_targets_of_another_n_than_the_pictures_stay_whole(client):
    pictures = client.chain(np.stack([IMAGE] * 2), TURN, points=POINTS, format="png")
    assert [each.points.tolist() for each in pictures] == [[[8, 10], [15, 20.5]]] * 2
    steps = Steps().transform(rotate=[0, 180])
    pasted = client.chain(IMAGE, steps, labels=palette_png(), onto=picture(IMAGE))
    assert_array_equal(pasted.labels, [LABELS, LABELS[::-1, ::-1]])


def test_a_batchs_labels_each_take_their_own_flow(client):
    flows = np.stack([0 * FLOW, 0 * FLOW + [1, 0]])
    steps, labels = Steps().warp(flows).resize(scale=1), np.stack([LABELS, LABELS + 1])
    moved = client.chain(np.stack([IMAGE] * 2), steps, labels=labels).labels.numpy()
    assert_array_equal(moved[:, :, :-1], [LABELS[:, :-1], LABELS[:, 1:] + 1])


def test_lists_and_map_give_each_image_its_own(client):
    steps = Steps().transform(rotate=[0, 180]).resize(scale=1)
    assert_array_equal(client.chain([IMAGE, LABELS], steps)[1], LABELS[::-1, ::-1])
    each = (Steps().transform(rotate=angle).warp(0 * FLOW) for angle in (0, 180))
    first, second = client.map("chain", [IMAGE] * 2, each, labels=[LABELS] * 2, boxes=[[], BOXES])
    assert (first.boxes.shape, second.boxes.tolist()) == ((0, 4), [[12, 8, 24, 18]])
    assert_array_equal(second.labels, LABELS[::-1, ::-1])


def test_metadata_is_what_the_steps_in_turn_leave(client):
    Image.fromarray(IMAGE).save(file := io.BytesIO(), "png", dpi=(300, 300))
    halved = client.chain(file.getvalue(), Steps().transform(flip="x").resize(scale=0.5))
    assert halved.pil().info["dpi"] == pytest.approx((150, 150), abs=0.1)

    voxels = np.arange(8 * 6 * 4, dtype=np.int16).reshape(8, 6, 4)
    scan = nibabel.Nifti1Image(voxels, np.diag([2.0, 2, 3, 1])).to_bytes()
    steps = Steps().transform(flip="x").resize(spacing=1.3)
    found = client.chain(scan, steps, labels=scan, format="nifti")
    expected = client.resize(
        client.transform(scan, flip="x"), spacing=1.3, mode="nearest", format="nifti"
    )
    image, labels, in_turn = (
        nibabel.Nifti1Image.from_bytes(each.content) for each in (found, found.labels, expected)
    )
    assert_allclose([image.affine, labels.affine], [in_turn.affine] * 2, atol=1e-5)
    assert_array_equal(labels.dataobj, in_turn.dataobj)


def test_points_follow_a_real_flow(client):
    if not RUBBERWHALE.is_dir():
        pytest.skip("the Middlebury RubberWhale pair is not in ../shared/data")
    steps = Steps().warp(RUBBERWHALE / "flow10.flo").transform(rotate=8).resize(width=700)
    own = np.dstack(np.meshgrid(np.arange(584), np.arange(388))).astype(np.float32)
    shown = client.chain(own, steps, antialias=False, mask=True)
    sources = shown.numpy()[5::9, 5::9][shown.mask[5::9, 5::9]]
    there = client.chain(None, steps, points=sources, source_size=(584, 388)).points
    back = client.chain(None, steps, points=there, source_size=(584, 388), reverse=True).points
    assert np.isnan(there).mean() < 0.002
    assert np.nanmax(np.abs(back - sources)) < 0.01


@pytest.mark.parametrize(
    ("steps", "form", "status", "code", "words"),
    [
        ("[{", {}, 422, "invalid_option", "`steps` is not JSON"),
        ("[" * 9999, {}, 422, "invalid_option", "nested too deeply"),
        ("", {}, 422, "invalid_option", "`steps` is missing"),
        ([{"op": "resize", "scale": 1}] * 65, {}, 413, "too_large", "a chain may have 64"),
        ([{"op": "rezise"}], {}, 422, "invalid_option", "Did you mean `resize`"),
        ([{"op": "resize", "mode": "nearest"}], {}, 422, "unknown_field", "outside the steps"),
        ([{"op": "warp", "flow": "/etc/hosts"}], {}, 422, "invalid_option", "reads no paths"),
        ([{"op": "warp", "field_id": "a"}], {}, 404, "field_not_stored", "`steps[0]`"),
        (
            [*STEPS[3:], {"op": "warp"}],
            {"flow": FLOW},
            422,
            "size_mismatch",
            "`steps[1]`: `flow` is",
        ),
        ([*STEPS[:2], {"op": "resize"}], {}, 422, "invalid_option", "`steps[2]`: Give `width`"),
        (STEPS[:2], {"flow": FLOW}, 422, "batch_mismatch", "the steps take 0"),
        (STEPS[:2], {"return_matrix": True}, 422, "invalid_option", "transforms and resizes"),
        (STEPS[:2], {"labels": LABELS[1:]}, 422, "size_mismatch", "`labels` is 32×23"),
        (STEPS[:2], {"labels": LABELS, "label_fill": -1}, 422, "invalid_option", "`label_fill`"),
        (STEPS[:2], {"points": "1,2,3,4"}, 422, "invalid_option", "Type [[1,2], [3,4]]"),
        (STEPS[:2], {"boxes": "10,20,3,4"}, 422, "invalid_option", "10,20,3,4 ends before"),
        (STEPS[:2], {"boxes": "1,2,3,4,0.9"}, 422, "invalid_option", "no scores"),
        (STEPS[:2], {"reverse": True}, 422, "invalid_option", "`source_size`"),
        (STEPS[3:], {"reverse": True, "source_size": "9,9"}, 422, "size_mismatch", "is 20×20"),
        (STEPS[:2], {"feather": 3}, 422, "missing_part", "`onto`"),
        ([*STEPS[:2], {"op": "resize", "scale": 9000}], {}, 413, "too_large", "`max_pixels`"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(server, steps, form, status, code, words):
    text = steps if isinstance(steps, str) else json.dumps(steps)
    assert_problem(post(server, "chain", image=IMAGE, steps=text, **form), status, code, words)


def test_the_steps_work_counts_against_the_limit(server):
    steps = [{"op": "resize", "width": 4000}, *[{"op": "warp", "flow_resize": "keep"}] * 63]
    form = {"source_size": "4000,3000", "reverse": True, "steps": json.dumps(steps)}
    reply = post(server, "chain", image=npy(np.zeros((3000, 4000), bool)), flow=[FLOW] * 63, **form)
    assert_problem(reply, 413, "too_large", "`max_work`")
