"""Share CPUs, memory and actions among concurrent links on one machine, without a daemon.

Links take byte-range locks on one small file: one byte per job slot held, and one per action in
progress. The kernel releases these locks when a process dies. A stopped process keeps them, so each
link also writes a heartbeat to the file, and the locks of a link whose heartbeat has stopped are
ignored. So are those of a link with a stalled tool, which writes that tool's negated pid instead of
the heartbeat.

If the file cannot be opened or locked, the link runs without coordination.
"""

import errno
import fcntl
import os
import time
import zlib
from collections.abc import Callable
from struct import Struct

from pruner.util.stalls import STALL_SECONDS, StallMonitor

POLL_INTERVAL_SECONDS = 0.025
"""The polling interval of a link that waits for a concurrent link."""

_HEARTBEAT_TIMEOUT_SECONDS = 3.0
# After this time, a link yields a slot to a waiting link, so that short links are not starved.
_TIME_SLICE_SECONDS = 2.0
# The offsets of the locked bytes. Most lie far beyond the end of the file.
_PRESENCE_OFFSET, _WAITING_OFFSET, _SLOTS_OFFSET, _ACTIONS_OFFSET = 0, 1, 1 << 56, 1 << 60
_RECORD, _RECORD_COUNT = Struct("<dd"), 1 << 15
"""The heartbeat and the reserved memory of one link. The file has one record per pid."""
_FLOCK = Struct("hhqqi4x")


