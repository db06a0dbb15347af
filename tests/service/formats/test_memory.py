"""Decoders release their references to shared memory as soon as they finish."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

from gridwarp import RequestError
from tests.service.formats.test_damage import FILES, probe

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.parametrize("name", FILES)]


def sound_and_damaged(content):
    rng = np.random.default_rng(0)
    yield np.frombuffer(content, np.uint8).copy()
    for _ in range(150):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=2)] = rng.choice([0, 1, rng.integers(256)], 2)
        yield damaged


def decode(name, upload):
    with contextlib.suppress(RequestError):
        if (probed := probe(name, upload.data)).nbytes < 2**20:
            probed.load()


def test_an_upload_is_let_go_without_waiting_for_the_garbage_collector(name):
    gc.disable()
    try:
        uploads = []
        for upload in map(np.copy, sound_and_damaged(FILES[name])):
            decode(name, upload)
            uploads.append(weakref.ref(upload))
        del upload
        assert [index for index, upload in enumerate(uploads) if upload() is not None] == []
    finally:
        gc.enable()
