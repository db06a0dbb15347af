"""NIfTI images and fields, compared with SimpleITK."""

import gzip
import json

import nibabel
import numpy as np
import pytest
import SimpleITK as Itk
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp
from gridwarp._cli.commands import app
from gridwarp_service.formats import probe_image
from tests.service.formats.awkward import nifti_file
from tests.service.formats.files import noise
from tests.service.forms import assert_problem, post

VECTORS = noise((4, 5, 6, 1, 3), np.float32)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scan(name, values, spacing, origin, angles, is_vector=False):
    image = Itk.GetImageFromArray(values, is_vector)
    axes = image.GetDimension()
    turn = (
        Itk.Euler3DTransform((0, 0, 0), *angles)
        if axes == 3
        else Itk.Euler2DTransform((0, 0), angles[2])
    )
    image.SetSpacing(spacing[:axes])
    image.SetOrigin(origin[:axes])
    image.SetDirection(turn.GetMatrix())
    Itk.WriteImage(image, name)
    return Itk.ReadImage(name)


def oblique(name="in.nii.gz", dtype=np.float32, shape=(9, 12, 14)):
    return scan(name, noise(shape, dtype), (0.8, 1.3, 2.5), (-4, 7, 2), (0.2, -0.1, 0.4))


def field(name="warp.nii.gz", shape=(8, 10, 11)):
    vectors = 3 * noise((*shape, len(shape)), np.float64) - 1
    return scan(name, vectors, (1.1, 1.5, 2.2), (-6, 6, 3), (0.1, 0, 0.5), is_vector=True)


def resampled(image, vectors, how=Itk.sitkLinear, fill=0):
    return Itk.Resample(
        image, vectors, Itk.DisplacementFieldTransform(Itk.Image(vectors)), how, fill
    )


def assert_same(found, expected, atol=1e-6):
    for name in ("Origin", "Direction", "Spacing", "Size"):
        assert_allclose(*(getattr(each, f"Get{name}")() for each in (found, expected)), atol=1e-5)
    assert found.GetPixelID() == expected.GetPixelID()
    assert_allclose(*map(Itk.GetArrayFromImage, (found, expected)), rtol=0, atol=atol)


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz"])
def test_an_oblique_scan_by_a_field_on_another_grid(client, name, axes):
    image, vectors = oblique(shape=(9, 12, 14)[-axes:]), field(shape=(8, 10, 11)[-axes:])
    expected = resampled(image, vectors, fill=-5)
    result = client.warp("in.nii.gz", "warp.nii.gz", fill=-5, mask=True)
    result.save(name)
    assert_same(Itk.ReadImage(name), expected)
    assert nibabel.load(name).shape == expected.GetSize()
    assert_array_equal(result.mask, Itk.GetArrayFromImage(expected) != -5)
    assert (0.2 < result.mask.mean() < 0.9, result.warnings) == (True, [])


def test_labels_by_a_stored_field_each_in_its_own_space(client):
    images = (
        oblique("a.nii", np.int16),
        scan("b.nii", noise((9, 9, 9), "u4"), (2, 2, 2), (-9, 3, 1), (0, 0, 0)),
    )
    vectors, stored = field(), client.store_field("warp.nii.gz")
    results = client.warp(["a.nii", "b.nii"], stored, mode="nearest", format="nifti")
    for image, result in zip(images, results, strict=True):
        result.save("out.nii.gz")
        expected = resampled(image, vectors, Itk.sitkNearestNeighbor)
        assert_same(Itk.ReadImage("out.nii.gz"), expected, atol=0)
        assert_array_equal(result.numpy(), Itk.GetArrayFromImage(expected), strict=True)


def test_the_command_line_on_every_backend(each_server):
    image, vectors = oblique(), field(shape=(3, 4, 5))
    app(
        f"warp in.nii.gz warp.nii.gz -o out.nii --url {each_server.url}".split(),
        standalone_mode=False,
    )
    assert_same(Itk.ReadImage("out.nii"), resampled(image, vectors))
    assert nibabel.load("out.nii").shape == (5, 4, 3)


def test_niftis_own_displacements_are_in_ras(client):
    image, _ = oblique(), field()
    (written := nibabel.load("warp.nii.gz")).header.set_intent("displacement vector")
    written.to_filename("ras.nii")
    client.warp("in.nii.gz", "ras.nii").save("out.nii")
    assert_same(Itk.ReadImage("out.nii"), resampled(image, Itk.ReadImage("ras.nii")))


@pytest.mark.parametrize(
    ("shift", "options", "expected"),
    [
        (0.4, {}, [10, 16, 26]),
        (0.6, {}, [0, 14, 24]),
        (0.4, {"padding": "zeros"}, [6, 16, 26]),
        (0.5, {"mode": "nearest"}, [10, 20, 30]),
        (0.5, {"mode": "nearest", "ties": "even"}, [10, 10, 30]),
    ],
)
def test_edges_and_ties_are_itks_unless_given(client, shift, options, expected):
    row = nifti_file(np.float32([[10], [20], [30]]))
    result = client.transform(row, [1, 0, shift, 0, 1, 0], **options)
    assert_allclose(result.numpy(), [expected], atol=1e-5)


