"""Access the remote cache, disable it after repeated failures, and record the reason."""

import threading
from functools import partial

from pruner.cache import entry
from pruner.cache.remote.backend import EntryRejectedError, FileBackend, RemoteBackend
from pruner.cache.remote.timeouts import RemoteRequest, TimeoutBudget
from pruner.config import Settings

_MAX_CONSECUTIVE_FAILURES = 3
_MARKER_KEY = entry.compute_digest("marker")


class _RequestHistory:
    """The outcome of one invocation's reads, or of its writes."""

    def __init__(self) -> None:
        self.has_succeeded = False
        self.is_disabled = False
        self.failure_count = 0
        self._consecutive_failures = 0
        self._last_error = ""
        self._lock = threading.Lock()

    @property
    def failure_reason(self) -> str:
        return self._last_error if self.is_disabled or not self.has_succeeded else ""

    def record_success(self) -> None:
        with self._lock:
            self.has_succeeded, self._consecutive_failures = True, 0

    def record_failure(self, error: OSError) -> None:
        with self._lock:
            self._last_error = error.strerror or str(error)
            self.failure_count += 1
            self._consecutive_failures += not isinstance(error, EntryRejectedError)
            self.is_disabled |= self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES


class RemoteCache:
    """A thread-safe remote cache. A backend failure causes a miss, never an exception."""

    def __init__(self, settings: Settings, is_writable: bool) -> None:
        self._settings = settings
        self._is_writable = is_writable
        self._timeout_budget = TimeoutBudget(settings.shared_timeout)
        self._reads, self._writes = _RequestHistory(), _RequestHistory()
        self._backend: RemoteBackend | None = None
        self._backend_lock = threading.Lock()
        self._probe_lock = threading.Lock()

    @property
    def failure_reason(self) -> str:
        """The reason why the cache was disabled or no request succeeded; empty otherwise."""
        return (
            self._timeout_budget.exhausted_reason
            or self._reads.failure_reason
            or self._writes.failure_reason
        )

    @property
    def failed_upload_count(self) -> int:
        return self._writes.failure_count

    def read(self, key: str) -> bytes | None:
        return self._run_request(self._reads, partial(self._get_backend().read, key))

    def write(self, key: str, content: bytes) -> None:
        if self._is_writable:
            backend = self._get_backend()
            self._run_request(self._writes, lambda _: backend.write(key, content), len(content))

    def _run_request(
        self, history: _RequestHistory, request: RemoteRequest, upload_size: int = 0
    ) -> bytes | None:
        if history.is_disabled or self._timeout_budget.exhausted_reason:
            return None
        try:
            response = self._timeout_budget.run_request(request, upload_size)
        except OSError as error:
            history.record_failure(error)
            if history is self._reads and isinstance(error, EntryRejectedError):
                self._probe_read_access()
            return None
        history.record_success()
        return response

    def _probe_read_access(self) -> None:
        """Read, once, a marker entry that every writer stores, and write it if necessary.

        S3 returns 403 both for a missing key and for an unauthorized client. A successful read of
        the marker distinguishes the two.
        """
        if self._reads.has_succeeded or not self._probe_lock.acquire(blocking=False):
            return
        if self.read(_MARKER_KEY) is None and self._is_writable:
            self.write(_MARKER_KEY, entry.serialize_entry(_MARKER_KEY, []))
            self.read(_MARKER_KEY)

    def _get_backend(self) -> RemoteBackend:
        """Return the backend. It is created lazily, so that local hits never import urllib3."""
        location, token = self._settings.shared, self._settings.shared_token
        with self._backend_lock:
            if self._backend is None and "://" in location:
                from pruner.cache.remote.http_backend import HttpBackend

                self._backend = HttpBackend(
                    location, token, self._timeout_budget.total_timeout_seconds
                )
            elif self._backend is None:
                self._backend = FileBackend(location, self._is_writable)
            return self._backend
