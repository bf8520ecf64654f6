"""Show the counters for links, pruned units, cache hits and fallbacks in the cache directory."""

import argparse
import os
from collections import Counter

from pruner import config
from pruner.cache import statistics
from pruner.cli.console import print_error
from pruner.cli.parser import add_all_option, add_format_option
from pruner.cli.render import text
from pruner.cli.serializers.stats import serialize_statistics
from pruner.util.text_format import format_count

EXAMPLE = "pruner stats --format json"
_LABELS = {
    statistics.LINKS: "links",
    statistics.COMPILES: "SYCL compiles",
    statistics.DEVICE_PASSES_SKIPPED: "device passes skipped",
    statistics.PCH_BUILDS: "precompiled headers built",
    statistics.PCH_USES: "passes that used a precompiled header",
    statistics.SPECULATION_HITS: "speculative host passes kept",
    statistics.UNITS: "units seen",
    statistics.UNITS_PRUNED: "units pruned",
    statistics.KERNELS_DROPPED: "dead kernels dropped",
    statistics.BACK_END_JOBS: "images compiled",
    statistics.IMAGES_REUSED: "images reused from the cache",
    statistics.JOBS: "device tool runs",
    statistics.HITS: "cache hits",
    statistics.MISSES: "cache misses",
    statistics.REMOTE_HITS: "remote cache hits",
    statistics.JOBS_RUN_BY_CONCURRENT_LINKS: "jobs run by a concurrent link",
    statistics.JOBS_RETRIED_SERIALLY: "jobs retried serially after running out of memory",
    statistics.CLUSTER_JOBS: "jobs run on the cluster",
    statistics.CLUSTER_STEPS: "Slurm steps started",
    statistics.CLUSTER_JOBS_REQUEUED: "cluster jobs requeued",
    statistics.NODES_EXCLUDED: "nodes excluded",
    statistics.REMOTE_FAILURES: "links with a remote cache failure",
    statistics.FAILED_UPLOADS: "failed uploads to the remote cache",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser)
    add_all_option(parser, "also show the counters that are zero")
    parser.add_argument("--zero", action="store_true", help="reset the counters after showing them")


def run_command(options: argparse.Namespace) -> int:
    # Links count their bad-settings fallbacks, so an invalid setting must not hide the counts.
    settings, _, errors = config.load_with_errors()
    for error in errors:
        print_error(f"warning: {error}")
    cache_directory = settings.cache_dir
    counters = statistics.read_counters(cache_directory)
    seconds_saved = counters[statistics.MILLISECONDS_SAVED] / 1000
    fallbacks, disabled_optimizations = (
        _group_by_reason(counters, statistics.FALLBACK_PREFIX),
        _group_by_reason(counters, statistics.OPTIMIZATION_DISABLED_PREFIX),
    )
    if options.format == "json":
        labeled_counters = {name: counters[name] for name in _LABELS}
        slow_paths = _group_by_reason(counters, statistics.SLOW_COMPILE_PREFIX)
        text.print_json(
            serialize_statistics(
                labeled_counters, seconds_saved, fallbacks, disabled_optimizations, slow_paths
            )
        )
    else:
        _print_counters(counters, options.all)
    if options.zero and os.path.isdir(cache_directory):
        with statistics.edit_counters(cache_directory) as stored_counters:
            for name in stored_counters.keys() - {statistics.CACHE_SIZE_BYTES}:
                del stored_counters[name]
    return 0


def _print_counters(counters: Counter[str], show_zeros: bool) -> None:
    seconds_saved, links = (
        counters[statistics.MILLISECONDS_SAVED] / 1000,
        format_count(counters[statistics.LINKS], "link"),
    )
    text.print_line(f"{links}; the cache saved {seconds_saved:,.1f} s of work", "bold")
    rows = [(counters[name], label) for name, label in _LABELS.items() if name != statistics.LINKS]
    for label, prefix in (
        ("fallbacks", statistics.FALLBACK_PREFIX),
        ("optimizations disabled", statistics.OPTIMIZATION_DISABLED_PREFIX),
        ("slow paths of compiles", statistics.SLOW_COMPILE_PREFIX),
    ):
        reasons = _group_by_reason(counters, prefix)
        rows.append((sum(reasons.values()), label))
        rows += [(count, f"  {reason}") for reason, count in reasons.items()]
    text.print_table(
        ((label, count) for count, label in rows if count or show_zeros), right_aligned=[1]
    )


def _group_by_reason(counters: Counter[str], prefix: str) -> dict[str, int]:
    """Return the `counters` whose name starts with `prefix`, by the rest of the name."""
    return {
        name.removeprefix(prefix): count
        for name, count in counters.most_common()
        if name.startswith(prefix)
    }
