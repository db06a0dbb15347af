"""The flow ops on NIfTI displacement fields, compared with SimpleITK."""

import io
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as Itk
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp
from gridwarp._cli.commands import app
from tests.service.formats.awkward import nifti_file
from tests.service.formats.files import noise
from tests.service.forms import assert_problem, post
from tests.service.jobs.test_scans import assert_same, field, middle, oblique, resampled, scan

values_of = Itk.GetArrayFromImage


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def smooth(name="smooth.nii.gz", shape=(10, 12, 14), height=1.5):
    """Write an invertible field on an oblique, anisotropic grid whose x axis is reversed."""
    axes, voxels = len(shape), np.indices(shape)
    waves = [np.sin(voxels[k] / 4 + k) * np.cos(voxels[k - 1] / 5) for k in range(axes)]
    vectors = height * np.stack(waves, axis=-1)
    image = scan(name, vectors, (0.9, 1.2, 2), (3, 5, 1), (0.2, -0.3, 0.4), is_vector=True)
    image.SetDirection((np.reshape(image.GetDirection(), (axes, axes)) * [-1, 1, 1][:axes]).ravel())
    Itk.WriteImage(image, name)
    return Itk.ReadImage(name)


def composed(flow, then):
    both = [Itk.DisplacementFieldTransform(Itk.Image(each)) for each in (then, flow)]
    grid = flow.GetSize(), flow.GetOrigin(), flow.GetSpacing(), flow.GetDirection()
    return Itk.TransformToDisplacementField(
        Itk.CompositeTransform(both), Itk.sitkVectorFloat64, *grid
    )


def saved(result, name="out.nii.gz"):
    result.save(name)
    return Itk.ReadImage(name)


@pytest.mark.parametrize("axes", [2, 3])
def test_fields_on_two_grids_compose_as_in_itk(client, axes):
    flow, then = smooth(shape=(10, 12, 14)[-axes:]), field("then.nii", (8, 10, 11)[-axes:])
    result, expected = client.flow_compose("smooth.nii.gz", "then.nii"), composed(flow, then)
    assert_same(saved(result), expected, atol=1e-5)
    assert_allclose(result.numpy(), values_of(expected), atol=1e-5, strict=True)
    is_beyond_then = (result.numpy() == values_of(flow)).all(axis=-1)
    assert 0.1 < is_beyond_then.mean() < 0.9
    assert result.mask.all()


@pytest.mark.parametrize("axes", [2, 3])
def test_an_inverse_is_itks_and_undoes_the_field(client, axes):
    flow = smooth(shape=(10, 12, 14)[-axes:])
    inverse = saved(client.flow_invert("smooth.nii.gz"))
    assert np.isfinite(values_of(inverse)).all()
    inner = (slice(2, -2),) * axes
    assert np.abs(values_of(composed(inverse, flow))[inner]).max() < 2e-4
    expected = Itk.InvertDisplacementField(flow, 200, 1e-7, 1e-9, False)
    assert_same(inverse[inner], expected[inner], atol=5e-4)


@pytest.mark.parametrize("sides", [(4, 5, 6), (4, 5, 1), (1, 1, 1)])
def test_a_shift_is_undone_up_to_the_edges(client, sides):
    shift = np.broadcast_to(np.float32([2, -7, 1]), (*sides, 1, 3))
    inverse = client.flow_invert(nifti_file(shift, intent_code=1007), flow_scale=0.5).numpy()
    assert_allclose(inverse, -shift[..., 0, :].transpose(2, 1, 0, 3) / 2, atol=1e-5, strict=True)


def test_a_field_that_folds_has_a_finite_inverse(client):
    flow = smooth(shape=(30, 34), height=7)
    assert values_of(Itk.DisplacementFieldJacobianDeterminant(flow)).min() < 0
    inverse = saved(client.flow_invert("smooth.nii.gz"))
    assert np.isfinite(values_of(inverse)).all()
    misses = np.abs(values_of(composed(inverse, flow)))[8:-8, 8:-8].max(axis=-1)
    assert (misses < 2e-4).mean() > 0.95


def test_only_what_depends_on_an_unknown_vector_is_unknown(client):
    vectors = np.full((7, 1, 1, 1, 2), [-1.25, 0], np.float32)  # 1.25 voxels along x.
    whole = nifti_file(vectors, intent_code=1007)
    vectors[3] = 99
    holed = nifti_file(vectors, intent_code=1007)
    onward = client.flow_compose(whole, holed, field_nodata=99)
    back = client.flow_invert(holed, field_nodata=99)
    assert np.flatnonzero(~onward.mask).tolist() == [1, 2]
    assert np.flatnonzero(~back.mask).tolist() == [4, 5]
    assert_allclose(back.numpy()[back.mask], [[1.25, 0]] * 5, atol=1e-5)


