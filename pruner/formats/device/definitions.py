"""Computes kernel fingerprints and weights from a module's reference graph, in any format."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

_MAX_CALL_COUNT = 1 << 60


class Definition[Key: Hashable](NamedTuple):
    content: str
    """The text of the definition, without names."""
    references: list[Key]
    is_function: bool
    """Whether it is a function with a body."""


class KernelFingerprint(NamedTuple):
    digest: str
    """The digest of a kernel and of everything that it references."""
    call_count: int
    """The number of calls, direct and transitive, that were not inlined."""


def compute_fingerprints[Key: Hashable](
    kernels: Mapping[str, Key], parse_definition: Callable[[Key], Definition[Key]]
) -> dict[str, KernelFingerprint]:
    """Return the fingerprint of each of `kernels`, calling `parse_definition` once per key."""
    get_definition = cache(parse_definition)
    fingerprints: dict[Key, KernelFingerprint] = {}
    for key in traverse_post_order(
        kernels.values(), lambda key: iter(get_definition(key).references)
    ):
        references = [
            reference for reference in get_definition(key).references if reference in fingerprints
        ]
        content = " ".join(
            [
                get_definition(key).content,
                *(fingerprints[reference].digest for reference in references),
            ]
        )
        call_count = sum(
            fingerprints[reference].call_count + get_definition(reference).is_function
            for reference in references
        )
        digest = hashlib.sha256(content.encode(errors="replace")).hexdigest()[:32]
        fingerprints[key] = KernelFingerprint(digest, min(call_count, _MAX_CALL_COUNT))
    return {name: fingerprints[key] for name, key in kernels.items()}


def compute_kernel_weights[Key: Hashable](
    kernels: Mapping[str, Key], sizes: Mapping[Key, int], callees: Mapping[Key, Collection[Key]]
) -> dict[str, int]:
    """Return the size of each of `kernels` plus its share of the `sizes` of its `callees`."""
    order = list(
        traverse_post_order(kernels.values(), lambda caller: iter(callees.get(caller, ())))
    )
    caller_counts = Counter(callee for key in order for callee in callees.get(key, ()))
    totals: dict[Key, float] = {}
    for key in order:
        callee_share = sum(
            totals.get(callee, 0) / caller_counts[callee] for callee in callees.get(key, ())
        )
        totals[key] = sizes.get(key, 0) + callee_share
    return {name: round(totals[key]) for name, key in kernels.items()}


def traverse_post_order[Key: Hashable](
    roots: Iterable[Key], get_successors: Callable[[Key], Iterator[Key]]
) -> Iterator[Key]:
    """Yield each node reachable from `roots` after its successors, ignoring back edges."""
    visited = set()
    stack: list[tuple[Key | None, Iterator[Key]]] = [(None, iter(roots))]
    while stack:
        node, children = stack[-1]
        for child in children:
            if child not in visited:
                visited.add(child)
                stack.append((child, get_successors(child)))
                break
        else:
            stack.pop()
            if node is not None:
                yield node
