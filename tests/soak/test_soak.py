"""One short round of the soak, so that every run of CI kills a worker and a front under load."""

import sys

import pytest

from tests.soak.faults import killed_front, killed_worker
from tests.soak.run import soak
from tests.soak.server import SoakedServer
from tests.soak.traffic import WEIGHTS

pytestmark = pytest.mark.lengthy


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_and_a_front_killed_under_load_lose_nothing(tmp_path):
    with SoakedServer(tmp_path) as server:
        tally = soak(server, 450, [[killed_worker, killed_front]])
    assert tally.failures == []
    assert (tally.done.total(), len(tally.done)) == (450, len(WEIGHTS))
    assert tally.refusals