class InterprocessCoordinator:
    def __init__(self, directory: str | None, warn: Callable[[str], None] = lambda _: None) -> None:
        """Keep the lock file in `directory`. None disables coordination."""
        self.has_concurrent_links = False
        """True once any concurrent link has been detected."""
        self.stall_monitor = StallMonitor()
        """The monitor with which the caller registers the process of each job."""
        self._stalled_pid = 0
        self._reported_pids: set[int] = set()
        self._warn = warn
        self._directory = directory
        self._fd: int | None = None
        self._first_slot_offset = 0
        self._held_slots: list[int] = []
        self._reserved_memory = 0.0
        self._heartbeats: dict[int, tuple[float, float]] = {}
        """The last heartbeat of each pid, and the time at which it was first read."""
        self._last_heartbeat = self._slice_start_time = self._resume_time = 0.0

    def register_process(self) -> None:
        """Make this link visible to concurrent links. Idempotent; call it before the first job."""
        if self._directory is None:
            return
        path, self._directory = f"{self._directory}/pruner-peers-{os.uname().nodename}.lock", None
        try:
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError:
            return
        # Links that are bound to different CPUs do not compete for them.
        affinity = repr(sorted(os.sched_getaffinity(0))).encode()
        self._first_slot_offset = _SLOTS_OFFSET + (zlib.crc32(affinity) << 20)
        self._try_lock(_PRESENCE_OFFSET, fcntl.LOCK_SH)
        self.write_heartbeat()

    def unregister_process(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = self._directory = None

    def write_heartbeat(self) -> None:
        """Update the heartbeat and detect concurrent links. Call this several times a second."""
        if time.monotonic() > self._last_heartbeat + _HEARTBEAT_TIMEOUT_SECONDS / 30:
            if self.has_concurrent_links:
                self._stalled_pid = self.stall_monitor.find_stalled_pid()
            self._write_record()
            self._detect_concurrent_links()

    def try_lock_action(self, digest: str) -> bool:
        """Lock the action `digest`. Return False if a live concurrent link holds the lock."""
        self._detect_concurrent_links()
        return self._try_lock(_get_action_offset(digest)) or not self.is_action_locked(digest)

    def is_action_locked(self, digest: str) -> bool:
        holder = self._find_holder(_get_action_offset(digest))
        return holder is not None and self._is_alive(holder)

    def unlock_action(self, digest: str) -> None:
        self._try_lock(_get_action_offset(digest), fcntl.LOCK_UN)

    def reserve_slots(self, slot_count: int, max_slots: int, memory: float) -> bool:
        """Hold `slot_count` of the machine's `max_slots`, and publish the reserved `memory`.

        Return False if one more slot is required and none is free.
        """
        if len(self._held_slots) < slot_count and not self._try_acquire_slot(max_slots):
            self._try_lock(_WAITING_OFFSET, fcntl.LOCK_SH)
            return False
        while len(self._held_slots) > slot_count:
            self._try_lock(self._held_slots.pop(), fcntl.LOCK_UN)
        if memory != self._reserved_memory:
            self._reserved_memory = memory
            self._write_record()
        return True

    def sum_reserved_memory(self, max_slots: int) -> float:
        """Return the bytes that concurrent links have reserved for their running jobs."""
        if not self.has_concurrent_links:
            return 0
        offsets = range(self._first_slot_offset, self._first_slot_offset + max_slots)
        holders = {holder for holder in map(self._find_holder, offsets) if holder is not None}
        return sum(self._read_record(pid)[1] for pid in holders if self._is_alive(pid))

    def _try_acquire_slot(self, max_slots: int) -> bool:
        now = time.monotonic()
        if now < self._resume_time:
            return False
        if self._slice_start_time and now > self._slice_start_time + _TIME_SLICE_SECONDS:
            self._slice_start_time = 0
            if self._find_holder(_WAITING_OFFSET) is not None:
                self._resume_time = now + 2 * POLL_INTERVAL_SECONDS
                return False
        offset, end_offset = self._first_slot_offset, self._first_slot_offset + max_slots
        while offset < end_offset:
            if offset not in self._held_slots:
                if self._try_lock(offset):
                    self._held_slots.append(offset)
                    self._try_lock(_WAITING_OFFSET, fcntl.LOCK_UN)
                    self._slice_start_time = self._slice_start_time or now
                    return True
                holder = self._find_holder(offset)
                # A stopped link uses no CPU, so one extra slot replaces the slot that it holds.
                end_offset += holder is not None and not self._is_alive(holder)
            offset += 1
        self._slice_start_time = self._slice_start_time if self._held_slots else 0
        return False

    def _detect_concurrent_links(self) -> None:
        self.has_concurrent_links = (
            self.has_concurrent_links or self._find_holder(_PRESENCE_OFFSET) is not None
        )

    def _is_alive(self, pid: int) -> bool:
        heartbeat, now = self._read_record(pid)[0], time.monotonic()
        if heartbeat < 0:
            if pid not in self._reported_pids:
                self._reported_pids.add(pid)
                self._warn(
                    f"not waiting for the concurrent link with pid {pid}: its tool with pid "
                    f"{-heartbeat:.0f} is stopped or has been idle for {STALL_SECONDS} s"
                )
            return False
        if pid not in self._heartbeats or self._heartbeats[pid][0] != heartbeat:
            self._heartbeats[pid] = (heartbeat, now)
        return now < self._heartbeats[pid][1] + _HEARTBEAT_TIMEOUT_SECONDS

    def _try_lock(self, offset: int, operation: int = fcntl.LOCK_EX) -> bool:
        """Apply `operation` to the byte at `offset`. Return False if another process holds it."""
        if self._fd is not None:
            flags = 0 if operation == fcntl.LOCK_UN else fcntl.LOCK_NB
            try:
                fcntl.lockf(self._fd, operation | flags, 1, offset)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    self.has_concurrent_links = True
                    return False
                self.unregister_process()
        return True

    def _find_holder(self, offset: int) -> int | None:
        """Return the pid of another process that has locked the byte at `offset`, or None."""
        if self._fd is None:
            return None
        try:
            query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
            lock_type, *_, pid = _FLOCK.unpack(fcntl.fcntl(self._fd, fcntl.F_GETLK, query))
        except OSError:
            return None
        return None if lock_type == fcntl.F_UNLCK else int(pid)

    def _write_record(self) -> None:
        self._last_heartbeat = time.monotonic()
        if self._fd is not None:
            try:
                record = _RECORD.pack(
                    -self._stalled_pid or self._last_heartbeat, self._reserved_memory
                )
                os.pwrite(self._fd, record, os.getpid() % _RECORD_COUNT * _RECORD.size)
            except OSError:
                self.unregister_process()

    def _read_record(self, pid: int) -> tuple[float, ...]:
        try:
            assert self._fd is not None
            record = os.pread(self._fd, _RECORD.size, pid % _RECORD_COUNT * _RECORD.size)
        except OSError:
            record = b""
        return _RECORD.unpack(record.ljust(_RECORD.size, b"\0"))


def _get_action_offset(digest: str) -> int:
    return _ACTIONS_OFFSET + int(digest[:14], 16)
