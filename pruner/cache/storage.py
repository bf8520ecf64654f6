"""Combine local storage and the optional remote cache for one invocation."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pruner.cache import entry, statistics
from pruner.cache.local_storage import LocalStorage, is_writable_only_by_user
from pruner.config import Settings
from pruner.util import log

if TYPE_CHECKING:
    from pruner.cache.remote.remote_cache import RemoteCache

_TRIM_RATIO = 0.9


class Cache:
    """A two-level cache of results, and a local cache of metadata.

    Metadata (job lists, liveness results, file digests) determines which commands pruner runs, so
    it is stored only locally, and only if no other user can write the directory.
    """

    def __init__(self, settings: Settings, read_only: bool = False, evicts: bool = True) -> None:
        """Pass `evicts=False` if `settings.cache_size` may differ from the configured size."""
        self._evicts = evicts
        self.is_enabled = settings.cache
        self.remote: RemoteCache | None = None
        self.is_writable = settings.cache and not read_only
        self._max_size = settings.cache_size
        self._local = LocalStorage(settings.cache_dir, 0o644)
        self._counters: Counter[str] = Counter()
        self._lock = threading.Lock()
        self.is_private = False
        if self.is_enabled:
            with suppress(OSError):
                if self.is_writable:
                    os.makedirs(self._local.root, 0o700, exist_ok=True)
                self.is_private = is_writable_only_by_user(os.stat(self._local.root))
            if settings.shared:
                from pruner.cache.remote import remote_cache

                is_writable = self.is_writable and not settings.shared_read_only
                self.remote = remote_cache.RemoteCache(settings, is_writable)
        self.can_hit = self.is_enabled and (self.remote is not None or not self._local.is_empty())

    def get_result(self, key: str) -> list[bytes] | None:
        """Return the parts stored under `key`, or None. Copy a remote hit to local storage."""
        parts = self._read_local_entry(key, require_private=False)
        if parts is None and self.remote and (serialized := self.remote.read(key)):
            parts = entry.deserialize_entry(key, serialized)
            if parts is not None:
                self.increment_counter(statistics.REMOTE_HITS)
                self._write_local_entry(key, serialized)
        return parts

    def has_new_result(self, key: str) -> bool:
        """Return True if local storage has `key` now, even if it was empty at startup."""
        self.can_hit = self.is_enabled
        return self._read_local_entry(key, require_private=False) is not None

    def put_result(self, key: str, parts: Sequence[bytes]) -> bool:
        """Store `parts` under `key`. Return False if the local write fails with no remote cache."""
        if not self.is_writable:
            return True
        serialized = entry.serialize_entry(key, parts)
        is_written = self._write_local_entry(key, serialized)
        if self.remote:
            self.remote.write(key, serialized)
        return is_written or self.remote is not None

    def get_metadata(self, key: str) -> bytes | None:
        parts = self._read_local_entry(key, require_private=True) if self.is_private else None
        return parts[0] if parts else None

    def put_metadata(self, key: str, content: bytes) -> None:
        if self.is_private:
            self._write_local_entry(key, entry.serialize_entry(key, [content]))

    def get_file(self, key: str) -> str | None:
        """Return the path of the file that `put_file` stored, for a tool to read in place, or None.

        A hit updates the file's mtime, which orders eviction.
        """
        path = self._local.find_private_file(key) if self.is_private else None
        if path and self.is_writable:
            self._local.mark_used(key)
        return path

    def put_file(self, key: str, content: bytes) -> str | None:
        """Store `content` without a checksum in private local storage. Return its path, or None."""
        if self.is_private:
            self._write_local_entry(key, content)
        return self.get_file(key)

    def increment_counter(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counters[name] += amount

    def close(self) -> None:
        """Add this invocation's counters to the statistics, and evict entries above the limit."""
        log.write_record("counters", self._counters)
        if not self.is_writable:
            return
        if self.remote and self.remote.failure_reason:
            self.increment_counter(statistics.REMOTE_FAILURES)
        if self.remote:
            self.increment_counter(statistics.FAILED_UPLOADS, self.remote.failed_upload_count)
        with suppress(OSError), statistics.edit_counters(self._local.root) as totals:
            is_size_known = statistics.CACHE_SIZE_BYTES in totals
            totals.update(self._counters)
            if not self._evicts:
                return
            if totals[statistics.CACHE_SIZE_BYTES] > self._max_size:
                totals[statistics.CACHE_SIZE_BYTES] = self._local.trim_to_size(
                    int(self._max_size * _TRIM_RATIO)
                )
            elif not is_size_known:
                totals[statistics.CACHE_SIZE_BYTES] = self._local.trim_to_size(self._max_size)

    def _read_local_entry(self, key: str, require_private: bool) -> list[bytes] | None:
        serialized = self._local.read(key, require_private) if self.can_hit else None
        parts = entry.deserialize_entry(key, serialized) if serialized else None
        if parts is not None and self.is_writable:
            self._local.mark_used(key)
        return parts

    def _write_local_entry(self, key: str, serialized: bytes) -> bool:
        """Store `serialized` unless it is too large or the cache is read-only; False on error."""
        if not self.is_writable or len(serialized) > self._max_size:
            return True
        is_written = self._local.write(key, serialized)
        self.increment_counter(statistics.CACHE_SIZE_BYTES, len(serialized) * is_written)
        return is_written
