"""Parses the output of `clang -E`, with or without `-dD -dI`, into a segment per line marker."""

import os
import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

PREDEFINED_FILES = ("<built-in>", "<command line>")

_LINE_MARKER = re.compile(rb'\n# \d+ "(.*)')
_DIRECTIVE = re.compile(rb"\n#(?:define|undef|include|include_next|import) .*")
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


class Segment(NamedTuple):
    """The text between one line marker and the next."""

    path: str
    is_system: bool
    depth_change: int
    """1 if the marker enters an included file, -1 if it returns from one, otherwise 0."""
    tokens: bytes
    """The text that the parser sees, pragmas included. It is empty if that is only whitespace."""


class TranslationUnit:
    def __init__(self, text: bytes, has_directives: bool = False) -> None:
        self._text = b"\n" + text
        fields = _LINE_MARKER.split(
            _DIRECTIVE.sub(b"", self._text) if has_directives else self._text
        )
        # A file has many markers, so each distinct one is parsed once.
        markers = {marker: _parse_marker(marker) for marker in set(fields[1::2])}
        self.segments = [
            Segment._make((*markers[marker], b"" if tokens.isspace() else tokens))
            for marker, tokens in zip(fields[1::2], fields[2::2], strict=True)
        ]

    @cached_property
    def tokens_by_path(self) -> dict[str, bytes]:
        """The tokens of each file that has any, over all of its inclusions."""
        parts = defaultdict(list)
        for segment in self.segments:
            if segment.tokens:
                parts[segment.path].append(segment.tokens)
        return {path: b"".join(tokens) for path, tokens in parts.items()}

    def count_token_bytes(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)

    def get_text(self, start: int, end: int) -> bytes:
        """Return the segments from index `start` up to `end`, with markers and directives."""
        return self._text[self._offsets[start] : self._offsets[end]]

    def get_directives(self, index: int) -> list[bytes]:
        """Return the `#define`, `#undef` and `#include` lines of the segment at `index`."""
        return [line[1:] for line in _DIRECTIVE.findall(self.get_text(index, index + 1))]

    def find_file_end(self, start: int) -> int:
        """Return the index of the segment that returns from the file entered at `start`."""
        depth = 0
        for index in range(start, len(self.segments)):
            depth += self.segments[index].depth_change
            if not depth:
                return index
        return len(self.segments)

    def find_include_stack(self, path: str) -> list[tuple[str, int]]:
        """Return the file and line of each `#include` that first leads to `path`."""
        starts: list[int] = []
        for index, segment in enumerate(self.segments):
            if segment.depth_change < 0:
                starts.pop()
            elif segment.depth_change > 0:
                starts.append(index)
                if segment.path == path:
                    ends = [
                        self.find_file_end(start)
                        for start in starts
                        if self.segments[start].path not in PREDEFINED_FILES
                    ]
                    return [(self.segments[end].path, self._get_line(end) - 1) for end in ends]
        return []

    def _get_line(self, index: int) -> int:
        return int(self.get_text(index, index + 1).split(maxsplit=2)[1])

    @cached_property
    def _offsets(self) -> list[int]:
        return [*(marker.start() for marker in _LINE_MARKER.finditer(self._text)), len(self._text)]


def _parse_marker(marker: bytes) -> tuple[str, bool, int]:
    """Return the first fields of a Segment from the part of a line marker after its first quote."""

    def unescape(match: re.Match[bytes]) -> bytes:
        escaped = match[1]
        return bytes([int(escaped, 8)]) if len(escaped) == 3 else escaped.replace(b"t", b"\t")

    quoted_path, _, flags = marker.rpartition(b'"')
    path = os.fsdecode(_ESCAPE.sub(unescape, quoted_path))
    return path, b"3" in flags, (b"1" in flags) - (b"2" in flags)
