"""Defaults follow a container's limits."""

import pytest

from gridwarp_service.settings import Settings, usable_cores, usable_memory

MIB = 2**20
GROUPS = {
    "version 2": ("0::/", {"memory.max": 300 * MIB, "cpu.max": "50000 100000"}),
    "a parent's limit": (
        "0::/pod/app",
        {
            "pod/memory.max": 300 * MIB,
            "pod/app/memory.max": "max",
            "pod/cpu.max": "100000 100000",
            "pod/app/cpu.max": "max 100000",
        },
    ),
    "version 1": (
        "5:memory:/docker/id\n4:cpu,cpuacct:/docker/id",
        {
            "memory/memory.limit_in_bytes": 300 * MIB,
            "cpu/cpu.cfs_quota_us": 100000,
            "cpu/cpu.cfs_period_us": 100000,
        },
    ),
}


def lay_out(root, membership, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize("kind", GROUPS)
def test_a_control_group_limits_memory_and_cores(tmp_path, kind):
    lay_out(tmp_path, *GROUPS[kind])
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == (300 * MIB, 1)


def test_no_limit_means_the_whole_machine(tmp_path):
    machine = usable_memory(tmp_path), usable_cores(tmp_path)
    limits = {"memory.max": "max", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}
    lay_out(tmp_path, "0::/\n4:cpu:/", limits)
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == machine


@pytest.mark.parametrize(
    ("limit", "budget", "store"), [(1024, 64, 16), (4096, 1536, 384), (17 * 1024, 8192, 1024)]
)
def test_the_budget_follows_the_limit(monkeypatch, limit, budget, store):
    monkeypatch.setattr("gridwarp_service.settings.usable_memory", lambda: limit * MIB)
    settings = Settings()
    assert (settings.memory_bytes, settings.max_field_store_bytes) == (budget * MIB, store * MIB)
    assert settings.max_map_cache_bytes == store * MIB // 2
