"""Prevents concurrent links from running the same action.

A link locks an action only when it is about to start, and unlocks it once the result is stored. So
links that need the same actions divide the work, and each reads the others' results from the cache.
"""

from pruner.cache import entry, statistics
from pruner.engine.action_cache import ACTION_ENTRY
from pruner.engine.context import Context
from pruner.engine.graph.nodes import Action
from pruner.engine.keys import KeyCalculator
from pruner.util import log


class ActionLocks:
    def __init__(self, context: Context, keys: KeyCalculator) -> None:
        self._context = context
        self._keys = keys

    def try_acquire(self, action: Action) -> bool:
        """Return False if a concurrent link is running `action`, or has stored its result."""
        cache, coordinator = self._context.cache, self._context.coordinator
        is_acquired = self._context.try_lock(_compute_lock_id(action))
        if not coordinator.has_concurrent_links:
            return True
        if (key := self._keys.compute_key(action)).uncacheable_reason:
            return True
        if cache.has_new_result(key.get_entry_name(ACTION_ENTRY)) or not is_acquired:
            log.write_record("concurrent link", "runs or has cached", action.name, key)
            self.release(action)
            cache.increment_counter(statistics.JOBS_RUN_BY_CONCURRENT_LINKS)
            return False
        return True

    def release(self, action: Action) -> None:
        self._context.coordinator.unlock_action(_compute_lock_id(action))

    async def wait_until_unlocked(self, action: Action) -> None:
        await self._context.wait_until_unlocked(_compute_lock_id(action))


def _compute_lock_id(action: Action) -> str:
    # Unlike the cache key, this does not make a link with an empty cache wait for tool digests.
    return entry.compute_digest(repr(action))
