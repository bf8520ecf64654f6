"""Counts the distinct sequences of work-group barriers along a kernel's acyclic paths.

PoCL copies the code that follows a conditional barrier, so its compile time depends on this
count, not on the number of barriers or blocks. A path ends at a back edge; calls are followed.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pruner.formats.device.cfg import BARRIER, ControlFlowGraph
from pruner.formats.device.definitions import traverse_post_order

MAX_SEQUENCE_COUNT = 1 << 20
"""The value at which counts saturate."""

_PATH_END = 1
"""The bit for the end of a path, in a bit set of barrier sites."""


class _FunctionSummary(NamedTuple):
    sequence_count: int
    """The number of sequences that are not empty."""
    has_barrier_free_path: bool


def count_barrier_sequences(
    functions: Mapping[str, ControlFlowGraph], kernels: Iterable[str]
) -> dict[str, int]:
    """Return the sequence count of each of `kernels` that has a graph in `functions`."""

    def get_callees(name: str) -> Iterator[str]:
        blocks = functions[name].values()
        return (callee for block in blocks for callee in block.callees if callee in functions)

    roots = [name for name in kernels if name in functions]
    summaries = {BARRIER: _FunctionSummary(1, False)}
    for name in traverse_post_order(roots, get_callees):
        summaries[name] = _summarize_function(functions[name], summaries)
    return {name: min(sum(summaries[name]), MAX_SEQUENCE_COUNT) for name in roots}


def _summarize_function(
    blocks: ControlFlowGraph, summaries: Mapping[str, _FunctionSummary]
) -> _FunctionSummary:
    """Count the sequences in `blocks`, given the `summaries` of the callees.

    A backward pass computes, for each block, the bit set of barrier sites that can execute next.
    """
    sequence_counts = [1]
    next_sites: dict[str, int] = {}

    def count_sequences(sites: int) -> int:
        count = 0
        while sites and count < MAX_SEQUENCE_COUNT:
            count += sequence_counts[sites.bit_length() - 1]
            sites ^= 1 << sites.bit_length() - 1
        return min(count, MAX_SEQUENCE_COUNT)

    def get_successors(label: str) -> Iterator[str]:
        return (successor for successor in blocks[label].successors if successor in blocks)

    sites = _PATH_END
    for label in traverse_post_order(list(blocks)[:1], get_successors):
        sites = 0
        for successor in get_successors(label):
            sites |= next_sites.get(successor, _PATH_END)
        sites = sites or _PATH_END
        for callee in reversed(blocks[label].callees):
            count, has_barrier_free_path = summaries.get(callee, (0, True))
            if count:
                sequence_counts.append(min(count * count_sequences(sites), MAX_SEQUENCE_COUNT))
                sites = (1 << len(sequence_counts) - 1) | (sites if has_barrier_free_path else 0)
        next_sites[label] = sites
    return _FunctionSummary(count_sequences(sites & ~_PATH_END), bool(sites & _PATH_END))
