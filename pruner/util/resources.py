"""Query the CPUs and memory available to this process, including cgroup limits."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress

# The files of each limit in cgroup v2 and in cgroup v1.
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_RUN_QUEUE_SAMPLE_COUNT, _RUN_QUEUE_SAMPLE_SECONDS = 3, 0.001


def get_cpu_count(root: str = "") -> int:
    counts = [len(os.sched_getaffinity(0))]
    for directory in _iter_cgroup_directories("cpu", root):
        for names in _CPU_FILES:
            with suppress(OSError, ValueError):
                text = " ".join(_read_text(f"{directory}/{name}") for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def count_runnable_threads() -> int:
    """Return the length of the run queue, this thread included, ignoring short bursts."""
    counts = []
    for _ in range(_RUN_QUEUE_SAMPLE_COUNT):
        with suppress(OSError, ValueError, IndexError):
            counts.append(int(_read_text("/proc/loadavg").split()[3].partition("/")[0]))
        time.sleep(_RUN_QUEUE_SAMPLE_SECONDS)
    return max(1, min(counts, default=1))


def get_available_memory(root: str = "") -> float:
    """Return the bytes that a new job can allocate without swapping or exceeding a limit."""
    amounts = [math.inf]
    with suppress(OSError, ValueError):
        amounts.append(_read_field(f"{root}/proc/meminfo", "MemAvailable:") * 1024)
    for directory in _iter_cgroup_directories("memory", root):
        for limit, usage, reclaimable in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                free_bytes = int(_read_text(f"{directory}/{limit}")) - int(
                    _read_text(f"{directory}/{usage}")
                )
                amounts.append(free_bytes + _read_field(f"{directory}/memory.stat", reclaimable))
    return min(amounts)


def get_slurm_job_id() -> str:
    """Return the ID of the enclosing Slurm allocation, or an empty string."""
    return os.environ.get("SLURM_JOB_ID", "")


def _iter_cgroup_directories(controller: str, root: str) -> Iterator[str]:
    """Yield the directories of this process's cgroup and its ancestors; each may set a limit."""
    with suppress(OSError):
        for line in _read_text(f"{root}/proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                components = path.rstrip("/").split("/")
                for depth in range(len(components)):
                    yield f"{root}/sys/fs/cgroup/{controllers}{'/'.join(components[: depth + 1])}"


def _read_field(path: str, name: str) -> int:
    tokens = _read_text(path).split()
    return int(tokens[tokens.index(name) + 1])


def _read_text(path: str) -> str:
    with open(path) as file:
        return file.read()
