"""Python's parser is not safe on threads before 3.11.8, and NumPy's header goes through it."""

import ast
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gridwarp._results import files
from gridwarp_service.formats import probe_image

READERS = {
    "npy": lambda file: files.read_image("npy", file),
    "npz": lambda file: files.read_image("npz", file),
    "the server's": lambda file: probe_image(file).load()[0, 0],
}


@pytest.mark.parametrize(("width", "reader"), list(enumerate(READERS, 7001)))
def test_a_header_is_read_though_another_parse_cuts_in(monkeypatch, width, reader):
    array = np.arange(5 * width, dtype=np.int16).reshape(5, width)
    file = files.encode_tensor("npz" if reader == "npz" else "npy", {"image": array})
    parse, thresholds = ast.parse, gc.get_threshold()

    def cut_in(phase, _):
        """Parse again during a garbage collection, where another thread could cut in."""
        parse("[[1]]")

    def parse_once_with_collections(*arguments, **keywords):
        monkeypatch.undo()
        gc.callbacks.append(cut_in)
        gc.set_threshold(1)
        try:
            return parse(*arguments, **keywords)
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.remove(cut_in)

    monkeypatch.setattr(ast, "parse", parse_once_with_collections)
    assert_array_equal(READERS[reader](file), array, strict=True)
