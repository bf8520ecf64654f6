"""Read and update the counters of `pruner stats`, including the total size of the cache."""

import fcntl
import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pruner.cache.local_storage import write_file_atomically

CACHE_SIZE_BYTES = "bytes"
LINKS = "links"
UNITS = "units"
UNITS_PRUNED = "units_pruned"
KERNELS_DROPPED = "kernels_dropped"
HITS = "hits"
REMOTE_HITS = "shared_hits"
MISSES = "misses"
JOBS = "jobs"
BACK_END_JOBS = "back_end_jobs"
IMAGES_REUSED = "images_reused"
JOBS_RUN_BY_CONCURRENT_LINKS = "jobs_left_to_other_links"
REMOTE_FAILURES = "shared_failures"
FAILED_UPLOADS = "failed_uploads"
JOBS_RETRIED_SERIALLY = "retried_alone"
CLUSTER_JOBS = "cluster_jobs"
CLUSTER_STEPS = "cluster_steps"
CLUSTER_JOBS_REQUEUED = "cluster_jobs_handed_back"
NODES_EXCLUDED = "nodes_left_out"
COMPILES = "compiles"
DEVICE_PASSES_SKIPPED = "device_passes_skipped"
PCH_BUILDS = "pch_builds"
PCH_USES = "pch_uses"
SPECULATION_HITS = "speculation_hits"
MILLISECONDS_SAVED = "milliseconds_saved"
SLOW_COMPILE_PREFIX = "slow compile:"
FALLBACK_PREFIX = "fallback:"
OPTIMIZATION_DISABLED_PREFIX = "shortcut off:"

_LOCK_ATTEMPTS = 100


def read_counters(root: str) -> Counter[str]:
    try:
        with open(_get_counters_path(root), "rb") as file:
            return Counter({str(name): int(count) for name, count in json.load(file).items()})
    except OSError, ValueError, TypeError, AttributeError:
        return Counter()


@contextmanager
def edit_counters(root: str) -> Iterator[Counter[str]]:
    """Yield the locked counters in `root`, and save them on exit. Raise OSError on failure."""
    with open(f"{root}/pruner-ledger.lock", "ab") as lock:
        # Poll instead of blocking, because the lock holder may be a stopped process.
        for attempts_left in reversed(range(_LOCK_ATTEMPTS)):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not attempts_left:
                    raise
                time.sleep(0.01)
        counters = read_counters(root)
        yield counters
        write_file_atomically(_get_counters_path(root), json.dumps(counters).encode(), 0o666)


def _get_counters_path(root: str) -> str:
    return os.path.join(root, "pruner-ledger.json")
