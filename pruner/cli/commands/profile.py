"""Show the time breakdown of traced compiles and links, with cache misses and recommendations.

DIR contains the traces written with PRUNER_TRACE=DIR. The time of an image with several kernels is
divided evenly among them."""

import argparse
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pruner.cli.parser import add_format_option
from pruner.cli.render import compiles, recommendations, text, timeline
from pruner.cli.serializers.profile import serialize_profile
from pruner.engine import compile_trace, trace_analysis
from pruner.engine.trace_analysis import CacheMiss, TracedAction, TracedLink
from pruner.targets.target_names import normalize_target
from pruner.util.kernel_names import format_kernel_label, format_kernel_list
from pruner.util.text_format import format_count

EXAMPLE = "PRUNER_TRACE=$PWD/traces ninja && pruner profile traces"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR")
    parser.add_argument(
        "--top", type=int, default=5, metavar="N", help="rows per table; default: 5"
    )
    add_format_option(parser)


def run_command(options: argparse.Namespace) -> int:
    traces, row_limit = trace_analysis.read_traces(options.directory), max(options.top, 0)
    links = [trace for trace in traces if not trace.is_compile]
    records = [record for trace in traces for record in trace.compiles]
    totals = trace_analysis.sum_back_end_time(links)
    messages = list(compiles.find_recommendations(records))
    if links:
        messages += recommendations.find_recommendations(links)
    if options.format == "json":
        text.print_json(serialize_profile(links, records, totals, messages))
        return 0
    if records or not links:
        compiles.print_summary(records, row_limit)
        for name, values in compile_trace.sum_pass_time(records).items():
            _print_ranking(f"{name.capitalize()}, by their compile time", values, row_limit)
    if records and links:
        text.print_line()
    if links:
        _print_links(links, totals, row_limit)
    if messages:
        text.print_heading("What would help most")
        width = min(shutil.get_terminal_size().columns, 100)
        for number, message in enumerate(messages, 1):
            wrapper = textwrap.TextWrapper(width, f"  {number}. ", " " * 5, break_on_hyphens=False)
            for line in wrapper.wrap(message):
                text.print_line(line)
    return 0


def _print_links(
    links: Sequence[TracedLink], totals: dict[str, dict[str, float]], row_limit: int
) -> None:
    longest_link = max(links, key=lambda link: link.seconds)
    seconds = sum(totals["links"].values())
    text.print_line(f"{format_count(len(links), 'link')}, {seconds:,.1f} s in back ends", "bold")
    _print_misses(links, row_limit)
    seconds_by_label = defaultdict[str, float](float)
    for kernel, value in totals["kernels"].items():
        seconds_by_label[format_kernel_label(kernel)] += value
    seconds_by_device = {normalize_target(name): value for name, value in totals["devices"].items()}
    totals |= {"kernels": seconds_by_label, "devices": seconds_by_device}
    for name, values in totals.items():
        _print_ranking(f"{name.capitalize()}, by their time in back ends", values, row_limit)
    text.print_heading(
        f"Timeline of the longest link, {longest_link.output} ({longest_link.seconds:,.1f} s)"
    )
    timeline.print_timeline(longest_link)
    _print_critical_path(longest_link, 2 * row_limit)


def _print_misses(links: Sequence[TracedLink], row_limit: int) -> None:
    misses_by_cause = _group_by_cause(links)
    reused_count = sum(link.reused_image_count for link in links)
    if not misses_by_cause and not reused_count:
        return
    compiled_count = sum(map(len, misses_by_cause.values()))
    text.print_heading(f"{format_count(reused_count, 'image')} reused, {compiled_count:,} compiled")
    rows = (
        (
            len(misses),
            _format_total_time(misses),
            cause,
            format_kernel_list(dict.fromkeys(miss.kernel for miss in misses), 1),
        )
        for cause, misses in misses_by_cause.items()
    )
    text.print_table(rows, right_aligned=[0, 1])
    if repeats := trace_analysis.find_repeats(links, lambda miss: miss.anonymized_digest):
        text.print_heading(f"{format_count(len(repeats), 'image')} compiled in more than one link")
        text.print_table(map(_describe_repeat, repeats[:row_limit]), right_aligned=[0, 1])


def _describe_repeat(misses: list[CacheMiss]) -> list[str]:
    similarity = (
        "the same bytes" if trace_analysis.have_identical_code(misses) else "other type names"
    )
    first_miss = misses[0]
    return [
        f"{len(misses)} links",
        _format_total_time(misses),
        similarity,
        first_miss.device,
        format_kernel_label(first_miss.kernel),
    ]


def _print_ranking(title: str, seconds: Mapping[str, float], row_limit: int) -> None:
    if ranked := trace_analysis.rank_by_time(seconds)[:row_limit]:
        text.print_heading(title)
        total, max_seconds = sum(seconds.values()), ranked[0][1]
        rows = (
            (f"{value:,.2f} s", f"{value / total:.0%}", text.format_bar(value, max_seconds), name)
            for name, value in ranked
        )
        text.print_table(rows, right_aligned=[0, 1])


def _print_critical_path(link: TracedLink, row_limit: int) -> None:
    path = list(trace_analysis.follow_critical_path(link.actions))[::-1]
    slowest = sorted(path, key=lambda entry: -entry[0].seconds - entry[1])[:row_limit]
    if slowest:
        qualifier = f", its {row_limit} longest jobs" if len(path) > row_limit else ""
        text.print_heading(f"Critical path{qualifier}")
        rows = (
            (
                f"{action.seconds:.2f} s",
                f"waited {wait_seconds:.2f} s",
                action.tool,
                _describe_subject(action),
            )
            for action, wait_seconds in sorted(slowest, key=lambda entry: entry[0].start)
        )
        text.print_table(rows, right_aligned=[0, 1])


def _describe_subject(action: TracedAction) -> str:
    return (
        f"{action.device} {format_kernel_label(min(action.kernels)[0])}".strip()
        if action.kernels
        else action.unit
    )


def _group_by_cause(links: Sequence[TracedLink]) -> dict[str, list[CacheMiss]]:
    """Group the cache misses of `links` by cause. Causes and misses are sorted slowest first."""
    misses_by_cause: dict[str, list[CacheMiss]] = {}
    misses = (miss for link in links for miss in link.misses)
    for miss in sorted(misses, key=lambda miss: -miss.seconds):
        misses_by_cause.setdefault(miss.cause, []).append(miss)
    return dict(
        sorted(misses_by_cause.items(), key=lambda item: -sum(miss.seconds for miss in item[1]))
    )


def _format_total_time(misses: Sequence[CacheMiss]) -> str:
    return f"{sum(miss.seconds for miss in misses):,.2f} s"
