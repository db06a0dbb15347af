import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from gridwarp import InvalidInputError, UnsupportedFormatError
from gridwarp_service.formats import probe_field, probe_image
from tests.service.formats.files import (
    flo_file,
    noise,
    npy_file,
    npz_file,
    read_field,
    read_image,
    read_pixels,
)

WRITERS = {
    "npy": npy_file,
    "npz": lambda array: npz_file(anything=array),
    "deflated": lambda array: npz_file(np.savez_compressed, anything=array),
}
NCHW = noise((2, 3, 5, 7))
FLOW = noise((5, 7, 2), np.float32)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", "i2", "i4", "i8", "f2", ">f4", "f8"])
def test_values_arrive_in_native_form(dtype, order, writer):
    array = np.asarray(noise((5, 7, 3), dtype), order=order)
    assert_array_equal(
        read_pixels(WRITERS[writer](array)), array.astype(array.dtype.name), strict=True
    )


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i8", "f2", "f4", "f8", ml_dtypes.bfloat16])
def test_safetensors_values_are_usable_where_they_lie(dtype):
    array = noise((5, 7, 3), dtype)
    content = memoryview(safetensors.numpy.save({"x": array}, {"format": "pt"}))
    image = probe_image(content)
    assert_array_equal(
        image.in_file_layout(image.view(content[image.offset :])), array, strict=True
    )
    assert_array_equal(image.in_file_layout(image.load()), array, strict=True)


@pytest.mark.parametrize("write", [lambda arrays: npz_file(**arrays), safetensors.numpy.save])
def test_image_key_chooses_among_arrays(write):
    content = write({"left": NCHW, "right": ~NCHW})
    assert_array_equal(read_image(content, image_key="right"), ~NCHW)
    with pytest.raises(UnsupportedFormatError, match=r"'left', 'right'.*`image_key`"):
        read_image(content)
    with pytest.raises(InvalidInputError, match="Did you mean `right`"):
        read_image(content, image_key="rigth")


def test_npz_of_several_megabytes():
    array = noise((700, 501, 3), np.float32)
    assert_array_equal(read_pixels(npz_file(image=array)), array)


@pytest.mark.parametrize(
    ("stored", "layout", "expected"),
    [
        (NCHW[0, 0], None, NCHW[:1, :1]),
        (NCHW[0], None, NCHW[:1]),
        (NCHW[0].transpose(1, 2, 0), None, NCHW[:1]),
        (NCHW, None, NCHW),
        (NCHW.transpose(0, 2, 3, 1), None, NCHW),
        (NCHW[0], "HWC", NCHW[0].transpose(2, 0, 1)[None]),
        (NCHW[0], "DHW", NCHW[0][None, None]),
        (NCHW, "CDHW", NCHW[None]),
        (NCHW, "DHWC", NCHW.transpose(3, 0, 1, 2)[None]),
        (NCHW[None], "NCDHW", NCHW[None]),
        (NCHW[None], "NDHWC", NCHW.transpose(3, 0, 1, 2)[None]),
    ],
)
def test_image_layouts(stored, layout, expected):
    assert_array_equal(read_image(npy_file(stored), layout=layout), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((3, 9, 4), None), ((5, 9, 5), None), ((9,), None), ((1, 1, 5, 5, 5), None), ((5, 5), "HWC")],
)
def test_doubtful_layout_is_refused_by_name(shape, layout):
    with pytest.raises(InvalidInputError, match="`layout"):
        read_image(npy_file(noise(shape)), layout=layout)


@pytest.mark.parametrize(
    "content",
    [
        flo_file(FLOW),
        npy_file(FLOW),
        npy_file(FLOW.transpose(2, 0, 1).copy()),
        npy_file(FLOW[None]),
        npy_file(FLOW.transpose(2, 0, 1)[None].copy()),
        npz_file(flow=FLOW, confidence=FLOW[..., 0]),
    ],
    ids=["flo", "HW2", "2HW", "NHW2", "N2HW", "npz"],
)
@pytest.mark.parametrize("image_size", [(5, 7), (100, 100)])
def test_field_layouts(content, image_size):
    assert_array_equal(read_field(content, image_size), FLOW[None], strict=True)


@pytest.mark.parametrize(
    ("shape", "image_size", "expected"),
    [
        ((2, 7, 2), (2, 7), (1, 2, 7, 2)),
        ((2, 7, 2), (7, 2), (1, 7, 2, 2)),
        ((2, 7, 1), (9, 9), (1, 7, 1, 2)),
        ((5, 7), (5, 7), (1, 5, 7, 1)),
        ((4, 1, 5, 7), (5, 7), (4, 5, 7, 1)),
        ((3, 4, 5, 7), (4, 5, 7), (1, 4, 5, 7, 3)),
    ],
)
def test_image_size_settles_the_vector_axis(shape, image_size, expected):
    assert read_field(npy_file(noise(shape, np.float32)), image_size).shape == expected


def test_field_without_a_vector_axis_is_refused():
    with pytest.raises(InvalidInputError, match=r"`flow` has shape \(5, 7, 3\).*H×W×2"):
        read_field(npy_file(noise((5, 7, 3), np.float32)), (5, 7))


@pytest.mark.parametrize("content", [flo_file(FLOW), npy_file(np.asfortranarray(FLOW))])
def test_native_values_are_usable_where_they_lie(content):
    field = probe_field(memoryview(content), "flow", image_size=(5, 7))
    assert_array_equal(field.view(memoryview(content)[field.offset :]), FLOW[None])


def test_swapped_or_misaligned_values_are_not_offered_in_place():
    assert probe_image(memoryview(npy_file(FLOW.astype(">f4")))).offset is None
    assert probe_image(memoryview(b" " + npy_file(FLOW))[1:]).offset is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"some text", "no format"),
        (pickle.dumps(FLOW), "a pickle"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1jpeg", "HEIF"),
        (flo_file(FLOW), "holds a flow"),
        (npy_file(np.array([[{}]])), "array of object"),
        (npz_file(image=np.array([[{}]])), "array of object"),
        (npy_file(np.zeros((5, 5), complex)), "array of complex128"),
        (npy_file(np.full((5, 5), 2**63, np.uint64)), "Convert it to float64"),
        (npz_file(a=FLOW, b=FLOW), "one named `image`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_images_are_refused(content, words):
    with pytest.raises(UnsupportedFormatError, match=f"^`image` .*{words}"):
        read_image(content)


def test_empty_array_is_refused():
    with pytest.raises(InvalidInputError, match="at least one element"):
        read_image(npy_file(np.zeros((0, 5))))
