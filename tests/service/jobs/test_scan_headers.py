"""What a NIfTI's header says stays true of the result: its place, its meaning and its timing."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as Itk
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from numpy.testing import assert_allclose, assert_array_equal

import gridwarp
from gridwarp._cli.commands import app
from tests.service.formats.awkward import nifti_file
from tests.service.formats.files import noise
from tests.service.forms import assert_problem, post
from tests.service.jobs.test_scans import field, middle, resampled, scan

SIDES = 8, 7, 6
LABELS = np.random.default_rng(0).choice(np.int16([0, 2, 41]), SIDES)
FLOW = np.float32(2 * noise((*SIDES[::-1], 3), np.float32) - 1)
PLACES = FLOW + np.float32(np.moveaxis(np.indices(SIDES[::-1])[::-1], 0, -1))
OPS = {
    "resize": {"spacing": 0.7},
    "transform": {"matrix": [[0.6, 0.2, 0, 1], [-0.2, 0.6, 0, 1], [0, 0, 0.7, 0.3]]},
    "warp": {"flow": FLOW},
    "remap": {"map": PLACES},
    "grid_sample": {"grid": FLOW},
    "splat": {"flow": FLOW},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(file):
    return nibabel.Nifti1Image.from_bytes(file)


def saved(result):
    result.save("out.nii")
    return opened(Path("out.nii").read_bytes())


def values_of(image):
    return set(np.unique(image.dataobj).tolist())


@pytest.mark.parametrize("intent", [1002, 1003])
@pytest.mark.parametrize("op", OPS)
def test_labels_are_never_blended_unless_asked(client, op, intent):
    labels, call = nifti_file(LABELS, intent_code=intent), getattr(client, op)
    found = saved(call(labels, **OPS[op]))
    assert (values_of(found), found.header["intent_code"]) == ({0, 2, 41}, intent)
    assert found.get_data_dtype() == np.int16
    blended = saved(call(labels, **OPS[op], mode="bilinear"))
    assert (len(values_of(blended)) > 3, blended.header["intent_code"]) == (True, 0)


def test_labels_by_a_field_are_itks_nearest(client):
    Path("labels.nii").write_bytes(nifti_file(LABELS, np.diag([-2, -3, 2, 1]), intent_code=1002))
    expected = resampled(Itk.ReadImage("labels.nii"), field(), Itk.sitkNearestNeighbor)
    found = client.warp("labels.nii", "warp.nii.gz").numpy()
    assert_array_equal(found, Itk.GetArrayFromImage(expected))
    assert found.any()


def test_each_image_of_a_call_has_its_own_default(client):
    images = [nifti_file(LABELS, intent_code=code) for code in (0, 1002)]
    plain, labels = (saved(each) for each in client.resize(images, scale=1.5))
    assert (len(values_of(plain)) > 3, values_of(labels)) == (True, {0, 2, 41})


def test_labels_stay_labels_over_rest_the_command_line_and_a_second_call(server, client):
    labels = nifti_file(LABELS, intent_code=1002)
    Path("in.nii.gz").write_bytes(gzip.compress(labels))
    app(
        f"resize in.nii.gz -o cli.nii --scale 1.3 --url {server.url}".split(), standalone_mode=False
    )
    for found in (
        opened(post(server, "resize", image=labels, scale=1.3).content),
        nibabel.load("cli.nii"),
        saved(client.resize(client.resize(labels, scale=1.3), scale=1.3)),
    ):
        assert (values_of(found), found.header.get_intent()[0]) == ({0, 2, 41}, "label")


def test_of_labels_that_land_together_the_greatest_or_the_heaviest_wins(client):
    rows = np.int16([[2], [41], [0]]), np.int16([[7], [0], [3]])
    images = [nifti_file(row, intent_code=1002) for row in rows]
    flow = np.float32([[[1, 0], [0, 0], [-1, 0]]])
    found = [each.numpy().tolist() for each in client.splat(images, flow)]
    assert found == [[[0, 41, 0]], [[0, 7, 0]]]
    heaviest = client.splat(images[0], flow, weight=np.float32([[3, 1, 2]]))
    assert heaviest.numpy().tolist() == [[0, 2, 0]]
    mean = saved(client.splat(images[0], flow, reduce="average"))
    assert (values_of(mean), mean.header["intent_code"]) == ({0, 14}, 0)


@pytest.mark.parametrize("op", ["warp", "splat"])
def test_a_label_maps_gradient_is_that_of_its_result(client, op):
    labels, grad = nifti_file(np.float64(LABELS), intent_code=1002), noise(SIDES[::-1], "f8")
    result = getattr(client, op)(labels, FLOW).numpy()
    gradients = client.backward(op, labels, FLOW, grad=grad)
    assert_allclose(np.vdot(gradients["image"], LABELS.T), np.vdot(result, grad))
    assert not gradients["flow"].any()


def test_labels_have_no_align_corners(server):
    labels = nifti_file(LABELS, intent_code=1002)
    reply = post(server, "resize", image=labels, scale=2, align_corners=True)
    assert_problem(reply, 422, "invalid_option")
    assert "label map" in reply.json()["detail"]


@pytest.mark.parametrize("order", "<>")
def test_of_the_extensions_a_label_table_stays(client, order):
    table = b'<CaretExtension><Label Key="41">white matter</Label></CaretExtension>'
    image = nibabel.Nifti1Image(LABELS, np.eye(4), nibabel.Nifti1Header(endianness=order))
    image.header.set_intent("label")
    for code, content in {"afni": b"IJK_TO_DICOM", "caret": table}.items():
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(code, content))
    found = saved(client.resize(gzip.compress(image.to_bytes()), scale=2))
    assert [(each.get_code(), each.content) for each in found.header.extensions] == [(30, table)]
    assert values_of(found) == {0, 2, 41}
    assert not saved(client.resize(image.to_bytes(), scale=2, mode="area")).header.extensions


MEANING = {
    "intent_code": 3,
    "intent_p1": 12,
    "intent_name": b"contrast",
    "cal_min": -4,
    "cal_max": 6,
    "aux_file": b"hot.lut",
    "descrip": b"SPM{T_[12.0]} \xb5",
}


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(
    ("op", "options", "is_kept"),
    [
        ("resize", {"scale": 2}, True),
        ("splat", {"flow": FLOW}, True),
        ("splat", {"flow": FLOW, "reduce": "sum"}, False),
        ("resize", {"scale": 2, "std": 3}, False),
        ("resize", {"scale": 2, "range": (0, 1), "format": "nifti"}, False),
    ],
)
def test_what_the_values_mean_stays_while_it_is_true(client, op, options, is_kept, kind):
    image = nifti_file(noise(SIDES, np.float32), kind=kind, **MEANING)
    header = saved(getattr(client, op)(image, **options)).header
    found = {name: header[name].item() for name in MEANING}
    assert found == MEANING if is_kept else not any(found.values())


def test_a_resized_field_points_where_it_did(client):
    vectors = np.broadcast_to(np.float32([1, 2, 0]), (*SIDES, 1, 3))
    image, flow = nifti_file(noise(SIDES, np.float32)), nifti_file(vectors, intent_code=1006)
    copy = client.resize(flow, scale=1)
    assert_array_equal(client.warp(image, copy).numpy(), client.warp(image, flow).numpy())
    foreign = client.resize(nifti_file(vectors, intent_code=1007, intent_name="NREG"), scale=1)
    with pytest.raises(gridwarp.UnsupportedFormatError, match="NiftyReg"):
        client.warp(image, foreign)


@pytest.mark.parametrize("sides", [(4, 5), (4, 5, 6), (4, 5, 6, 2)])
@pytest.mark.parametrize("names", ["RGB", "RGBA"])
def test_colour_stays_colour(client, names, sides):
    colours = noise((*sides, len(names))) | 128
    stored = colours.view([(name, "u1") for name in names])[..., 0]
    result = client.resize(nifti_file(stored), scale=1, format="nifti")
    assert_array_equal(saved(result).dataobj, stored, strict=True)
    assert_array_equal(result.numpy(), np.moveaxis(colours.T, 0, -1))


def test_time_stays_and_slice_timing_while_the_slices_do(client):
    timing = {"dim_info": 57, "slice_code": 3, "slice_end": 5, "slice_duration": 250}
    pixdim = [1, 1, 1, 1, 1500, 1, 1, 1]
    series = nifti_file(noise((*SIDES, 2)), xyzt_units=18, pixdim=pixdim, toffset=40, **timing)
    for result, is_kept in (
        (client.resize(series, spacing=(2, 2, 1)), True),
        (client.resize(series, spacing=2), False),
        (client.warp(series, FLOW), False),
    ):
        header = saved(result).header
        assert header.get_xyzt_units() == ("mm", "msec")
        assert (header["pixdim"][4], header["toffset"]) == (1500, 40)
        assert {name: header[name] for name in timing} == {
            name: value * is_kept for name, value in timing.items()
        }


def seeded(seed, values, codes, **fields):
    """Make a file near the origin, whose qform, sform and `pixdim` all disagree."""
    random = np.random.default_rng(seed)
    unit, per_millimetre = [(2, 1), (0, 1), (1, 1e-3), (3, 1e3)][seed % 4]
    header = nibabel.Nifti1Header()
    for set_form, code in zip((header.set_qform, header.set_sform), codes, strict=True):
        linear = euler2mat(*random.uniform(-0.5, 0.5, 3)) * random.choice([-1, 1], 3)
        linear *= random.uniform(1, 3, 3)
        origin = random.uniform(-1, 1, 3) - linear @ [3.5, 3, 2.5 * (values.shape[2:3] > (1,))]
        set_form(from_matvec(linear * per_millimetre, origin * per_millimetre), code)
    if seed % 3 == 1 and codes[0]:
        header["srow_x"][1] += 0.3 * per_millimetre
    names = [name for name in header if name.startswith(("q", "sform", "srow", "pixdim"))]
    return nifti_file(values, **{name: header[name] for name in names}, xyzt_units=unit, **fields)


CODES = [(0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 1), (1, 4)]


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("codes", CODES, ids=str)
def test_a_field_lands_where_itk_puts_it(server, codes, axes):
    values = 1 + noise(SIDES[:axes], np.float32)
    vectors = 2 * noise((*SIDES[:axes], *[1] * (4 - axes), axes), np.float64) - 1
    shares = []
    for seed, of_field in enumerate(CODES):
        image = seeded(seed, values, codes)
        flow = seeded(100 + seed + sum(codes), vectors, of_field, intent_code=1007)
        reply = post(server, "warp", image=image, flow=flow).raise_for_status()
        for name, file in {"image": image, "flow": flow, "out": reply.content}.items():
            Path(f"{name}.nii").write_bytes(file)
        expected = resampled(Itk.ReadImage("image.nii"), Itk.ReadImage("flow.nii"))
        found = Itk.ReadImage("out.nii")
        assert_allclose(*map(Itk.GetArrayFromImage, (found, expected)), atol=1e-4)
        assert_allclose(middle(found), middle(expected), atol=1e-5)
        for name in ("get_qform", "get_sform"):
            ours, its = (getattr(opened(each), name)(coded=True) for each in (reply.content, flow))
            np.testing.assert_equal(ours, its)
        shares.append(Itk.GetArrayFromImage(expected).astype(bool).mean())
    assert np.mean(shares) > 0.05


@pytest.mark.parametrize(
    "fields",
    [
        {"qform_code": qform_code, "sform_code": sform_code, "pixdim": [1, *pixdim, 1, 1, 1, 1]}
        for qform_code, sform_code in [(0, 0), (1, 0), (0, 2)]
        for pixdim in [(-1.5, 2, 3), (0, np.nan, 3)]
    ]
    + [{"qform_code": 1, "srow_x": [1, 0, 0, 0]}],
)
def test_an_odd_header_is_read_as_itk_reads_it(client, fields):
    image = nifti_file(1 + noise(SIDES, np.float32), np.diag([-1, -1, 1, 1]), **fields)
    Path("in.nii").write_bytes(image)
    vectors = scan("warp.nii.gz", np.float64(FLOW), (2, 2, 2), (-6, 0, 0), (0, 0, 0), True)
    expected = Itk.GetArrayFromImage(resampled(Itk.ReadImage("in.nii"), vectors))
    assert_allclose(client.warp("in.nii", "warp.nii.gz").numpy(), expected, atol=1e-5)
    assert expected.any()


@pytest.mark.parametrize("codes", CODES[1:], ids=str)
@pytest.mark.parametrize("options", [{"spacing": 1.7}, {"width": 5}], ids=str)
def test_a_resize_is_in_place_under_both_affines(client, options, codes):
    for seed in range(4):
        before = opened(file := seeded(seed, noise(SIDES), codes))
        result = client.resize(file, **options, return_matrix=True)
        after = saved(result)
        assert (after.header["qform_code"], after.header["sform_code"]) == codes
        assert after.header.get_xyzt_units() == before.header.get_xyzt_units()
        for name in ("get_qform", "get_sform"):
            old, new = (getattr(each.header, name)() for each in (before, after))
            assert_allclose(np.linalg.inv(new) @ old, result.matrix[0], atol=1e-5)
        if "spacing" in options:
            assert_allclose(Itk.ReadImage("out.nii").GetSpacing(), 1.7, rtol=1e-7)


def test_a_scan_with_no_affine_gains_one_only_if_its_origin_moves(client):
    Path("in.nii").write_bytes(nifti_file(noise(SIDES), sform_code=0))
    assert saved(client.warp("in.nii", FLOW)).header["qform_code"] == 0
    assert saved(client.resize("in.nii", spacing=2)).header["qform_code"] == 1
    assert_allclose(middle(Itk.ReadImage("out.nii")), middle(Itk.ReadImage("in.nii")))


def test_a_skewed_sform_alone_stays_skewed(client):
    tilted = from_matvec(np.array([[1, 0, 0], [0, 1, 3], [0, 0, 4]]))
    found = saved(client.resize(nifti_file(noise(SIDES), tilted, pixdim=[1] * 8), spacing=1))
    assert_allclose(found.affine[:3, :3], tilted[:3, :3] / [1, 1, 5], atol=1e-6)


def test_an_affine_that_makes_no_sense_gives_way_to_the_other(server):
    for fields, codes in (
        ({"qform_code": 1, "srow_x": 0}, (1, 0)),
        ({"qform_code": 1, "qoffset_x": np.nan}, (0, 2)),
    ):
        reply = post(server, "resize", image=nifti_file(LABELS, **fields), scale=2)
        header = opened(reply.content).header
        assert (header["qform_code"], header["sform_code"]) == codes
    reply = post(server, "resize", image=nifti_file(LABELS, srow_x=0), scale=2)
    assert_problem(reply, 422, "damaged_file")


def test_an_intercept_that_is_no_number_is_zero(client):
    image = nifti_file(LABELS, scl_slope=2, scl_inter=np.nan)
    assert_array_equal(client.resize(image, scale=1).numpy(), 2 * LABELS.T)
