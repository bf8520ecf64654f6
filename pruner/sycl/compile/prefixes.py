"""Finds the prefixes of a translation unit that a precompiled header (PCH) can replace.

A prefix ends after an `#include`, at a point where no file that is still open has produced a token.
The compiler can then load the prefix from a PCH and read the source from its first line: include
guards skip the precompiled files, and the parser sees stock's tokens in stock's order. No header is
ever moved across a declaration. Sources share a prefix if its tokens are equal, whichever files
include it.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_128

from pruner.sycl.compile.preprocessed import PREDEFINED_FILES, Segment, TranslationUnit

_MIN_SIZE = 512 << 10
_MIN_SIZE_STEP = 64 << 10
_PRAGMA = re.compile(rb"\n *#(?:pragma|ident)\b *(.*)")
# A PCH stores the effect of these pragmas, or they apply only to the next statement.
_SERIALIZED_PRAGMA = re.compile(
    rb"(GCC|clang) (diagnostic|loop|unroll|ivdep)|(no)?(unroll|vector)|ivdep|STDC FP_CONTRACT"
    rb"|float_control|pack|clang fp|omp (simd|parallel|for|atomic|critical|barrier|single|master)"
)


class Prefix(NamedTuple):
    end: int
    """The index of the first segment after the prefix."""
    size: int
    """The number of bytes of tokens."""
    digest: str
    has_project_tokens: bool


class TokenSerializer:
    """Serializes tokens and their files, independently of where line markers divide them."""

    def __init__(self) -> None:
        self._file = ("", False)

    def serialize_segments(self, segments: Iterable[Segment]) -> bytes:
        parts = []
        for path, is_system, _, tokens in segments:
            if tokens:
                if self._file != (path, is_system):
                    self._file = (path, is_system)
                    parts.append(os.fsencode(f"\0{path}\0{is_system}\0"))
                parts.append(tokens)
        return b"".join(parts).replace(b"\n", b"")


def find_prefixes(unit: TranslationUnit, is_allowed: Callable[[Segment], bool]) -> Iterator[Prefix]:
    """Yield the prefixes of `unit`, shortest first, whose segments all satisfy `is_allowed`."""
    serializer, hasher, open_files_with_tokens = TokenSerializer(), xxh3_128(), [False]
    size = hashed_end = visibility_depth = 0
    next_size, has_project_tokens = _MIN_SIZE, False
    for index, segment in enumerate(unit.segments):
        if segment.depth_change > 0:
            open_files_with_tokens.append(False)
        elif segment.depth_change < 0:
            open_files_with_tokens.pop()
            is_boundary = not (segment.is_system or visibility_depth or any(open_files_with_tokens))
            if is_boundary and size >= next_size:
                hasher.update(serializer.serialize_segments(unit.segments[hashed_end:index]))
                hashed_end, next_size = index, size + _MIN_SIZE_STEP
                yield Prefix(index, size, hasher.hexdigest(), has_project_tokens)
        if not segment.tokens:
            continue
        if len(open_files_with_tokens) <= 1 or not _is_stable_path(segment.path):
            return
        if not is_allowed(segment):
            return
        for pragma in _PRAGMA.findall(segment.tokens) if b"#" in segment.tokens else ():
            if pragma.startswith(b"GCC visibility"):
                visibility_depth += 1 if b"push" in pragma else -1
            elif not _SERIALIZED_PRAGMA.match(pragma):
                return
        open_files_with_tokens[-1] = True
        size += len(segment.tokens) - segment.tokens.count(b"\n")
        has_project_tokens |= not segment.is_system


def format_prefix_header(unit: TranslationUnit, prefix: Prefix, temporary_directory: str) -> bytes:
    """Return a header that produces the tokens of `prefix`. `unit` is from `-E -dD -dI`.

    It includes the files that end inside the prefix. For the other files, and for those in
    `temporary_directory`, it repeats the macro definitions and finally reverts them, because the
    compiler reads those files again.
    """
    lines: list[bytes] = []
    macros: dict[bytes, None] = {}
    prefix_end = next(
        (each.end for each in find_prefixes(unit, bool) if each.digest == prefix.digest), 0
    )
    last_include, index = b"", 0
    while index < prefix_end:
        segment = unit.segments[index]
        is_reusable = _is_stable_path(segment.path) and not segment.path.startswith(
            temporary_directory
        )
        if segment.depth_change > 0 and is_reusable:
            end = unit.find_file_end(index)
            if end <= prefix_end:
                uses_search_path = segment.is_system or b"<" in last_include[:10]
                by_path = b'#include "%b"' % os.fsencode(segment.path)
                lines.append(last_include if uses_search_path else by_path)
                index = end
                continue
        for directive in unit.get_directives(index):
            if not directive.startswith((b"#define", b"#undef")):
                last_include = directive
            elif segment.path not in PREDEFINED_FILES:
                macros[directive.split()[1].partition(b"(")[0]] = None
                lines.append(directive)
        index += 1
    pushes = [b'#pragma push_macro("%b")' % name for name in macros]
    pops = [b'#pragma pop_macro("%b")' % name for name in macros]
    return b"\n".join([*pushes, *lines, *pops, b""])


def _is_stable_path(path: str) -> bool:
    """Return True if a PCH keeps the spelling of `path`, which `__PRETTY_FUNCTION__` can expose."""
    return path.startswith("/") and "/./" not in path
