"""Whatever goes wrong in a supervising task, it says so and tries again."""

import asyncio
import itertools

import pytest

from gridwarp_service.hub import children, supervisor
from gridwarp_service.hub.devices import Devices
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.protocol import StartupError
from gridwarp_service.settings import Settings


async def fail(*_):
    raise RuntimeError("can't start new thread")


def test_an_unforeseen_error_at_the_first_start_is_reported(monkeypatch):
    async def start():
        hub = LocalHub(Settings(), Devices(["cpu"]))
        async with hub.running():
            await hub.wait_until_started()

    monkeypatch.setattr(children, "wait_for_hang", fail)
    with pytest.raises(StartupError, match="can't start new thread"):
        asyncio.run(start())


def test_a_device_on_which_every_backend_failed_is_tried_again_with_the_best(monkeypatch):
    async def refuse(name, process, link, config):
        await tried.put(config.backend)
        raise StartupError("The device is out of memory.")

    async def first_three():
        async with LocalHub(Settings(backend="auto"), Devices(["cpu"])).running():
            return [await tried.get() for _ in range(3)]

    tried = asyncio.Queue()
    monkeypatch.setattr(children, "configure", refuse)
    monkeypatch.setattr(supervisor, "_FIRST_BACKOFF_SECONDS", 0.01)
    assert asyncio.run(first_three()) == ["auto", "reference", "auto"]


@pytest.mark.lengthy
def test_a_worker_whose_watchdog_fails_is_replaced(monkeypatch, caplog):
    async def serve():
        hub, changed, states = LocalHub(Settings(), Devices(["cpu"])), asyncio.Event(), []
        hub.watchers.append(changed.set)
        async with hub.running():
            while states.count("ready") < 2:
                await changed.wait()
                changed.clear()
                states.append(hub.supervisors[0].state)
        return states

    async def fail_once_it_serves(*arguments):
        await (fail if next(calls) == 1 else wait_for_hang)(*arguments)

    calls, wait_for_hang = itertools.count(), children.wait_for_hang
    monkeypatch.setattr(children, "wait_for_hang", fail_once_it_serves)
    assert asyncio.run(serve())[-3:] == ["ready", "failed", "ready"]
    assert "can't start new thread" in caplog.text
