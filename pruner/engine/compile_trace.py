"""Reads the events of a trace that describe compiles, and groups them by source."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pruner.engine import trace
from pruner.formats.region import FormatError


class SlowPath(NamedTuple):
    reason: str
    detail: str
    """The file or option that caused it, or an empty string."""


class TracedPass(NamedTuple):
    name: str
    target: str
    seconds: float


class TracedCompile(NamedTuple):
    source: str
    is_handled: bool
    """False if the stock command ran, in which case `slow_paths` has the reason."""
    is_fast: bool
    """The setting `fast_compile`."""
    has_kernels: bool
    passes: list[TracedPass]
    counters: Counter[str]
    """The uses of each fast path, under their names in `pruner stats`."""
    slow_paths: list[SlowPath]

    @property
    def seconds(self) -> float:
        """The sum over `passes`, which exceeds the wall time if they overlap."""
        return sum(each.seconds for each in self.passes)


def parse_compiles(events: Iterable[Mapping[str, Any]]) -> list[TracedCompile]:
    """Return a record for each source that the serialized `events` of one trace mention."""
    events_by_source = defaultdict[str, list[Mapping[str, Any]]](list)
    for event in events:
        is_pass = event["cat"] == trace.JOB and "pass" in event["args"]
        if is_pass or event["cat"] in (trace.SOURCE, trace.FAST_PATH, trace.SLOW_PATH):
            events_by_source[str(event["args"]["unit"])].append(event)
    return [_parse_compile(*item) for item in events_by_source.items()]


def sum_pass_time(compiles: Iterable[TracedCompile]) -> dict[str, dict[str, float]]:
    """Return the seconds of `compiles` by source and by pass."""
    totals = {name: defaultdict[str, float](float) for name in ("sources", "passes")}
    for record in compiles:
        for name, _, seconds in record.passes:
            totals["sources"][record.source] += seconds
            totals["passes"][name] += seconds
    return dict(totals)


def sum_counters(compiles: Iterable[TracedCompile]) -> Counter[str]:
    return sum((record.counters for record in compiles), Counter())


def group_slow_paths(compiles: Iterable[TracedCompile]) -> dict[str, list[tuple[str, str]]]:
    """Return the (source, detail) of each compile by reason, the most frequent reason first."""
    groups = defaultdict[str, list[tuple[str, str]]](list)
    for record in compiles:
        for reason, detail in dict(record.slow_paths).items():
            groups[reason].append((record.source, detail))
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def parse_seconds(value: float) -> float:
    """Return the duration `value` of a trace file, or raise FormatError if it is out of range."""
    if not 0 <= value < 1e9:
        raise FormatError(f"not a pruner trace: duration of {value} seconds is out of range")
    return float(value)


def _parse_compile(source: str, events: Sequence[Mapping[str, Any]]) -> TracedCompile:
    passes, counters, slow_paths = [], Counter[str](), []
    summary: Mapping[str, Any] = {}
    for event in events:
        name, args = str(event["name"]), event["args"]
        if event["cat"] == trace.SOURCE:
            summary = args
        elif event["cat"] == trace.FAST_PATH:
            counters[name] += int(args["count"])
        elif event["cat"] == trace.SLOW_PATH:
            slow_paths.append(SlowPath(name, str(args["detail"])))
        else:
            seconds = parse_seconds(event["dur"] / 1e6)
            passes.append(TracedPass(str(args["pass"]), str(args["target"]), seconds))
    is_fast, has_kernels = bool(summary.get("fast_compile")), bool(summary.get("has_kernels"))
    unique_paths = list(dict.fromkeys(slow_paths))
    return TracedCompile(
        source, bool(summary), is_fast, has_kernels, passes, counters, unique_paths
    )
