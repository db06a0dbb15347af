import io

import h5py
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from gridwarp import InvalidInputError, UnsupportedFormatError
from gridwarp_service.formats import probe_field, probe_weight
from tests.service.formats.files import (
    flo_file,
    hdf5_file,
    kitti_file,
    noise,
    npy_file,
    npz_file,
    pfm_file,
    pil_file,
    png_file,
    read_field,
    tiff_file,
)

SIZE = (5, 7)
FLOW = (noise((*SIZE, 2), np.int16) / 64).astype(np.float32)
FLOW[1, 2] = np.nan
PLANES = FLOW.transpose(2, 0, 1).copy()
PADDED = np.dstack([FLOW, np.zeros(SIZE)])
FILES = {
    "flo": flo_file(FLOW),
    "KITTI": kitti_file(FLOW),
    "PFM": pfm_file(PADDED, -0.003922),
    "big-endian PFM": pfm_file(PADDED, 2.0),
    "Windows PFM": pfm_file(PADDED, newline="\r\n"),
    "flo5": hdf5_file(flow=FLOW.astype(">f4"), valid=np.ones(SIZE, bool)),
    "components": npz_file(v=PLANES[1], u=np.asfortranarray(PLANES[0])),
    "safetensors": safetensors.numpy.save({"flow": PLANES[None], "extra": noise(3)}),
    "TIFF samples": tiff_file(FLOW, planarconfig="contig"),
    "TIFF pages": tiff_file(PLANES, metadata=None),
    "TIFF array": tiff_file(FLOW),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_flow(name):
    assert_array_equal(read_field(FILES[name], SIZE), FLOW[None], strict=True)


@pytest.mark.parametrize("name", ["KITTI", "PFM", "components", "TIFF pages"])
def test_field_can_be_probed_before_its_image(name):
    early = probe_field(memoryview(FILES[name]), "field", image_size=None)
    assert_array_equal(probe_field(early.encoded, "flow", image_size=SIZE).load(), FLOW[None])


@pytest.mark.parametrize(
    "content",
    [
        png_file(np.uint16([[[0], [384]], [[256], [1]]])),
        pfm_file(np.array([[np.nan, 1.5], [1, 2**-8]])),
    ],
    ids=["KITTI", "PFM"],
)
def test_disparity(content):
    assert_array_equal(read_field(content, (2, 2)), [[[[np.nan], [1.5]], [[1], [2**-8]]]])


def test_pfm_whose_first_value_looks_like_a_space():
    values = np.frombuffer(b"\n \x80\x3f", "<f4").reshape(1, 1)
    assert read_field(pfm_file(values), (1, 1)).item() == values.item()


def test_components_of_a_volumes_flow():
    u, v, w = noise((3, 4, *SIZE), np.float32)
    field = read_field(npz_file(u=u, v=v, w=w), (4, *SIZE))
    assert_array_equal(field, np.stack([u, v, w], axis=-1)[None])


def test_opencv_maps_are_a_map_and_never_a_flow():
    content = npz_file(map_x=PLANES[0], map_y=PLANES[1])
    assert_array_equal(read_field(content, SIZE, "map"), FLOW[None])
    with pytest.raises(UnsupportedFormatError, match="Send it to remap"):
        read_field(content, SIZE)


def test_field_key_chooses_among_arrays():
    content = npz_file(forward=FLOW, backward=-FLOW)
    assert_array_equal(read_field(content, SIZE, field_key="backward"), -FLOW[None])
    with pytest.raises(UnsupportedFormatError, match="`field_key`"):
        read_field(content, SIZE)


def test_vector_axis_settles_a_doubtful_shape():
    array = noise((2, 2, 2), np.float32)
    with pytest.raises(InvalidInputError, match="Set `vector_axis`"):
        read_field(npy_file(array), (2, 2))
    first, last = (read_field(npy_file(array), (2, 2), vector_axis=at) for at in ("first", "last"))
    assert_array_equal(first[0], array.transpose(1, 2, 0))
    assert_array_equal(last[0], array)
    assert_array_equal(read_field(npy_file(array * 0), (2, 2)), np.zeros((1, 2, 2, 2)))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((pil_file(noise((*SIZE, 3)), kind), "visualisation") for kind in ("PNG", "JPEG", "TIFF")),
        (npy_file(noise((*SIZE, 3))), "visualisation"),
        (png_file(noise((*SIZE, 3), np.uint16)), "not a KITTI flow"),
        (pfm_file(noise((*SIZE, 3), np.float32)), "third channel varies"),
        (tiff_file(noise(SIZE, np.uint16)), "a picture of uint16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_picture_is_not_a_flow(content, words):
    with pytest.raises(UnsupportedFormatError, match=f"^`flow` .*{words}"):
        read_field(content, SIZE)


def test_hdf5_cannot_lead_to_another_file(tmp_path):
    (tmp_path / "raw").write_bytes(FLOW.tobytes())
    (tmp_path / "other.h5").write_bytes(hdf5_file(flow=FLOW))
    file = io.BytesIO()
    with h5py.File(file, "w") as archive:
        outside = [(str(tmp_path / "raw"), 0, FLOW.nbytes)]
        archive.create_dataset("raw", FLOW.shape, FLOW.dtype, external=outside)
        archive["flow"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "flow")
    with pytest.raises(UnsupportedFormatError, match="no arrays"):
        read_field(file.getvalue(), SIZE)


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 1), (1, 5, 7), (2, 5, 7), (2, 1, 5, 7)])
def test_weight_has_one_value_for_each_pixel(shape):
    weight = probe_weight(memoryview(npy_file(noise(shape))), "weight", SIZE)
    assert_array_equal(weight.load(), noise(shape).reshape(-1, *SIZE, 1), strict=True)