def test_a_gradient_stops_at_itks_edge(client):
    row, grad = nifti_file(np.float32([[10], [20], [30]])), np.ones((1, 3), np.float32)
    gradients = client.backward("transform", row, [1, 0, 0.75, 0, 1, 0], grad=grad)
    assert_allclose(gradients["image"], [[0.75, 1, 0.25]])


def middle(image):
    return image.TransformContinuousIndexToPhysicalPoint([(n - 1) / 2 for n in image.GetSize()])


@pytest.mark.parametrize(
    ("spacing", "size"),
    [
        (0.7, (16, 22, 32)),
        (2, (6, 8, 11)),
        ((1.7, 1.3, 7.5), (7, 12, 3)),
        ((2, 2, 1e6), (6, 8, 1)),
        (1.9, (6, 8)),
    ],
)
def test_spacing_is_exact_about_the_middle(client, spacing, size):
    image = oblique(shape=(9, 12, 14)[-len(size) :])
    client.resize("in.nii.gz", spacing=spacing, antialias=False).save("out.nii")
    found = Itk.ReadImage("out.nii")
    assert found.GetSize() == size
    assert_array_equal(found.GetSpacing(), np.float32(spacing))
    assert_allclose(middle(found), middle(image), atol=1e-4)
    assert_same(found, Itk.Resample(image, found), atol=1e-5)


def ramps(sides, spacing):
    """Make a scan whose three channels are each voxel's own x, y and z."""
    values = np.moveaxis(np.indices(sides, np.float32), 0, -1)[:, :, :, np.newaxis]
    return nifti_file(values, np.diag([*spacing, 1]))


def test_spacing_samples_where_its_matrix_says_on_every_backend(each_server):
    with gridwarp.Client(each_server.url) as client:
        image = ramps((7, 6, 5), (1, 1.5, 2.5))
        result = client.resize(image, spacing=2.6, antialias=False, return_matrix=True)
    places, matrix = result.numpy(), result.matrix[0]
    assert_allclose(matrix.diagonal(), [1 / 2.6, 1.5 / 2.6, 2.5 / 2.6, 1])
    voxels = np.moveaxis(np.indices(places.shape[:3])[::-1], 0, -1)
    expected = (voxels - matrix[:3, 3]) / matrix.diagonal()[:3]
    assert_allclose(places, expected.clip(0, (6, 5, 4)), atol=1e-5)


def test_spacing_rounds_every_tie_up(client):
    picked = client.resize(ramps((32, 1, 1), (0.5, 3, 3)), spacing=3, mode="nearest").numpy()
    assert_array_equal(picked[0, 0, :, 0], [4, 10, 16, 22, 28])


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos", "area"])
def test_spacing_is_antialiased_and_keeps_a_level(client, mode):
    stripes = np.float32(np.indices((41, 7, 7))[0] % 2)
    found = client.resize(nifti_file(stripes), spacing=3.9, mode=mode).numpy()
    assert found.shape == (2, 2, 11)
    assert_allclose(found[..., 1:-1], 0.5, atol=0.03)
    level = client.resize(nifti_file(np.ones_like(stripes)), spacing=3.9, mode=mode).numpy()
    assert_allclose(level, 1, atol=1e-6)


def test_an_axis_that_has_the_spacing_is_copied(client):
    values = noise((5, 6, 7), np.float32)
    values[2] = np.nan
    image = nifti_file(values, np.diag([0.8, 0.9999999, 1, 1]))
    assert_array_equal(client.resize(image, spacing=(0.8, 1, 1)).numpy(), values.T)
    holes = np.isnan(client.resize(image, spacing=(0.8, 1, 2)).numpy())
    assert_array_equal(holes, np.broadcast_to(np.arange(5) == 2, (4, 6, 5)))


def test_the_gradient_of_spacing_is_its_adjoint(client):
    values, grad = noise((7, 6, 5), np.float64), noise((3, 3, 4), np.float64)
    result = client.resize(nifti_file(values), spacing=1.9).numpy()
    back = client.backward("resize", nifti_file(values), spacing=1.9, grad=grad)["image"]
    assert_allclose(np.vdot(back, values.T), np.vdot(result, grad))


def test_a_result_is_the_next_calls_scan(client):
    image, vectors = oblique(), field()
    client.warp(client.resize("in.nii.gz", scale=1), "warp.nii.gz").save("out.nii")
    assert_same(Itk.ReadImage("out.nii"), resampled(image, vectors), atol=1e-5)


