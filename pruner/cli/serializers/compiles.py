"""Serializes compiles for the JSON reports of `pruner explain` and `pruner profile`."""

from collections import Counter
from collections.abc import Sequence

from pruner.cache import statistics
from pruner.cli.serializers import JsonObject
from pruner.engine import compile_trace
from pruner.engine.compile_trace import TracedCompile
from pruner.engine.trace_analysis import rank_by_time
from pruner.sycl.compile.reasons import get_reason_description

_COUNTER_NAMES = (
    statistics.DEVICE_PASSES_SKIPPED,
    statistics.PCH_BUILDS,
    statistics.PCH_USES,
    statistics.SPECULATION_HITS,
)


def serialize_compile(record: TracedCompile) -> JsonObject:
    return {
        "source": record.source,
        "fast_compile": record.is_fast,
        **_serialize_counters(record.counters),
        "slow_paths": [
            {"reason": reason, "description": get_reason_description(reason), "detail": detail}
            for reason, detail in record.slow_paths
        ],
        "passes": [
            {"name": name, "target": target, "seconds": seconds}
            for name, target, seconds in record.passes
        ],
    }


def serialize_compile_totals(compiles: Sequence[TracedCompile]) -> JsonObject:
    slow_paths = compile_trace.group_slow_paths(compiles)
    return {
        "count": len(compiles),
        "run_as_stock": sum(not record.is_handled for record in compiles),
        **_serialize_counters(compile_trace.sum_counters(compiles)),
        **{
            key: [{"name": name, "seconds": seconds} for name, seconds in rank_by_time(totals)]
            for key, totals in compile_trace.sum_pass_time(compiles).items()
        },
        "slow_paths": {
            reason: [{"source": source, "detail": detail} for source, detail in uses]
            for reason, uses in slow_paths.items()
        },
    }


def _serialize_counters(counters: Counter[str]) -> JsonObject:
    return {name: counters[name] for name in _COUNTER_NAMES}
