"""Parses the input files that GNU ld, gold, lld and mold list for `-t` (`--trace`)."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple


class TracedInput(NamedTuple):
    path: str
    """The file or archive, as the linker printed it."""
    member: str = ""
    """The archive member. GNU ld prints a thin archive's member as a file, so it has none."""


def parse_input_name(text: str) -> TracedInput | None:
    """Parse a path, `lib.a(k.o)` or an older ld's `(lib.a)k.o`. Return None for any other `text`.

    Names may contain parentheses, so the result is the first split whose path is an existing file.
    """
    splits = _list_splits(text.removeprefix("trace: "))
    return next((split for split in splits if os.path.isfile(split.path)), None)


def _list_splits(text: str) -> Iterator[TracedInput]:
    yield TracedInput(text)
    for match in re.finditer(r"[()]", text):
        if match[0] == "(" and text.endswith(")"):
            yield TracedInput(text[: match.start()], text[match.end() : -1])
        elif match[0] == ")" and text.startswith("("):
            yield TracedInput(text[1 : match.start()], text[match.end() :])
