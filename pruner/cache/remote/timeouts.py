"""Limit the time and the download size that the remote cache can cost one invocation."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic

from pruner.cache import entry

# A request is overdue after this time plus its transfer time at the minimum rate.
GRACE_PERIOD_SECONDS = 0.25
MIN_BYTES_PER_SECOND = 1 << 20
# The limit on the total wait, overdue or not, as a multiple of `shared_timeout`.
TOTAL_TIMEOUT_FACTOR = 10

_POLL_INTERVAL_SECONDS = 0.05

ReceiveCallback = Callable[[int], None]
"""A callback for the size of each received chunk. It raises OSError to abort the download."""
RemoteRequest = Callable[[ReceiveCallback], bytes | None]


class WaitTimer:
    """Measures the time during which any thread waits, so that concurrent waits count once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiter_count = 0
        self._elapsed_seconds = 0.0
        self._last_update_time = 0.0

    def get_elapsed_seconds(self, waiter_delta: int = 0) -> float:
        """Return the total wait time, and add `waiter_delta` to the number of waiting threads."""
        with self._lock:
            now = monotonic()
            if self._waiter_count:
                self._elapsed_seconds += now - self._last_update_time
            self._last_update_time = now
            self._waiter_count += waiter_delta
            return self._elapsed_seconds

    @contextmanager
    def measure_wait(self) -> Iterator[None]:
        self.get_elapsed_seconds(+1)
        try:
            yield
        finally:
            self.get_elapsed_seconds(-1)


class TimeoutBudget:
    def __init__(self, timeout: float) -> None:
        self.exhausted_reason = ""
        """The limit that was exceeded, which disables the remote cache; empty if none."""
        self.total_timeout_seconds = timeout * TOTAL_TIMEOUT_FACTOR
        self._timeout = timeout
        self._total_timer, self._overdue_timer = WaitTimer(), WaitTimer()
        self._lock = threading.Lock()
        self._downloaded_bytes = 0

    def run_request(self, request: RemoteRequest, upload_size: int = 0) -> bytes | None:
        """Return the result of `request`. Raise OSError once the budget is exhausted.

        The request runs on a daemon thread that can be abandoned, because socket timeouts do not
        apply to DNS lookups, slowly sent responses or hung mounts.
        """
        deadline = monotonic() + GRACE_PERIOD_SECONDS + upload_size / MIN_BYTES_PER_SECOND
        outcome: list[bytes | Exception | None] = []

        def record_download(size: int) -> None:
            nonlocal deadline
            deadline += size / MIN_BYTES_PER_SECOND
            with self._lock:
                self._downloaded_bytes += size
            self._check_budget()

        def run_in_thread() -> None:
            try:
                outcome.append(request(record_download))
            except Exception as error:
                outcome.append(error)

        worker = threading.Thread(target=run_in_thread, daemon=True)
        self._check_budget()
        with self._total_timer.measure_wait():
            worker.start()
            while not outcome:
                self._check_budget()
                with (
                    self._overdue_timer.measure_wait() if monotonic() > deadline else nullcontext()
                ):
                    worker.join(_POLL_INTERVAL_SECONDS)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def _check_budget(self) -> None:
        if reason := self.exhausted_reason or self._describe_exceeded_limit():
            self.exhausted_reason = reason
            raise OSError(reason)

    def _describe_exceeded_limit(self) -> str:
        if self._overdue_timer.get_elapsed_seconds() >= self._timeout:
            return f"request timed out (shared_timeout={self._timeout:g})"
        if self._total_timer.get_elapsed_seconds() >= self.total_timeout_seconds:
            return (
                f"total wait exceeded {self.total_timeout_seconds:g} s "
                f"(shared_timeout={self._timeout:g})"
            )
        if self._downloaded_bytes > entry.MAX_ENTRY_SIZE:
            return f"total download exceeded {entry.MAX_ENTRY_SIZE} bytes"
        return ""