AFFINE = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, -3, 9], [0, 0, 0, 1]])
QFORM = {"qform_code": 1, "quatern_b": 0, "quatern_c": 0.6, "quatern_d": 0, "qoffset_x": 40}
VALUES = noise((4, 5, 6), np.int16)
FILES = {
    "plain": nifti_file(VALUES, AFFINE),
    "gzipped in two members": gzip.compress((one := nifti_file(VALUES))[:99])
    + gzip.compress(one[99:]),
    "scaled": nifti_file(VALUES, AFFINE, scl_slope=0.5, scl_inter=-1024),
    "slope of 0": nifti_file(VALUES, AFFINE, scl_slope=0, scl_inter=0),
    "big-endian": nibabel.Nifti1Image(
        VALUES, AFFINE, nibabel.Nifti1Header(endianness=">"), dtype=">i2"
    ).to_bytes(),
    "qform first": nifti_file(VALUES, AFFINE, sform_code=2, **QFORM),
    "the scanner's sform first": nifti_file(VALUES, AFFINE, sform_code=1, **QFORM),
    "neither": nifti_file(VALUES, AFFINE, sform_code=0, qform_code=0),
    "metres": nifti_file(VALUES, AFFINE, xyzt_units=1),
    "one slice": nifti_file(VALUES[..., :1], AFFINE),
    "one volume": nifti_file(VALUES[..., None], AFFINE),
    "series": nifti_file(
        noise((4, 5, 6, 2), np.uint8), AFFINE, pixdim=[-1, 1.5, 2, 3, 0.7, 1, 1, 1]
    ),
    "vectors": nifti_file(VECTORS, AFFINE, intent_code=1007),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_copy_is_what_simpleitk_reads(server, tmp_path, kind):
    name = "in.nii.gz" if "gzipped" in kind else "in.nii"
    (tmp_path / name).write_bytes(FILES[kind])
    reply = post(server, "resize", image=FILES[kind], scale=1).raise_for_status()
    (tmp_path / f"out.{name}").write_bytes(reply.content)
    assert_same(Itk.ReadImage(f"out.{name}"), expected := Itk.ReadImage(name), atol=0)
    with gridwarp.Client(server.url) as client:
        assert_array_equal(
            client.resize(name, scale=1).numpy(), Itk.GetArrayFromImage(expected), strict=True
        )


def test_version_2_and_rgb():
    second = probe_image(nifti_file(VALUES, AFFINE, nibabel.Nifti2Image))
    assert_array_equal(second.load()[0, 0], VALUES.T)
    assert_array_equal(second.scan.grid.sform, AFFINE)
    colours = noise((4, 5, 6, 3))
    rgb = nifti_file(colours.view([(name, "u1") for name in "RGB"])[..., 0])
    assert_array_equal(probe_image(rgb).load()[0], colours.T)


@pytest.mark.parametrize(
    ("flow", "named"),
    [
        (nifti_file(VECTORS[..., 0, :], intent_code=2006), "FSL's warps"),
        (nifti_file(VECTORS[..., 0, :]), "FSL's and MRtrix's"),
        (nifti_file(VECTORS, intent_code=1007, intent_name="NREG_TRANS"), "NiftyReg"),
        (nifti_file(VECTORS, intent_code=1007, intent_name="Mapping"), "SPM"),
        (nifti_file(VECTORS), "no intent"),
    ],
    ids=range(5),
)
def test_other_tools_fields_are_refused_by_name(server, flow, named):
    reply = post(server, "warp", image=FILES["plain"], flow=flow)
    assert_problem(reply, 415, "unsupported_format")
    assert named in reply.json()["detail"]


@pytest.mark.parametrize(
    ("route", "form"),
    [
        ("warp", {"image": VALUES, "layout": "DHW", "flow": FILES["vectors"]}),
        ("splat", {"image": FILES["plain"], "flow": FILES["vectors"]}),
        ("remap", {"image": FILES["plain"], "map": FILES["vectors"]}),
        ("flow-compose", {"flow": FILES["vectors"], "then": VECTORS[..., 0, :]}),
        ("flow-compose", {"flow": VECTORS[..., 0, :], "then": FILES["vectors"]}),
        ("flow-invert", {"flow": FILES["vectors"], "format": "flo"}),
        ("flow-invert", {"flow": VECTORS[..., 0, :], "format": "nifti"}),
        ("resize", {"image": VALUES[0], "spacing": json.dumps([1])}),
    ],
)
def test_millimetres_are_never_taken_for_pixels(server, route, form):
    reply = post(server, route, **form)
    assert (reply.status_code, "millimetres" in reply.text) == (422, True)


def test_a_gzipped_file_is_judged_by_its_header(server):
    huge = nifti_file(np.zeros((2, 2, 2), np.uint8), dim=[3, 2000, 2000, 500, 1, 1, 1, 1])
    reply = post(server, "resize", image=gzip.compress(huge + noise(2**21).tobytes()), scale=1)
    assert_problem(reply, 413, "too_large")
    whole = gzip.compress(FILES["plain"])
    for broken in (whole[:-30], whole[:-6] + bytes(2) + whole[-4:], gzip.compress(huge)):
        assert_problem(post(server, "resize", image=broken, scale=1), 422, "damaged_file")
