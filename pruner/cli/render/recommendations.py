"""Derives recommendations for shorter link times from a build's traces."""

import re
from collections.abc import Iterator, Sequence

from pruner.engine import trace, trace_analysis
from pruner.engine.trace_analysis import TracedLink
from pruner.formats.host import descriptor, elf
from pruner.formats.region import FormatError, map_file
from pruner.payloads import liveness
from pruner.util.kernel_names import format_kernel_label
from pruner.util.text_format import format_count

# A recommendation is printed only if it affects more than this fraction of the total link time.
_MIN_TIME_FRACTION = 0.1
_GNU_LINKER_PATTERN = r"(.*-)?ld(\.bfd)?"

_Recommendation = tuple[float, str]
"""The affected time in seconds, and the message."""


def find_recommendations(links: Sequence[TracedLink]) -> list[str]:
    """Return the recommendations for `links`, in descending order of the affected time."""
    min_seconds = _MIN_TIME_FRACTION * sum(link.seconds for link in links)
    candidates = [
        *_analyze_cache_misses(links),
        *_analyze_link(max(links, key=lambda link: link.seconds)),
    ]
    return [
        message for seconds, message in sorted(candidates, reverse=True) if seconds > min_seconds
    ]


def _analyze_cache_misses(links: Sequence[TracedLink]) -> Iterator[_Recommendation]:
    misses = [miss for link in links for miss in link.misses]
    seconds = sum(miss.seconds for miss in misses if miss.cause == trace.NOT_CACHED)
    yield (
        seconds,
        (
            f"Turn the cache on, or remove what keeps jobs out of it: they took {seconds:,.1f} s. "
            "`pruner explain` gives the reason."
        ),
    )
    repeats = trace_analysis.find_repeats(links, lambda miss: miss.code_digest)
    seconds = sum(miss.seconds for misses in repeats for miss in misses[1:])
    yield (
        seconds,
        (
            f"Give all links one cache that is large enough, or a remote cache: "
            f"{seconds:,.1f} s went into images that another link had compiled."
        ),
    )
    seconds = sum(miss.seconds for miss in misses if miss.cause == trace.KERNEL_NAMES_CHANGED)
    yield (
        seconds,
        (
            "Edit OpenMP sources in place, or put a #line directive before their target regions: "
            f"{seconds:,.1f} s went into kernels whose source had only a new inode or line."
        ),
    )
    non_lean_links = [link for link in links if not link.is_lean]
    savings = {
        "dead kernels": sum(map(_estimate_dead_kernel_seconds, non_lean_links)),
        "images in which only type names changed": sum(
            miss.seconds
            for link in non_lean_links
            for miss in link.misses
            if miss.cause == trace.TYPE_NAMES_CHANGED
        ),
    }
    causes = " and ".join(f"{value:,.1f} s on {name}" for name, value in savings.items() if value)
    yield sum(savings.values()), f"Try a lean link, with PRUNER_LEAN=1. Back ends spent {causes}."


def _estimate_dead_kernel_seconds(link: TracedLink) -> float:
    """Return the compile time of the kernels that the output of `link` cannot launch.

    It is a lower bound, and 0 if the output is unreadable.
    """
    misses = [miss for miss in link.misses if miss.kernels]
    if not misses:
        return 0
    try:
        host = elf.ElfFile(map_file(link.output))
        kernels = {name for image in descriptor.read_images(host) for name in image.entry_names}
        dead_kernels = liveness.find_unreferenced_kernels(host, kernels)
    except FormatError:
        return 0
    return sum(
        miss.seconds * len(miss.kernels & dead_kernels) / len(miss.kernels)
        for miss in misses
        if miss.cause != trace.TYPE_NAMES_CHANGED
    )


def _analyze_link(link: TracedLink) -> Iterator[_Recommendation]:
    backend_actions = [action for action in link.actions if action.is_back_end]
    slot_count, backend_seconds = (
        len({action.lane for action in link.actions}),
        sum(action.seconds for action in backend_actions),
    )
    slowest = max(backend_actions, key=lambda action: action.seconds, default=None)
    if slowest and slowest.seconds > link.seconds / 2 and len(slowest.kernels) > 1:
        kernel, unit = slowest.kernels[0]
        yield (
            slowest.seconds,
            (
                f"Link with -fsycl-device-code-split=per_kernel. One image from {unit} took "
                f"{slowest.seconds:,.1f} s, and its {len(slowest.kernels):,} kernels, such as "
                f"{format_kernel_label(kernel)}, could compile in parallel "
                "and be cached separately."
            ),
        )
    elif len(backend_actions) > 2 * slot_count and backend_seconds > slot_count * link.seconds / 2:
        yield (
            backend_seconds / slot_count,
            (
                f"Give the link more processors, or a Slurm allocation with PRUNER_CLUSTER=slurm. "
                f"Back ends kept its {format_count(slot_count, 'slot')} busy for "
                f"{backend_seconds / slot_count:,.1f} s."
            ),
        )
    seconds = sum(
        action.seconds for action in link.actions if re.fullmatch(_GNU_LINKER_PATTERN, action.tool)
    )
    if seconds > link.seconds / 2:
        yield seconds, f"Try -fuse-ld=lld. The host linker took {seconds:,.1f} s."
