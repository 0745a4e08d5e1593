import os

import pytest

from amlscore.core import resources


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Returns a function that builds a mock cgroup tree on a machine with 64 cores."""
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    resources.get_available_cores.cache_clear()
    yield write_files
    resources.get_available_cores.cache_clear()


NESTED_V2 = {
    "membership": "0::/system.slice/job.service\n",
    "system.slice/cpu.max": "250000 100000\n",
    "system.slice/memory.max": "9000000\n",
    "system.slice/job.service/cpu.max": "max 100000\n",
    "system.slice/job.service/memory.max": "7000000\n",
    "other.slice/memory.max": "1\n",
}
NESTED_V1 = {
    "membership": "4:memory:/slurm/job_1\n2:cpu,cpuacct:/slurm/job_1\n1:name=systemd:/\n",
    "cpu/cpu.cfs_quota_us": "-1\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "cpu/slurm/job_1/cpu.cfs_quota_us": "300000\n",
    "cpu/slurm/job_1/cpu.cfs_period_us": "100000\n",
    "memory/slurm/memory.limit_in_bytes": "7000000\n",
    "memory/slurm/job_1/memory.limit_in_bytes": "9223372036854771712\n",
}
CONTAINER_ROOT = {
    "membership": "0::/path/on/the/host\n",
    "cpu.max": "300000 100000\n",
    "memory.max": "7000000\n",
}


@pytest.mark.parametrize("files", [NESTED_V2, NESTED_V1, CONTAINER_ROOT])
def test_lowest_limit_of_cgroup_and_its_ancestors_applies(write_cgroups, files):
    write_cgroups(files)
    assert resources.get_available_cores() == 3
    assert resources.get_available_memory() == 7_000_000


def test_thread_count_is_capped_by_cores_and_environment(write_cgroups, monkeypatch):
    assert [resources.get_thread_count(requested) for requested in (0, -1, 5, 99)] == [
        64,
        64,
        5,
        64,
    ]
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    assert [resources.get_thread_count(requested) for requested in (0, 2, 5)] == [3, 2, 3]
