"""Records how often each prefix was compiled without a PCH, and decides when one pays."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.sycl.compile.prefixes import Prefix

# Building and testing a PCH costs about as much as parsing its prefix twice.
_BUILD_COST_FACTOR = 2
# In a first build, a variant of a precompiled prefix seldom has enough sources left to pay.
_VARIANT_COST_FACTOR = 8
# A shorter prefix serves more sources and survives more edits, so it wins if it saves this share.
_MIN_SAVING_RATIO = 0.6


class Usage(NamedTuple):
    miss_count: int = 0
    pch_key: str = ""
    """The key of the prefix's PCH, if one was built."""
    is_rejected: bool = False


class UsageTable:
    """Concurrent compiles may overwrite each other's counts, which only delays a build."""

    def __init__(self, cache: Cache, options_key: str) -> None:
        self._cache = cache
        self._options_key = options_key
        self._marker_key = entry.compute_key("options with a PCH", options_key)

    def load_usage(self, prefix: Prefix) -> Usage:
        return Usage(*json.loads(self._cache.get_metadata(self._compute_key(prefix)) or "[]"))

    def store_usage(self, prefix: Prefix, usage: Usage) -> None:
        self._cache.put_metadata(self._compute_key(prefix), json.dumps(usage).encode())
        if usage.pch_key:
            self._cache.put_metadata(self._marker_key, b"1")

    def has_pch(self) -> bool:
        """Return True if a PCH of any prefix was built with these options."""
        return bool(self._cache.get_metadata(self._marker_key))

    def count_miss(self, prefix: Prefix) -> int:
        usage = self.load_usage(prefix)
        self.store_usage(prefix, usage._replace(miss_count=usage.miss_count + 1))
        return usage.miss_count + 1

    def _compute_key(self, prefix: Prefix) -> str:
        return entry.compute_key("prefix usage", self._options_key, prefix.digest)


def choose_prefix(
    misses: Sequence[tuple[Prefix, int]], precompiled_size: int, unit_size: int, is_variant: bool
) -> Prefix | None:
    """Return a prefix whose PCH would by now have saved more than it costs, if there is one.

    `misses` has each prefix, shortest first, with its miss count. An existing PCH covers the first
    `precompiled_size` bytes of them. The test of a new one compiles all `unit_size` bytes again.
    `is_variant` is True in the first compile of an object whose options have a PCH already.
    """
    cost_factor = _VARIANT_COST_FACTOR if is_variant else _BUILD_COST_FACTOR
    savings = {
        prefix: saving
        for prefix, count in misses
        if (saving := count * (prefix.size - precompiled_size))
        >= max(cost_factor * prefix.size, unit_size)
    }
    threshold = _MIN_SAVING_RATIO * max(savings.values(), default=0)
    return next((prefix for prefix, saving in savings.items() if saving >= threshold), None)
