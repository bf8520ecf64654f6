"""The integration header and footer, which a device pass writes and the host pass includes."""

import os
import re
import zlib
from collections.abc import Sequence

from pruner.sycl.compile import cc1

KERNEL_GUARD = b"""\
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Weverything"
namespace sycl { inline namespace _V1 { namespace detail {
template <char...> struct KernelInfoData;
template <char __first, char... __rest> struct KernelInfoData<__first, __rest...> {
  static_assert(sizeof...(__rest) < 0, "kernel missing from the integration header");
};
}}}
#pragma clang diagnostic pop
"""
"""Makes the host pass fail on any kernel that the integration header does not describe."""
KERNEL_GUARD_MESSAGE = "kernel missing from the integration header"

_MAX_DIFF_LINE_COUNT = 20_000
_PREAMBLE_END = b"// Forward declarations of templated kernel function types:"
_LOCATION = re.compile(rb"\n#ifndef NDEBUG\n    return .*;\n#else\n")
_LINE_NUMBER = re.compile(
    rb'(getFileName\(\) \{\s+#ifndef NDEBUG\s+return "([^"]*)";'
    rb"(?:.*\n)*?.*getLineNumber\(\) \{\s+#ifndef NDEBUG\s+return )(\d+)"
)
_ELABORATED_ARGUMENT = re.compile(rb"\b(\w++)\s*+<\s*+(?:class|struct)\s")
_COMMENT_OR_LITERAL = re.compile(rb"""//.*|"[^"\n]*"|'.'""")
# The header defines objects or includes further files for these, so its position matters.
_POSITION_DEPENDENT = re.compile(rb"_registration\b|FreeFunction|#\s*include")


def get_preamble(header: bytes) -> bytes:
    """Return the includes and macros that begin `header`, which do not depend on the kernels."""
    return header.partition(_PREAMBLE_END)[0]


def can_follow_prefix(header: bytes, prefix_macros: set[bytes]) -> bool:
    """Return True if the kernel descriptions in `header` mean the same after a precompiled prefix.

    `prefix_macros` has the names that the prefix defines or undefines.
    """
    _, separator, descriptions = header.partition(_PREAMBLE_END)
    if header and (not separator or _POSITION_DEPENDENT.search(descriptions)):
        return False
    names = set(re.findall(rb"\w+", _COMMENT_OR_LITERAL.sub(b"", descriptions)))
    return all(name.startswith(b"__SYCL_") for name in names & prefix_macros)


def declares_kernel_name(tokens: bytes) -> bool:
    """Return True if `tokens` may have a kernel name like that in `single_task<class Name>`.

    It names the class that the integration header declares, and a local class in front of that.
    """
    return any(name != b"template" for name in _ELABORATED_ARGUMENT.findall(tokens))


def are_headers_equivalent(first: bytes, second: bytes, host_pass: cc1.Argv) -> bool:
    """Return True if `host_pass` writes the same object with either header."""
    if first == second:
        return True
    return _ignores_locations(host_pass) and _LOCATION.sub(b"", first) == _LOCATION.sub(b"", second)


def hash_lines(text: bytes) -> list[int]:
    return [zlib.crc32(line) for line in text.split(b"\n")]


def shift_line_numbers(
    header: bytes, source: str, old_lines: Sequence[int], new_lines: Sequence[int]
) -> bytes:
    """Predict `header` after an edit of `source`, from the `hash_lines` of both versions."""
    file_name = os.fsencode(os.path.basename(source))
    shifts = _find_line_shifts(old_lines, new_lines) if file_name in header else []

    def shift_match(match: re.Match[bytes]) -> bytes:
        line = int(match[3])
        if match[2] == file_name:
            line += next((shift for start, shift in reversed(shifts) if start < line), 0)
        return b"%b%d" % (match[1], line)

    return _LINE_NUMBER.sub(shift_match, header)


def _find_line_shifts(old_lines: Sequence[int], new_lines: Sequence[int]) -> list[tuple[int, int]]:
    """Return the index in `old_lines` and the displacement of each run of unchanged lines."""
    if old_lines == new_lines or len(old_lines) > _MAX_DIFF_LINE_COUNT:
        return []
    from difflib import SequenceMatcher

    matches = SequenceMatcher(None, old_lines, new_lines).get_matching_blocks()
    return [(old, new - old) for old, new, size in matches if size]


def _ignores_locations(host_pass: cc1.Argv) -> bool:
    # A forced include could undefine NDEBUG, and DWARF 5 records the checksum of the header.
    forced_includes = cc1.get_values(host_pass, "-include") + cc1.get_values(
        host_pass, cc1.HEADER_INPUT
    )
    return (
        "NDEBUG" in (macro.partition("=")[0] for macro in cc1.get_values(host_pass, "-D"))
        and "NDEBUG" not in cc1.get_values(host_pass, "-U")
        and len(forced_includes) == 1
        and not {"-imacros", "-dwarf-version=5"} & set(host_pass)
    )
