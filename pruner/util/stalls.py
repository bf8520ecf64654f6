"""Detect a child process that is stopped or blocked, by sampling its process tree in /proc."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pruner.util.processes import list_children

STALL_SECONDS = 5
_SAMPLE_INTERVAL_SECONDS = 1
_SAMPLE_COUNT = STALL_SECONDS // _SAMPLE_INTERVAL_SECONDS + 1
# Above zero, because a process that polls for an event uses some CPU time too.
_MIN_CPU_SECONDS = 0.05 * STALL_SECONDS
# Indexes into /proc/PID/stat after the command name: state; utime, stime, cutime and cstime.
_STATE_FIELD, _CPU_FIELDS = 0, slice(11, 15)


class _Sample(NamedTuple):
    cpu_seconds: float
    is_runnable: bool
    """True in state R. On an overloaded machine, a healthy process gets little CPU time."""


class StallMonitor:
    def __init__(self) -> None:
        self._samples: dict[int, deque[_Sample]] = {}
        self._next_sample_time = 0.0

    @contextmanager
    def watch_process(self, pid: int) -> Iterator[None]:
        self._samples[pid] = deque(maxlen=_SAMPLE_COUNT)
        try:
            yield
        finally:
            del self._samples[pid]

    def find_stalled_pid(self) -> int:
        """Return a watched pid whose process tree has been idle for `STALL_SECONDS`, or 0.
        Call it several times a second."""
        if (now := time.monotonic()) >= self._next_sample_time:
            self._next_sample_time = now + _SAMPLE_INTERVAL_SECONDS
            for pid, samples in self._samples.items():
                with suppress(OSError):
                    samples.append(_sample_tree(pid))
        return next((pid for pid, samples in self._samples.items() if _is_stalled(samples)), 0)


def _is_stalled(samples: deque[_Sample]) -> bool:
    return (
        len(samples) == _SAMPLE_COUNT
        and samples[-1].cpu_seconds - samples[0].cpu_seconds < _MIN_CPU_SECONDS
        and sum(sample.is_runnable for sample in samples) <= _SAMPLE_COUNT // 2
    )


def _sample_tree(pid: int) -> _Sample:
    """Sample `pid` and its descendants. Raise OSError if `pid` has exited."""
    cpu_seconds = sum(map(int, _read_stat(f"/proc/{pid}")[_CPU_FIELDS])) / os.sysconf("SC_CLK_TCK")
    is_runnable = False
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError):
            is_runnable |= _read_stat(f"/proc/{pid}/task/{thread}")[_STATE_FIELD] == b"R"
    for child in list_children(pid):
        with suppress(OSError):
            sample = _sample_tree(child)
            cpu_seconds += sample.cpu_seconds
            is_runnable |= sample.is_runnable
    return _Sample(cpu_seconds, is_runnable)


def _read_stat(directory: str) -> list[bytes]:
    with open(f"{directory}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
