"""Reads and writes the text files in which `sycl-post-link` describes its images.

A table is a `[Code|Properties|Symbols]` line and one row of file names for each image. A properties
file is `[SET]` lines, each followed by its `NAME=TYPE|VALUE` lines.
"""

import binascii
import os
from collections.abc import Collection, Iterable, Sequence

from pruner.formats.region import FormatError

HEADER = "[Code|Properties|Symbols]"


def parse_file_table(content: bytes) -> list[list[str]]:
    header, *lines = os.fsdecode(content).splitlines() or [""]
    rows = [line.split("|") for line in lines if line]
    if header != HEADER or any(len(row) != 3 for row in rows):
        raise FormatError(f"image table does not have the columns {HEADER}")
    return rows


def serialize_file_table(rows: Iterable[Sequence[str]]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in [HEADER, *map("|".join, rows)]))


def parse_property_sets(
    content: bytes, set_names: Collection[str]
) -> dict[str, dict[str, int | bytes]]:
    """Return the sets in `set_names`, with the values that a linked image would hold."""
    property_sets: dict[str, dict[str, int | bytes]] = {}
    values = None
    for line in os.fsdecode(content).splitlines():
        if line.startswith("["):
            values = property_sets.setdefault(line[1:-1], {}) if line[1:-1] in set_names else None
        elif line and values is not None:
            name, _, typed_value = line.partition("=")
            type_id, _, text = typed_value.partition("|")
            values[name] = int(text) if type_id == "1" else _decode_base64(text)
    return property_sets


def _decode_base64(text: str) -> bytes:
    """Decode LLVM's variant of Base64, which has the low bits first and no padding."""
    padded = "A" * (-len(text) % 4) + text[::-1]
    return binascii.a2b_base64(padded)[::-1][: len(text) * 3 // 4]
