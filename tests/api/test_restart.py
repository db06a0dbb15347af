"""A real server is stopped and started again, under every kind of caller at once."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import gridwarp
from tests.api.clients import open_client
from tests.api.forking import echo, frame, value_of
from tests.service.process import PATIENCE_SECONDS, wait_for

# Three retries wait 2.6 s at most, unless a `Retry-After` lengthens them.
DOWN_SECONDS = 3


def mapped(client, field):
    results = client.map("warp", map(frame, range(6)), field, vector_axis="last")
    return sum(map(value_of, results))


def callers(server, stack):
    """Give callers that have each had an answer from the server, and whose next call gives 15."""
    for url in (server.url, server.grpc_url):
        for kind in ("sync", "async"):
            client = stack.enter_context(open_client(kind, url, server.settings))
            yield partial(mapped, client, client.store_field(np.zeros((2, 2, 2))))
        client = stack.enter_context(gridwarp.Client(url, **server.settings))
        assert echo(client, 1) == 1
        yield partial(echo, stack.enter_context(pickle.loads(pickle.dumps(client))), 15)


def start_command(server, folder):
    """Its first file is answered during the drain, and the others after the restart."""
    (folder / "frames").mkdir()
    for value in range(3):
        np.save(folder / f"frames/{value}.npy", frame(value))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in server.settings.items()]
    line = f"resize frames -o out --scale 1 --concurrency 1 --url {server.url}"
    return subprocess.Popen([sys.executable, "-m", "gridwarp", *line.split(), *flags], cwd=folder)


@pytest.mark.lengthy
def test_default_retries_outlast_a_restart(strict, tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        calls = list(callers(strict, stack))
        with strict.worker_paused():
            command = stack.enter_context(start_command(strict, tmp_path))
            wait_for(strict.jobs)
            strict.process.terminate()
            wait_for(lambda: not strict.is_listening())
            outcomes = [pool.submit(call) for call in calls]
        wait_for((tmp_path / "out/0.npy").exists)
        strict.process.kill()  # Idle TLS connections would hold up its exit for 30 s.
        strict.wait_for_exit()
        time.sleep(DOWN_SECONDS)
        strict.start_again()
        assert [outcome.result(PATIENCE_SECONDS) for outcome in outcomes] == [15] * len(calls)
        assert command.wait(PATIENCE_SECONDS) == 0
    assert len(list((tmp_path / "out").iterdir())) == 3
