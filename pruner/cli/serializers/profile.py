"""Serializes the JSON report of `pruner profile`."""

from collections.abc import Mapping, Sequence

from pruner.cli.serializers import JsonObject
from pruner.cli.serializers.compiles import serialize_compile_totals
from pruner.engine import trace_analysis
from pruner.engine.compile_trace import TracedCompile
from pruner.engine.trace_analysis import CacheMiss, TracedAction, TracedLink


def serialize_profile(
    links: Sequence[TracedLink],
    compiles: Sequence[TracedCompile],
    totals: Mapping[str, Mapping[str, float]],
    recommendations: Sequence[str],
) -> JsonObject:
    """Return the report. `totals` is the result of `trace_analysis.sum_back_end_time`."""
    longest_link = max(links, key=lambda link: link.seconds, default=None)
    repeats = trace_analysis.find_repeats(links, lambda miss: miss.anonymized_digest)
    return {
        "version": 1,
        "links": _serialize_ranking(totals["links"]),
        "units": _serialize_ranking(totals["units"]),
        "kernels": _serialize_ranking(totals["kernels"]),
        "devices": _serialize_ranking(totals["devices"]),
        "longest_link": _serialize_link(longest_link) if longest_link else None,
        "images_reused": sum(link.reused_image_count for link in links),
        "images_compiled": [_serialize_miss(miss) for link in links for miss in link.misses],
        "compiled_in_several_links": list(map(_serialize_repeat, repeats)),
        "compiles": serialize_compile_totals(compiles),
        "advice": recommendations,
    }


def _serialize_link(link: TracedLink) -> JsonObject:
    critical_path = list(trace_analysis.follow_critical_path(link.actions))[::-1]
    return {
        "output": link.output,
        "seconds": link.seconds,
        "critical_path": [_serialize_action(action, seconds) for action, seconds in critical_path],
    }


def _serialize_ranking(seconds_by_name: Mapping[str, float]) -> list[JsonObject]:
    ranking = trace_analysis.rank_by_time(seconds_by_name)
    return [{"name": name, "seconds": seconds} for name, seconds in ranking]


def _serialize_action(action: TracedAction, wait_seconds: float) -> JsonObject:
    return {
        "tool": action.tool,
        "seconds": action.seconds,
        "waited": wait_seconds,
        "unit": action.unit,
        "kernel": action.kernels[0][0] if action.kernels else "",
        "device": action.device,
    }


def _serialize_miss(miss: CacheMiss) -> JsonObject:
    return {
        "output": miss.output,
        "kernel": miss.kernel,
        "device": miss.device,
        "cause": miss.cause,
        "seconds": miss.seconds,
    }


def _serialize_repeat(misses: Sequence[CacheMiss]) -> JsonObject:
    return {
        "kernel": misses[0].kernel,
        "device": misses[0].device,
        "links": [miss.output for miss in misses],
        "same_bytes": trace_analysis.have_identical_code(misses),
    }