def test_ras_vectors_come_back_as_lps(client):
    smooth()
    (written := nibabel.load("smooth.nii.gz")).header.set_intent("displacement vector")
    written.to_filename("ras.nii")
    flow = Itk.ReadImage("ras.nii")
    assert_same(saved(client.flow_compose("ras.nii", "ras.nii")), composed(flow, flow), atol=1e-5)
    assert nibabel.load("out.nii.gz").header.get_intent()[0] == "vector"


@pytest.mark.parametrize("axes", [2, 3])
def test_a_resized_field_keeps_its_place_and_its_millimetres(client, axes):
    flow = smooth(shape=(10, 12, 14)[-axes:])
    found = saved(client.flow_resize("smooth.nii.gz", scale=(2, 0.5, 1.5)[:axes]))
    assert found.GetSize() == (28, 6, 15)[:axes]
    assert_allclose(middle(found), middle(flow), atol=1e-4)
    assert_same(found, Itk.Resample(flow, found), atol=1e-5)


def test_results_go_on_to_other_calls(client):
    image, flow, then = oblique(), smooth(), field()
    stored = client.flow_compose(client.store_field("smooth.nii.gz"), "warp.nii.gz", store=True)
    expected = resampled(image, composed(flow, then))
    assert_same(saved(client.warp("in.nii.gz", stored)), expected, atol=1e-4)
    copy = client.flow_resize(client.flow_resize(client.resize("smooth.nii.gz", scale=1)))
    assert_same(saved(copy, "out.nii"), flow, atol=0)


def test_rest_gives_nifti_and_stores_it_with_its_grid(server):
    image, _ = oblique(), smooth()
    files = {name: Path(f"{name}.nii.gz").read_bytes() for name in ("in", "smooth")}
    reply = post(server, "flow-invert", flow=files["smooth"]).raise_for_status()
    assert reply.headers["content-disposition"].endswith('.nii.gz"')
    Path("inverse.nii.gz").write_bytes(reply.content)
    inverse = Itk.ReadImage("inverse.nii.gz")
    id = post(server, "flow-invert", flow=files["smooth"], store=True).json()["id"]
    for _ in range(2):  # The second has the first one's plan.
        assert post(server, "flow-resize", field_id=id).content == reply.content
    Path("out.nii.gz").write_bytes(post(server, "warp", image=files["in"], field_id=id).content)
    assert_same(Itk.ReadImage("out.nii.gz"), resampled(image, inverse), atol=1e-5)
    array = np.load(io.BytesIO(post(server, "flow-resize", field_id=id, format="npy").content))
    assert_array_equal(array, values_of(inverse), strict=True)


def test_the_command_line_on_every_backend(each_server):
    Path("fields").mkdir()
    flow = smooth("fields/a.nii.gz", shape=(3, 4, 5), height=0.4)
    for command in (
        "flow-invert fields -o back",
        "flow-compose back/a.nii.gz fields/a.nii.gz -o 0.nii",
    ):
        app(f"{command} --url {each_server.url}".split(), standalone_mode=False)
    assert_same(Itk.ReadImage("0.nii"), flow - flow, atol=2e-4)
    assert nibabel.load("0.nii").shape == (5, 4, 3, 1, 3)


def test_the_sdk_never_takes_millimetres_for_pixels(client):
    smooth(shape=(5, 6))
    bare = client.flow_invert("smooth.nii.gz", format="npy")
    refusals = [
        ("without its grid", lambda: client.warp(noise((5, 6)), bare)),
        ("without its grid", lambda: bare.save("out.nii")),
        ("millimetres", lambda: client.flow_invert("smooth.nii.gz").save("out.flo")),
        ("in pixels", lambda: client.flow_invert(bare.numpy()).save("out.nii")),
    ]
    for words, refused in refusals:
        with pytest.raises(gridwarp.InvalidInputError, match=words):
            refused()


FLAT, SOLID = (nifti_file(noise((4, 5, n - 1, 1, n), "f4"), intent_code=1007) for n in (2, 3))


@pytest.mark.parametrize(
    ("form", "code", "words"),
    [
        ({"then": SOLID}, "invalid_field", "a 2-D field and `then` a 3-D one"),
        ({"then": FLAT, "vector_order": "yx"}, "invalid_option", "Leave out `vector_order`"),
        ({"then": FLAT, "disparity": "left"}, "invalid_option", "Leave out `disparity`"),
    ],
)
def test_what_does_not_fit_a_nifti_field_is_named(server, form, code, words):
    reply = post(server, "flow-compose", flow=FLAT, **form)
    assert_problem(reply, 422, code)
    assert words in reply.json()["detail"]
