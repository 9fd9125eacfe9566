"""Limits on cores and memory, as containers and job schedulers set them on Linux."""

import os

import pytest

import ppl
from ppl.run import machine

LAYOUTS = {
    "docker": ("0::/", {"cpu.max": "250000 100000", "memory.max": "1000000000"}),
    "systemd": (
        "0::/user.slice/job.scope",
        {
            "user.slice/cpu.max": "300000 100000",
            "user.slice/memory.max": "1000000000",
            "user.slice/job.scope/cpu.max": "max 100000",
            "user.slice/job.scope/memory.max": "max",
        },
    ),
    "version 1": (
        "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "150000",
            "cpu,cpuacct/cpu.cfs_period_us": "50000",
            "cpu,cpuacct/docker/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/docker/cpu.cfs_period_us": "100000",
            "memory/slurm/job_7/memory.limit_in_bytes": "1000000000",
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_control_groups_limit_cores_and_memory(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert machine.as_cores(None) == 64
    groups, settings = LAYOUTS[layout]
    files = {f"sys/fs/cgroup/{name}": text for name, text in settings.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (machine.as_cores(None), machine.as_cores(8)) == (3, 8)
    with pytest.raises(ppl.ModelError, match=r"may use 1\.0 GB"):
        machine.require_memory(900_000_000, "The trace", "Use fewer draws")
