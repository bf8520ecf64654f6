"""Rewrites the diagnostics of a pass that uses a PCH into those that stock prints."""

import re

from pruner.sycl.compile.preprocessed import TranslationUnit

_INCLUDE_LINE = r"^In file included from .*\n"
_LOCATION = r"(?:\x1b\[\w*m)*(.+?):\d+:"
_WARNING_COUNT = re.compile(r"^(\d+) warnings?( generated\b.*\n)\Z", re.M)


def restore_diagnostics(
    header_diagnostics: str, pass_diagnostics: str, header_path: str, unit: TranslationUnit
) -> str:
    """Join the warnings of the PCH of `header_path` and of the pass of `unit` that used it."""

    def format_include_stack(match: re.Match[str]) -> str:
        stack = unit.find_include_stack(match[1])
        return "".join(f"In file included from {path}:{line}:\n" for path, line in stack)

    if header_path not in (text := _join_diagnostics(header_diagnostics, pass_diagnostics)):
        return text
    header_line = rf"^In file included from {re.escape(header_path)}:\d+:\n"
    # The source may reach a precompiled file through other headers than the PCH did.
    pattern = rf"(?:{_INCLUDE_LINE})*?{header_line}(?:{_INCLUDE_LINE})*+(?={_LOCATION})"
    return re.sub(pattern, format_include_stack, text, flags=re.M)


def are_diagnostics_equivalent(first: str, second: str) -> bool:
    """Compare `first` and `second` without include stacks, which clang omits when repeated."""
    return len({re.sub(_INCLUDE_LINE, "", text, flags=re.M) for text in (first, second)}) == 1


def _join_diagnostics(first: str, second: str) -> str:
    summaries = [match for text in (first, second) if (match := _WARNING_COUNT.search(text))]
    if len(summaries) < 2:
        return first + second
    count = sum(int(summary[1]) for summary in summaries)
    messages = "".join(summary.string[: summary.start()] for summary in summaries)
    return f"{messages}{count} warnings{summaries[-1][2]}"
