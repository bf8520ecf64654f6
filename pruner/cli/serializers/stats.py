"""Serializes the JSON report of `pruner stats`."""

from collections.abc import Mapping

from pruner.cli.serializers import JsonObject


def serialize_statistics(
    counters: Mapping[str, int],
    seconds_saved: float,
    fallbacks: Mapping[str, int],
    disabled_optimizations: Mapping[str, int],
    slow_compile_paths: Mapping[str, int],
) -> JsonObject:
    """Return the report. The keys of `counters` are the string constants of `cache.statistics`."""
    return {
        "version": 1,
        **counters,
        "seconds_saved": seconds_saved,
        "fallbacks": fallbacks,
        "shortcuts_off": disabled_optimizations,
        "slow_compile_paths": slow_compile_paths,
    }
