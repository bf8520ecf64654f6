"""Matches and normalizes OpenMP kernel names, which differ between checkouts of one source.

A name has the form `__omp_offloading_DEVICE_INODE_FUNCTION_lLINE`. The symbols that belong to a
kernel, such as its outlined regions, append a suffix to it.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial

PREFIX = "__omp_offloading_"

_NAME = re.compile(rf"{PREFIX}([\da-f]+_[\da-f]+)_([\w$]{{1,4096}})_l(\d{{1,10}})", re.A)


def match_kernels(old_symbols: Iterable[str], new_symbols: Iterable[str]) -> dict[str, str]:
    """Map the OpenMP kernels in `old_symbols` to those of the same function in `new_symbols`."""
    matches: dict[str, str] = {}
    new_groups = _group_by_function(new_symbols)
    for function, old in _group_by_function(old_symbols).items():
        new = new_groups.get(function, [])
        # If a function gained or lost a region, an unchanged name is better evidence than order.
        common = set() if len(old) == len(new) else set(old) & set(new)
        unmatched = ([symbol for symbol in side if symbol not in common] for side in (old, new))
        matches.update(zip(*unmatched, strict=False))
    return matches


def create_normalizer(symbols: Iterable[str]) -> Callable[[str], str] | None:
    """Return a function that replaces the source location in each name of `symbols` in a text with
    an index, or None if `symbols` has no OpenMP kernel."""
    replacements = {
        match[0]: f"{PREFIX}{function}#{index}"
        for function, group in _group_by_function(symbols).items()
        for index, symbol in enumerate(group)
        if (match := _NAME.match(symbol))
    }
    if not replacements:
        return None
    return partial(_NAME.sub, lambda match: replacements.get(match[0], match[0]))


def _group_by_function(symbols: Iterable[str]) -> dict[str, list[str]]:
    """Group the OpenMP kernels in `symbols`, ordered by first appearance of file, then by line."""
    matches = list(filter(None, map(_NAME.match, dict.fromkeys(symbols))))
    file_ids = dict.fromkeys(match[1] for match in matches)
    file_indices = {file_id: index for index, file_id in enumerate(file_ids)}
    groups: dict[str, list[str]] = {}
    for match in sorted(
        matches, key=lambda item: (file_indices[item[1]], int(item[3]), item.string)
    ):
        groups.setdefault(match[2], []).append(match.string)
    return groups
