"""Limit parallel jobs by CPU count, available memory and make's jobserver."""

import math
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

from pruner.util import resources
from pruner.util.interprocess import InterprocessCoordinator


def open_jobserver(makeflags: str) -> int | None:
    """Return a private, non-blocking descriptor of the jobserver in `makeflags`, or None."""
    # The last option overrides the others, and negative descriptors disable the jobserver.
    values = re.findall(r"--jobserver-(?:auth|fds)=((?:\\.|\S)*)", makeflags)
    if not values or not (match := re.fullmatch(r"fifo:(.+)|(\d+),\d+", values[-1])):
        return None
    fifo, inherited_fd = re.sub(r"\\(.)", r"\1", match[1] or ""), match[2]
    path = fifo or f"/proc/self/fd/{inherited_fd}"
    with suppress(OSError):
        # make closes the descriptors for rules not marked `+`; their numbers may have been reused.
        if stat.S_ISFIFO(os.stat(path).st_mode) and (fifo or os.get_inheritable(int(inherited_fd))):
            return os.open(path, os.O_RDWR | os.O_NONBLOCK)
    return None


class JobLimiter:
    """Admission control for the jobs of one link.

    The first job always starts, unless it generates code while concurrent links occupy the machine.
    Each further job requires a CPU slot, memory and a jobserver token.
    """

    def __init__(
        self,
        max_jobs: int,
        jobserver_fd: int | None,
        get_available_memory: Callable[[], float] = resources.get_available_memory,
        coordinator: InterprocessCoordinator | None = None,
        machine_max_jobs: int = 0,
    ) -> None:
        """Allow `max_jobs` jobs in this link, and `machine_max_jobs` across concurrent links."""
        self.max_jobs = max_jobs
        self.jobserver_fd = jobserver_fd
        self.is_waiting_for_token = False
        """True if the last acquisition lacked a token. Wait until `jobserver_fd` is readable."""
        self.is_waiting_for_concurrent_links = False
        """True if concurrent links blocked the last acquisition. The caller must poll."""
        self._get_available_memory = get_available_memory
        self._coordinator = coordinator or InterprocessCoordinator(None)
        self._machine_max_jobs = max(machine_max_jobs, max_jobs)
        self._reservations: list[float] = []
        self._tokens: list[bytes] = []

    def try_acquire_slot(self, memory: float) -> bool:
        """Return True if a job that reserves `memory` bytes can start now.

        Only code generation jobs reserve memory. An infinite amount requests exclusive execution.
        """
        self.is_waiting_for_token = self.is_waiting_for_concurrent_links = False
        if len(self._reservations) >= self.max_jobs:
            return False
        self._coordinator.register_process()
        if not self._publish_reservations([*self._reservations, memory]):
            self.is_waiting_for_concurrent_links = True
            return False
        if not self._has_memory(memory) or (self._reservations and not self._try_acquire_token()):
            self._publish_reservations(self._reservations)
            return False
        self._reservations.append(memory)
        return True

    def release_slot(self, memory: float) -> None:
        self._reservations.remove(memory)
        self._publish_reservations(self._reservations)
        if self._tokens and self.jobserver_fd is not None:
            os.write(self.jobserver_fd, self._tokens.pop())

    def close(self) -> None:
        self._publish_reservations([])
        if self.jobserver_fd is not None:
            os.write(self.jobserver_fd, b"".join(self._tokens))
            os.close(self.jobserver_fd)
            self.jobserver_fd = None

    def _publish_reservations(self, reservations: list[float]) -> bool:
        # The build tool has counted one job for this link, so one lightweight job needs no slot.
        required = max(sum(memory > 0 for memory in reservations), len(reservations) - 1)
        return self._coordinator.reserve_slots(required, self._machine_max_jobs, sum(reservations))

    def _has_memory(self, memory: float) -> bool:
        concurrent_memory = (
            self._coordinator.sum_reserved_memory(self._machine_max_jobs) if memory else 0
        )
        if not self._reservations and not concurrent_memory:
            return True
        required = sum(self._reservations) + concurrent_memory + memory
        is_available = required < math.inf and (
            not memory or required <= self._get_available_memory()
        )
        self.is_waiting_for_concurrent_links = bool(concurrent_memory) and not is_available
        return is_available

    def _try_acquire_token(self) -> bool:
        if self.jobserver_fd is not None:
            try:
                self._tokens.append(os.read(self.jobserver_fd, 1))
            except BlockingIOError:
                self.is_waiting_for_token = True
        return not self.is_waiting_for_token
