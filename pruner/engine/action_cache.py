"""Reads and writes typed cache entries by key. Writes are batched, and run on other threads."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

from pruner.engine.context import Context
from pruner.engine.graph.nodes import Artifact
from pruner.engine.keys import CacheKey, KeyCalculator
from pruner.util import log
from pruner.util.event_loop import Future

NOT_COVERED = "cache: a job reads or writes what no key covers"
"""The name under which `pruner stats` counts a link that has an uncacheable key."""

# Periodic flushes keep the results of a link that is killed, and unblock concurrent links.
_FLUSH_INTERVAL_SECONDS, _CONCURRENT_FLUSH_INTERVAL_SECONDS = 2.0, 0.1

LazyKey = Callable[[], CacheKey]
"""A deferred key. Computing one hashes the toolchain, which an empty cache need not wait for."""
_PendingWrite = tuple[str, LazyKey, Callable[[str], None]]
"""The kind of an entry, its key, and the function that writes it under an entry name."""


class EntryKind[M](str):
    """The name of a kind of cache entry whose metadata has the JSON-compatible type `M`."""

    def parse_metadata(self, content: bytes) -> M:
        metadata: M = json.loads(content)
        return metadata


class SavedWork(TypedDict):
    """The work that a cache hit avoids."""

    seconds: float
    images: int


class ActionMetadata(SavedWork):
    suffixes: list[str]
    """The file name suffix of each output."""
    log: Sequence[str]
    """The action's stdout and stderr."""


ACTION_ENTRY = EntryKind[ActionMetadata]("action")
"""An entry with the outputs of one action."""


class CacheEntry[M](NamedTuple):
    metadata: M
    files: Sequence[bytes]


class ActionCache:
    def __init__(self, context: Context) -> None:
        self.keys = KeyCalculator(context.cache)
        self.store_failure_reason = ""
        """The reason why a result was not stored, or an empty string if all were."""
        self._context = context
        self._cache = context.cache
        self._pending_writes: list[_PendingWrite] = []
        self._store_callbacks: list[Callable[[], None]] = []
        self._flushes: list[Future[None]] = []
        self._last_flush_time = time.monotonic()
        self._counted_reasons: set[str] = set()
        context.loop.idle_callbacks.append(self._flush_if_due)

    async def get_result[M](self, kind: EntryKind[M], key: LazyKey) -> CacheEntry[M] | None:
        """Return the entry from the local or the remote cache, or None on a miss."""
        if not self._cache.can_hit:
            log.write_record("miss", kind, "the cache is empty or disabled")
            return None
        if (computed_key := key()).uncacheable_reason:
            log.write_record("uncacheable", kind, computed_key.uncacheable_reason)
            return None
        log.write_record("lookup", kind, computed_key)
        return await self.load_entry(kind, computed_key.get_entry_name(kind))

    async def load_entry[M](self, kind: EntryKind[M], name: str) -> CacheEntry[M] | None:
        """Like `get_result`, for a `name` from `CacheKey.get_entry_name`."""
        if self._cache.remote:
            parts = await self._context.loop.run_in_executor(lambda: self._cache.get_result(name))
        else:
            parts = self._cache.get_result(name)
        log.write_record("hit" if parts else "miss", kind, name)
        return CacheEntry(kind.parse_metadata(parts[0]), parts[1:]) if parts else None

    def put_result[M](
        self,
        kind: EntryKind[M],
        key: LazyKey,
        make_metadata: Callable[[], M],
        files: Sequence[Artifact] = (),
    ) -> None:
        """Queue an entry for the local and the remote cache."""

        def write_entry(name: str) -> None:
            parts = [json.dumps(make_metadata()).encode(), *(file.read() for file in files)]
            if not self._cache.put_result(name, parts):
                self.store_failure_reason = f"{self._context.settings.cache_dir} cannot be written"

        if self._cache.is_enabled:
            self._pending_writes.append((kind, key, write_entry))

    def get_metadata[M](self, kind: EntryKind[M], key: LazyKey) -> M | None:
        """Return a metadata entry of the local cache, or None on a miss."""
        content = self._cache.can_hit and self._cache.get_metadata(key().get_entry_name(kind))
        return kind.parse_metadata(content) if content else None

    def put_metadata[M](
        self, kind: EntryKind[M], key: LazyKey, make_metadata: Callable[[], M]
    ) -> None:
        """Queue a metadata entry for the local cache."""

        def write_entry(name: str) -> None:
            self._cache.put_metadata(name, json.dumps(make_metadata()).encode())

        if self._cache.is_enabled:
            self._pending_writes.append((kind, key, write_entry))

    def call_after_store(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the entries that are queued now have been written."""
        self._store_callbacks.append(callback)

    async def flush(self) -> None:
        """Write all queued entries, and wait for the writes in progress."""
        self._start_flush()
        await self._context.loop.gather(self._flushes)

    def warn_if_not_stored(self) -> None:
        if reason := self.store_failure_reason:
            self._context.reporter.print_warning(f"device jobs were not cached: {reason}")

    def _flush_if_due(self) -> None:
        is_concurrent = self._context.coordinator.has_concurrent_links
        interval = _CONCURRENT_FLUSH_INTERVAL_SECONDS if is_concurrent else _FLUSH_INTERVAL_SECONDS
        if time.monotonic() > self._last_flush_time + interval:
            self._start_flush()

    def _start_flush(self) -> None:
        batch, self._pending_writes = self._pending_writes, []
        callbacks, self._store_callbacks = self._store_callbacks, []
        self._last_flush_time = time.monotonic()
        if batch or callbacks:
            self._flushes.append(self._context.loop.create_task(self._write_batch(batch)))
        for callback in callbacks:
            self._context.loop.add_done_callback(self._flushes[-1], callback)

    async def _write_batch(self, batch: list[_PendingWrite]) -> None:
        loop = self._context.loop
        writes = await loop.run_in_executor(lambda: self._prepare_writes(batch))
        if self._cache.remote:
            # Uploads are bound by latency, so they run in parallel.
            await loop.gather(map(loop.run_in_executor, writes))
        else:
            await loop.run_in_executor(lambda: [write() for write in writes])

    def _prepare_writes(self, batch: list[_PendingWrite]) -> list[Callable[[], None]]:
        """Compute the keys of `batch`, and return a write function for each cacheable entry."""
        writes: list[Callable[[], None]] = []
        reasons = set()
        for kind, compute_key, write_entry in batch:
            if not (key := compute_key()).uncacheable_reason:
                writes.append(partial(write_entry, name := key.get_entry_name(kind)))
                log.write_record("store", kind, name, key)
                continue
            log.write_record("uncacheable", kind, key.uncacheable_reason)
            reasons.add(NOT_COVERED)
            if kind == ACTION_ENTRY:
                self.store_failure_reason = key.uncacheable_reason
        # If a file changed during the link, a result may match neither of its versions.
        if not self.keys.file_digests.are_files_unchanged():
            self.store_failure_reason = "a tool or a file that it names changed during the link"
            writes, reasons = [], {f"cache: {self.store_failure_reason}"}
        for reason in reasons - self._counted_reasons:
            self._counted_reasons.add(reason)
            self._context.count_disabled_optimization(reason)
        return writes
