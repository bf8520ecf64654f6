"""Prints compiles for `pruner explain` and `pruner profile`, and recommends `fast_compile`."""

from collections.abc import Iterator, Sequence

from pruner.cache import statistics
from pruner.cli.render import text
from pruner.engine import compile_trace
from pruner.engine.compile_trace import TracedCompile
from pruner.sycl.compile.reasons import get_reason_description
from pruner.util.text_format import format_count

_MIN_DEVICE_PASS_SECONDS = 1
_NEEDS_FAST_COMPILE = "no, it needs fast_compile"


def print_explanation(output: str, record: TracedCompile) -> None:
    counters = record.counters
    text.print_line(f"{output}: compile of {record.source}", "bold")
    text.print_heading("Techniques")
    negative = "no" if record.is_fast else _NEEDS_FAST_COMPILE
    builds_pch = any(each.name == "build PCH" for each in record.passes)
    pch_status = "builds one for later compiles" if builds_pch else negative
    if use_count := counters[statistics.PCH_USES]:
        pch_status = f"yes, in {use_count} of the passes"
    rows = {
        "Speculative host pass": "yes" if counters[statistics.SPECULATION_HITS] else "no",
        "Skipped device pass": "yes" if counters[statistics.DEVICE_PASSES_SKIPPED] else negative,
        "Precompiled header": pch_status,
    }
    text.print_table(rows.items())
    if record.slow_paths:
        text.print_heading("Slow paths")
        text.print_table(
            (reason, _describe_slow_path(reason, detail)) for reason, detail in record.slow_paths
        )
    text.print_heading("Passes")
    text.print_table(
        ((f"{seconds:.2f} s", name, target) for name, target, seconds in record.passes), [0]
    )


def print_summary(compiles: Sequence[TracedCompile], row_limit: int) -> None:
    """Print the totals of `compiles`, and the `row_limit` most frequent slow paths."""
    seconds = sum(record.seconds for record in compiles)
    text.print_line(f"{format_count(len(compiles), 'compile')}, {seconds:,.1f} s in passes", "bold")
    counters = compile_trace.sum_counters(compiles)
    rows = {
        "Device passes skipped": counters[statistics.DEVICE_PASSES_SKIPPED],
        "PCH uses": counters[statistics.PCH_USES],
        "PCH builds": counters[statistics.PCH_BUILDS],
        "Speculation hits": counters[statistics.SPECULATION_HITS],
        "Run as stock": sum(not record.is_handled for record in compiles),
    }
    text.print_table(rows.items(), right_aligned=[1])
    if groups := list(compile_trace.group_slow_paths(compiles).items())[:row_limit]:
        text.print_heading("Slow paths, by their number of compiles")
        text.print_table(
            (
                (
                    len(uses),
                    reason,
                    _describe_slow_path(reason, uses[0][1]),
                    f"first in {uses[0][0]}",
                )
                for reason, uses in groups
            ),
            right_aligned=[0],
        )


def find_recommendations(compiles: Sequence[TracedCompile]) -> Iterator[str]:
    """Recommend `fast_compile` if the device passes of `compiles` without it take long enough."""
    candidates = [record for record in compiles if record.is_handled and not record.is_fast]
    seconds = _sum_device_pass_time(candidates)
    if seconds < _MIN_DEVICE_PASS_SECONDS:
        return
    message = 'Try fast_compile = true, after one build with fast_compile = "verify".'
    if kernel_free := [record for record in candidates if not record.has_kernels]:
        message += (
            f" It may skip the device passes of {format_count(len(kernel_free), 'compile')} with"
            f" no kernel, which took {_sum_device_pass_time(kernel_free):,.1f} s."
        )
    total_seconds = sum(record.seconds for record in candidates)
    yield f"{message} It precompiles shared headers for passes that took {total_seconds:,.1f} s."


def _sum_device_pass_time(compiles: Sequence[TracedCompile]) -> float:
    return compile_trace.sum_pass_time(compiles)["passes"].get("device pass", 0)


def _describe_slow_path(reason: str, detail: str) -> str:
    return ": ".join(filter(None, [get_reason_description(reason), detail]))
