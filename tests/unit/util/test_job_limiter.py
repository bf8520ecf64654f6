"""The job limiter, make's jobserver and cgroup limits."""

import math
import os
import subprocess
import sys

from pruner.util import resources
from pruner.util.job_limiter import JobLimiter, open_jobserver


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


def test_only_first_job_ignores_memory_limit():
    for free_bytes, expected_count in ((10 << 30, 1), (0, 1), (20 << 30, 2)):
        limiter = JobLimiter(4, None, lambda free_bytes=free_bytes: free_bytes)
        assert sum(limiter.try_acquire_slot(8 << 30) for _ in range(3)) == expected_count


def test_infinite_reservation_is_exclusive():
    limiter = JobLimiter(4, None, lambda: math.inf)
    assert limiter.try_acquire_slot(0) and not limiter.try_acquire_slot(math.inf)
    limiter.release_slot(0)
    assert limiter.try_acquire_slot(math.inf) and not limiter.try_acquire_slot(0)


def test_all_jobserver_tokens_are_returned(tmp_path):
    os.mkfifo(tmp_path / "tokens")
    make_fd = os.open(tmp_path / "tokens", os.O_RDWR)
    flags = f"-j2 --jobserver-auth=3,4 --jobserver-auth=fifo:{tmp_path}/tokens"
    limiter = JobLimiter(4, open_jobserver(flags))
    assert (
        limiter.try_acquire_slot(0)
        and not limiter.try_acquire_slot(0)
        and limiter.is_waiting_for_token
    )
    os.write(make_fd, b"xy")
    assert limiter.try_acquire_slot(0) and limiter.try_acquire_slot(0)
    limiter.release_slot(0)
    limiter.close()
    assert sorted(os.read(make_fd, 9)) == sorted(b"xy")


def test_descriptors_not_inherited_from_make_are_ignored():
    private_fd, _ = os.pipe()
    for flags in ("", "-j4", "--jobserver-auth=900,901", f"--jobserver-auth={private_fd},9"):
        assert open_jobserver(flags) is None


def test_cgroup_v2_limits(tmp_path):
    files = {
        "proc/self/cgroup": "0::/slurm/job\n",
        "proc/meminfo": "MemTotal: 9 kB\nMemAvailable: 1000000 kB\n",
        "sys/fs/cgroup/slurm/cpu.max": "50000 100000\n",
        "sys/fs/cgroup/slurm/job/cpu.max": "max 100000\n",
        "sys/fs/cgroup/slurm/job/memory.max": "5000\n",
        "sys/fs/cgroup/slurm/job/memory.current": "3000\n",
        "sys/fs/cgroup/slurm/job/memory.stat": "anon 1\ninactive_file 500\n",
    }
    root = write_files(tmp_path, files)
    assert (resources.get_cpu_count(root), resources.get_available_memory(root)) == (1, 2500)


def test_cgroup_v1_limits(tmp_path):
    files = {
        "proc/self/cgroup": "3:cpu,cpuacct:/\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    assert resources.get_cpu_count(write_files(tmp_path, files)) == 1


def test_cpu_count_follows_affinity():
    code = "from pruner.util import resources; print(resources.get_cpu_count())"
    argv = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", code]
    assert subprocess.check_output(argv) == b"1\n"


def test_last_jobserver_option_decides(tmp_path):
    os.mkfifo(tmp_path / "job tokens")
    enabled = f"--jobserver-auth=fifo:{tmp_path}/job\\ tokens"
    for descriptors in ("-2,-2", "-1,-1", "3,-1"):
        assert open_jobserver(f"-j2 {enabled} --jobserver-auth={descriptors}") is None
    os.close(open_jobserver(f"--jobserver-auth=-2,-2 {enabled}"))
