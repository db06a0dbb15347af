"""Which process the system is told to kill when memory runs out."""

from functools import partial
from unittest.mock import Mock

import pytest

from gridwarp_service.settings import is_killed_as_a_group
from gridwarp_service.worker import __main__ as main
from tests.service.test_host import lay_out


@pytest.mark.parametrize(
    ("files", "volunteers"),
    [
        ({}, True),
        ({"pod/app/memory.oom.group": 0}, True),
        ({"pod/app/memory.oom.group": 1}, False),
        ({"memory.oom.group": 1}, False),
    ],
    ids=str,
)
def test_a_worker_volunteers_only_if_it_would_die_alone(monkeypatch, tmp_path, files, volunteers):
    lay_out(tmp_path, "0::/pod/app", files)
    monkeypatch.setattr(main, "is_killed_as_a_group", partial(is_killed_as_a_group, tmp_path))
    monkeypatch.setattr(main, "Path", Mock(return_value=(score := tmp_path / "oom_score_adj")))
    main.volunteer_for_oom_kill()
    assert score.exists() == volunteers
