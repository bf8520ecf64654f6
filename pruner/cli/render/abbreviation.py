"""Abbreviates long names with ellipses, so that distinct names remain distinct."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

_MAX_WINDOW_COUNT = 3
_TRAILING_IDENTIFIER = re.compile(r"\w{0,4}$")


def abbreviate_names(names: Iterable[str], max_length: int, ellipsis: str) -> dict[str, str]:
    """Map each of `names` to a distinct abbreviation of at most `max_length` characters.

    An abbreviation keeps the start and the end of the name. If two collide, they also keep a window
    at the offset of their first difference, and as a last resort get a number.
    """
    window_offsets: dict[str, list[int]] = {name: [] for name in names}
    abbreviations = {
        name: _abbreviate_name(name, [], max_length, ellipsis) for name in window_offsets
    }
    for _ in range(_MAX_WINDOW_COUNT):
        for colliding_names in _find_collisions(abbreviations):
            common_prefix = _find_common_prefix(colliding_names)
            match = _TRAILING_IDENTIFIER.search(common_prefix[-4:])
            for name in colliding_names:
                window_offsets[name].append(len(common_prefix) - len(match[0] if match else ""))
                abbreviations[name] = _abbreviate_name(
                    name, window_offsets[name], max_length, ellipsis
                )
    ambiguous_names = (
        name for colliding_names in _find_collisions(abbreviations) for name in colliding_names
    )
    for number, name in enumerate(ambiguous_names, 1):
        suffix = f" #{number}"
        abbreviations[name] = (
            _abbreviate_name(name, window_offsets[name], max_length - len(suffix), ellipsis)
            + suffix
        )
    return abbreviations


def _find_common_prefix(names: Sequence[str]) -> str:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    return "".join(column[0] for column in columns)


def _find_collisions(abbreviations: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for name, abbreviation in abbreviations.items():
        groups.setdefault(abbreviation, []).append(name)
    return [names for names in groups.values() if len(names) > 1]


def _abbreviate_name(
    name: str, window_offsets: Sequence[int], max_length: int, ellipsis: str
) -> str:
    if len(name) <= max_length:
        return name
    max_length -= len(ellipsis) * (len(window_offsets) + 1)
    width = max_length // (len(window_offsets) + 2 if window_offsets else 3)
    # The end of a path or of a qualified name is the most informative part.
    tail_length = max_length - width * (len(window_offsets) + 1)
    spans = sorted(
        [
            (0, width),
            *((offset, offset + width) for offset in window_offsets),
            (len(name) - tail_length, len(name)),
        ]
    )
    abbreviation, end = "", 0
    for start, stop in spans:
        abbreviation += (ellipsis if start > end else "") + name[max(start, end) : stop]
        end = max(end, stop)
    return abbreviation
