"""Reads a directory of traces, and aggregates back-end time and cache misses."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pruner.engine import trace
from pruner.engine.compile_trace import TracedCompile, parse_compiles, parse_seconds
from pruner.formats.region import FormatError, add_error_context

MAX_SIZE = 1 << 30
NO_KERNEL = "(no kernel)"

Event = dict[str, Any]


class TracedAction(NamedTuple):
    tool: str
    start: float
    seconds: float
    lane: int
    number: int
    predecessor_number: int
    """The `number` of the action that this action waited for."""
    unit: str
    target: str
    device: str
    is_back_end: bool
    kernels: list[tuple[str, str]]
    """The (symbol, unit) pair of each kernel in the image."""


class CacheMiss(NamedTuple):
    """An image that a link compiled."""

    output: str
    kernel: str
    device: str
    cause: str
    seconds: float
    code_digest: str
    """The digest of the code and flags."""
    anonymized_digest: str
    """The same digest, computed without type names."""
    kernels: frozenset[str]


class TracedLink(NamedTuple):
    output: str
    seconds: float
    is_lean: bool
    actions: list[TracedAction]
    reused_image_count: int
    """The number of images that were read from the cache."""
    misses: list[CacheMiss]
    compiles: Sequence[TracedCompile] = ()
    is_compile: bool = False
    """True if the command only compiles, and links nothing."""


def read_traces(directory: str) -> list[TracedLink]:
    """Parse every `.json` file in `directory`. Raise FormatError if there is none."""
    links = []
    for name in sorted(name for name in os.listdir(directory) if name.endswith(".json")):
        path = os.path.join(directory, name)
        with add_error_context(path):
            links.append(_read_trace(path))
    if not links:
        raise FormatError(f"{directory}: no trace files found; link with PRUNER_TRACE set to it")
    return links


def sum_back_end_time(links: Iterable[TracedLink]) -> dict[str, dict[str, float]]:
    """Return the seconds in back ends by link, by unit, by kernel and by device."""
    totals = {
        name: defaultdict[str, float](float) for name in ("links", "units", "kernels", "devices")
    }
    for link in links:
        for action in (action for action in link.actions if action.is_back_end):
            totals["links"][link.output] += action.seconds
            totals["devices"][action.device or action.target] += action.seconds
            kernels = action.kernels or [(NO_KERNEL, action.unit)]
            for kernel, unit in kernels:
                totals["kernels"][kernel] += action.seconds / len(kernels)
                totals["units"][unit] += action.seconds / len(kernels)
    return dict(totals)


def find_repeats(
    links: Iterable[TracedLink], get_key: Callable[[CacheMiss], str]
) -> list[list[CacheMiss]]:
    """Return the misses of each image that several `links` compiled, the slowest image first.

    `get_key` returns the digest that identifies an image, or "" if there is none.
    """
    misses_by_image: dict[str, list[CacheMiss]] = {}
    for link in links:
        for key, miss in {get_key(miss): miss for miss in link.misses}.items():
            if key:
                misses_by_image.setdefault(key, []).append(miss)
    repeats = (misses for misses in misses_by_image.values() if len(misses) > 1)
    return sorted(repeats, key=lambda misses: -sum(miss.seconds for miss in misses))


def have_identical_code(misses: Iterable[CacheMiss]) -> bool:
    return len({miss.code_digest for miss in misses}) == 1


def rank_by_time(seconds_by_name: Mapping[str, float]) -> list[tuple[str, float]]:
    """Return the nonzero items of `seconds_by_name`, in descending order of time."""
    items = (item for item in seconds_by_name.items() if item[1] > 0)
    return sorted(items, key=lambda item: -item[1])


def follow_critical_path(actions: Sequence[TracedAction]) -> Iterator[tuple[TracedAction, float]]:
    """Yield the critical path of `actions` in reverse, starting with the last action.

    Each action is paired with the seconds between the end of its predecessor and its own start.
    """
    actions_by_number = {action.number: action for action in actions}
    action = actions_by_number.pop(max(actions_by_number, default=0), None)
    while action:
        predecessor = actions_by_number.pop(action.predecessor_number, None)
        yield (
            action,
            max(action.start - (predecessor.start + predecessor.seconds if predecessor else 0), 0),
        )
        action = predecessor


def _read_trace(path: str) -> TracedLink:
    if os.path.getsize(path) > MAX_SIZE:
        raise FormatError(f"larger than the limit of {MAX_SIZE >> 30} GiB")
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        link = document["otherData"]["pruner"]
        if link["version"] != trace.VERSION:
            raise FormatError(f"version {link['version']!r}; this release reads {trace.VERSION}")
        output, events = str(link["output"]), defaultdict[str, list[Event]](list)
        for event in document["traceEvents"]:
            events[event["cat"]].append(event)
        # Traces from 0.3.0 have no `lean` key, but only a lean link has this pass.
        has_probe_pass = any(event["name"] == "probe" for event in events[trace.PASS])
        return TracedLink(
            output,
            parse_seconds(link["seconds"]),
            bool(link.get("lean", has_probe_pass)),
            list(map(_parse_action, events[trace.JOB])),
            sum(int(hit["args"].get("images", 0)) for hit in events[trace.HIT]),
            [_parse_miss(output, event["args"]) for event in events[trace.COMPILED]],
            parse_compiles(document["traceEvents"]),
            bool(link.get("compile")),
        )
    except json.JSONDecodeError as error:
        raise FormatError(f"not a pruner trace: invalid JSON at line {error.lineno}") from None
    except ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError:
        raise FormatError(
            "not a pruner trace: 'otherData.pruner' or 'traceEvents' is missing or invalid"
        ) from None


def _parse_action(event: Event) -> TracedAction:
    args = event["args"]
    kernels = zip(args.get("kernels", ()), args.get("sources", ()), strict=True)
    return TracedAction(
        str(event["name"]),
        parse_seconds(event["ts"] / 1e6),
        parse_seconds(event["dur"] / 1e6),
        int(event["tid"]),
        int(args["number"]),
        int(args["after"]),
        str(args["unit"]),
        str(args["target"]),
        str(args.get("device", "")),
        "kernels" in args,
        [(str(kernel), str(unit)) for kernel, unit in kernels],
    )


def _parse_miss(output: str, args: Event) -> CacheMiss:
    return CacheMiss(
        output,
        str(min(args["kernels"], default=NO_KERNEL)),
        str(args["device"] or args["target"]),
        str(args["cause"]),
        parse_seconds(args["seconds"]),
        str(args.get("code", "")),
        str(args.get("nameless", "")),
        frozenset(map(str, args["kernels"])),
    )
